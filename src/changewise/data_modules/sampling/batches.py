"""Batches of pairs."""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from changewise.data_modules.sampling.augment import Sample
from changewise.models.layout import layout_weights
from changewise.models.transfers import upload
from changewise.records import IGNORE

#: Batch sizes are meant for pairs of up to this many pixels. Larger pairs go fewer at a time.
_USUAL_PIXELS = 512**2


@dataclass
class Batch:
    """Pairs of one size: dates (B, C, H, W), masks (B, H, W) and classes (B, maps, H, W).

    A pair without a label is `IGNORE` throughout. 8-bit dates travel as uint8, and `before` and
    `after` scale them on whichever device the batch is.
    """

    ids: list[str]
    stored_before: Tensor
    stored_after: Tensor
    masks: Tensor
    classes: Tensor | None
    captions: list[list[str]]
    questions: list[list[tuple[str, str]]]

    def __post_init__(self) -> None:
        # Found here, since on a GPU these would wait for the device.
        has_label = self.masks != IGNORE
        self.labelled = int(has_label.flatten(1).any(1).sum())
        is_read = (any(self.captions) or any(self.questions)) and has_label.all()
        self.layouts = layout_weights(self.masks == 1) if is_read else None

    @property
    def before(self) -> Tensor:
        return _scaled(self.stored_before)

    @property
    def after(self) -> Tensor:
        return _scaled(self.stored_after)

    @property
    def labels(self) -> dict[str, Any]:
        """The keywords of a model's `forward`."""
        names = ("captions", "questions", "masks", "classes", "layouts", "ids")
        return {name: getattr(self, name) for name in names}

    def to(self, device: torch.device) -> Self:
        return self._with(lambda tensor: upload(tensor, device))

    def pin_memory(self) -> Self:
        return self._with(Tensor.pin_memory)

    def _with(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed = copy.copy(self)
        vars(changed).update({k: change(v) for k, v in vars(self).items() if isinstance(v, Tensor)})
        return changed

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        pixels = [sample.pixels for sample in samples]
        if not all(p.is_bytes for p in pixels):
            pixels = [p.as_floats() for p in pixels]
        masks, classes = _stack([p.mask for p in pixels]), _stack([p.classes for p in pixels])
        before = torch.from_numpy(np.stack([p.before for p in pixels]))
        return cls(
            [sample.id for sample in samples],
            before.permute(0, 3, 1, 2),
            torch.from_numpy(np.stack([p.after for p in pixels])).permute(0, 3, 1, 2),
            torch.full(before.shape[:3], IGNORE, dtype=torch.uint8) if masks is None else masks,
            None if classes is None else classes.permute(0, 3, 1, 2),
            [sample.captions for sample in samples],
            [sample.questions for sample in samples],
        )


def _scaled(dates: Tensor) -> Tensor:
    return dates / 255 if dates.dtype == torch.uint8 else dates


def _stack(labels: list[np.ndarray | None]) -> Tensor | None:
    some = next((label for label in labels if label is not None), None)
    if some is None:
        return None
    blank = np.full_like(some, IGNORE)
    return torch.from_numpy(np.stack([blank if label is None else label for label in labels]))


def pairs_that_fit(batch_size: int, height: int, width: int) -> int:
    return max(1, min(batch_size, batch_size * _USUAL_PIXELS // (height * width)))


def batched(samples: Iterable[Sample], limit: int) -> list[Batch]:
    """Batch neighbours of one size, in order."""
    batches = []
    for (height, width, _), group in itertools.groupby(samples, lambda s: s.pixels.before.shape):
        alike, size = list(group), pairs_that_fit(limit, height, width)
        batches += [Batch.of(alike[i : i + size]) for i in range(0, len(alike), size)]
    return batches


@dataclass
class Pass:
    """What one device takes in one forward and backward pass: a batch for each size of pair.

    `units` counts the pairs, masks, captions and answers in all of this device's passes of the
    step, so that each loss can be a mean over the whole step from its first pass on.
    """

    batches: list[Batch]
    units: dict[str, int]
    is_first: bool

    def to(self, device: torch.device) -> Self:
        return replace(self, batches=[batch.to(device) for batch in self.batches])

    def pin_memory(self) -> Self:
        return replace(self, batches=[batch.pin_memory() for batch in self.batches])
