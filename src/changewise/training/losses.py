"""The joint loss.

Each task's loss is a mean over its own units: labelled masks, captions or answers. A weight
therefore means the same at any batch size, text length or number of accumulated passes.
"""

from collections.abc import Sequence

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


def class_losses(logits: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy over changed pixels: (B, classes, maps, H, W) and (B, maps, H, W) to (B,)."""
    named = (classes != IGNORE) & (classes > 0)
    entropy = F.cross_entropy(logits, (classes.long() - 1) * named, reduction="none")
    return (entropy * named).sum((1, 2, 3)) / named.sum((1, 2, 3)).clamp(min=1)


def count_units(step: Sequence[Batch]) -> dict[Task, int]:
    return {
        "mask": sum(int((batch.masks != IGNORE).flatten(1).any(1).sum()) for batch in step),
        "caption": sum(len(row) for batch in step for row in batch.captions),
        "qa": sum(len(row) for batch in step for row in batch.questions),
    }


def task_losses(
    outputs: Outputs, batch: Batch, units: dict[Task, int], dice: float
) -> dict[Task, Tensor]:
    """One pass's share of each task's loss, where `units` counts the whole step's."""
    logits = outputs.mask_logits
    mask = None if logits is None else mask_losses(logits, batch.masks, dice)
    if mask is not None and outputs.class_logits is not None and batch.classes is not None:
        mask = mask + class_losses(outputs.class_logits, batch.classes)
    losses: dict[Task, Tensor | None] = {
        "mask": mask,
        "caption": outputs.caption_losses,
        "qa": outputs.qa_losses,
    }
    return {
        task: each.sum() / units[task]
        for task, each in losses.items()
        if each is not None and units[task]
    }
