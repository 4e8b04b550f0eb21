r"""Split OMBRIA's Sentinel-2 tiles by whole floods, to measure a model on floods it never saw.

    python benchmarks/held_out_floods.py data/ombria/OmbriaS2 floods
    python train.py data=folder data.root=floods loss.weights.caption=0 loss.weights.qa=0 \
        data.budget.epochs=14

OMBRIA does not say which flood a tile shows, but it numbers the tiles along each flood's ground. A
run of numbers ends where no image edge continues in a later tile. A model viewed the runs, and
joined those with the same landscape and weather, so one group may hold several similar floods.
"""

import argparse
import shutil
from pathlib import Path

#: Each group's split, and the first and last tile numbers of its runs.
FLOODS = [
    ("test", [(1, 31), (313, 341)]),
    ("train", [(32, 73)]),
    ("test", [(74, 105)]),
    ("val", [(106, 132), (258, 312)]),
    ("train", [(135, 257)]),
    ("train", [(342, 398)]),
    ("val", [(399, 435)]),
    ("train", [(436, 718)]),
    ("val", [(721, 736)]),
    ("test", [(737, 787)]),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="OMBRIA's OmbriaS2 folder")
    parser.add_argument("out", type=Path, help="a new folder, for a copy of the tiles")
    arguments = parser.parse_args()
    splits = {n: split for split, runs in FLOODS for a, b in runs for n in range(a, b + 1)}
    for source, target in {"BEFORE": "A", "AFTER": "B", "MASK": "label"}.items():
        for file in arguments.root.glob(f"*/{source}/*.png"):
            number = file.stem[-4:]
            folder = arguments.out / splits[int(number)] / target
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / f"{number}.png")
    for split in dict.fromkeys(splits.values()):
        print(split, len(list((arguments.out / split / "A").iterdir())), "pairs")


if __name__ == "__main__":
    main()
