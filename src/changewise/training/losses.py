"""The joint loss.

Each task's loss is a mean over its own units: labelled masks, captions or answers. A weight
therefore means the same at any batch size, text length or number of accumulated passes.
"""

from collections.abc import Sequence

from torch import Tensor

from changewise.data_modules.sampling.batches import Batch
from changewise.models.base import ChangeModel
from changewise.records import Task


def count_units(step: Sequence[Batch]) -> dict[Task, int]:
    return {
        "mask": sum(batch.labelled for batch in step),
        "caption": sum(len(row) for batch in step for row in batch.captions),
        "qa": sum(len(row) for batch in step for row in batch.questions),
    }


def task_losses(
    model: ChangeModel, batch: Batch, units: dict[Task, int], dice: float
) -> dict[Task, Tensor]:
    """One pass's share of each task's loss, where `units` counts the whole step's."""
    outputs = model(batch.before, batch.after, batch.captions, batch.questions, batch.masks)
    losses: dict[Task, Tensor | None] = {"caption": outputs.caption_losses, "qa": outputs.qa_losses}
    if outputs.mask_logits is not None:
        losses = {"mask": model.mask_losses(outputs, batch.masks, batch.classes, dice), **losses}
    return {
        task: each.sum() / units[task]
        for task, each in losses.items()
        if each is not None and units[task]
    }
