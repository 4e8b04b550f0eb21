"""The joint loss.

Each task's loss is a mean over its own units: labelled masks, captions or answers. A weight
therefore means the same at any batch size, text length or number of accumulated passes.
"""

from torch import Tensor
from torch.nn import functional as F

from changewise.data_modules.batches import Batch
from changewise.models.base import Outputs
from changewise.records import IGNORE, Task

#: Dice's smoothing, as a share of the image, so that an unchanged pair has a usable gradient.
_DICE_SMOOTHING = 0.005


def mask_losses(logits: Tensor, masks: Tensor, dice: float) -> Tensor:
    """Cross-entropy plus `dice` times the Dice loss, (B, H, W) to (B,). Zero with no label."""
    labelled, truth = (masks != IGNORE).float(), (masks == 1).float()
    pixels = labelled.sum((1, 2)).clamp(min=1)
    entropy = F.binary_cross_entropy_with_logits(logits, truth, labelled, reduction="none")
    predicted, smoothing = logits.sigmoid() * labelled, _DICE_SMOOTHING * pixels
    overlap = 2 * (predicted * truth).sum((1, 2)) + smoothing
    both = (predicted + truth).sum((1, 2)) + smoothing
    return entropy.sum((1, 2)) / pixels + dice * (1 - overlap / both)


def count_units(batch: Batch) -> dict[Task, int]:
    return {
        "mask": int((batch.masks != IGNORE).flatten(1).any(1).sum()),
        "caption": sum(map(len, batch.captions)),
        "qa": sum(map(len, batch.questions)),
    }


def task_losses(
    outputs: Outputs, masks: Tensor, units: dict[Task, int], dice: float
) -> dict[Task, Tensor]:
    """One pass's share of each task's loss, where `units` counts the whole step's."""
    logits = outputs.mask_logits
    losses: dict[Task, Tensor | None] = {
        "mask": None if logits is None else mask_losses(logits, masks, dice),
        "caption": outputs.caption_losses,
        "qa": outputs.qa_losses,
    }
    return {
        task: each.sum() / units[task]
        for task, each in losses.items()
        if each is not None and units[task]
    }
