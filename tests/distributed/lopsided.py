"""`lopsided.py OUT WORDS`: a rank of `changewise WORDS` that saves its last weights in OUT.

Rank 0 is fed only masks, of which one is wholly ignored, and rank 1 only captions.
"""

import sys
from unittest.mock import patch

import torch

from changewise.cli import main
from changewise.data_modules.sampling.batches import Batch
from changewise.distributed import ranks
from changewise.records import IGNORE
from changewise.training.module import JointTraining


def steps(_):
    masks = torch.full((2, 32, 32), IGNORE, dtype=torch.uint8)
    if ranks.is_leader():
        masks[0] = torch.arange(32) > 20
    captions = [[], []] if ranks.is_leader() else [["A road appears."], ["No change."]]
    while True:
        yield [Batch(["a", "b"], *torch.rand(2, 2, 3, 32, 32), masks, None, captions, [[], []])]


def run(out, *words):
    def save(module):
        torch.save(module.model.state_dict(), f"{out}/{ranks.rank()}.pt")

    with patch.multiple(JointTraining, train_dataloader=steps, on_train_end=save):
        return main(words)


if __name__ == "__main__":
    sys.exit(run(*sys.argv[1:]))
