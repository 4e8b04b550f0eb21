"""The same as `changewise train`: python train.py experiment=joint_cd_cc_qa"""

import sys

from changewise.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
