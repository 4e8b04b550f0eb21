"""Decoding all of a pair, a block at a time, into counts and pictures of a bounded size."""

from collections import Counter
from dataclasses import dataclass, field

import cv2
import numpy as np

from changewise.data_modules.checks.survey import Survey
from changewise.data_modules.files.images import Pixels
from changewise.data_modules.sampling.windows import partition
from changewise.records import IGNORE, Pair, Window

#: The longest side of an overview's pictures.
SIDE = 256
_BLOCK = 1024


@dataclass
class Overview:
    """The dates are float32 (H, W, at most 3), black where they have no data.

    The counts are of the pixels at full size. `classes` counts the changed ones by class number.
    """

    before: np.ndarray
    after: np.ndarray
    mask: np.ndarray | None
    changed: int = 0
    labelled: int = 0
    classes: Counter[int] = field(default_factory=Counter)


def read_overview(pair: Pair, found: Survey) -> Overview:
    assert found.decoder is not None
    extent = found.extent(pair)
    scale = min(1.0, SIDE / max(extent.height, extent.width))
    shape = max(1, round(extent.height * scale)), max(1, round(extent.width * scale))
    before, after = np.zeros((2, *shape, 3 if found.decoder.band_count >= 3 else 1), np.float32)
    overview = Overview(before, after, np.zeros(shape, np.uint8) if pair.label_files else None)
    blocks = partition(extent, _BLOCK)
    for block in blocks:
        pixels = found.decoder.read(pair, block if len(blocks) > 1 else None)
        _count(overview, pixels)
        _paste(overview, pixels, _place(block, extent, shape))
    return overview


def _count(overview: Overview, pixels: Pixels) -> None:
    if pixels.mask is None:
        return
    changed = pixels.mask == 1
    overview.changed += int(np.count_nonzero(changed))
    overview.labelled += int(np.count_nonzero(pixels.mask != IGNORE))
    if pixels.classes is not None:
        counts = np.bincount(pixels.classes[changed].ravel())
        overview.classes.update({n: count for n, count in enumerate(counts.tolist()) if count})


def _place(block: Window, extent: Window, shape: tuple[int, int]) -> tuple[slice, slice]:
    def span(start: int, length: int, whole: int, side: int) -> slice:
        return slice(start * side // whole, (start + length) * side // whole)

    return (
        span(block.top - extent.top, block.height, extent.height, shape[0]),
        span(block.left - extent.left, block.width, extent.width, shape[1]),
    )


def _paste(overview: Overview, pixels: Pixels, place: tuple[slice, slice]) -> None:
    height, width, bands = overview.before[place].shape
    if not height or not width:
        return
    for canvas, date in ((overview.before, pixels.before), (overview.after, pixels.after)):
        shown = np.where(np.isnan(date[..., :bands]), 0, date[..., :bands])
        small = cv2.resize(shown, (width, height), interpolation=cv2.INTER_AREA)
        canvas[place] = np.atleast_3d(small)
    if overview.mask is not None:
        size = (width, height)
        overview.mask[place] = cv2.resize(pixels.mask, size, interpolation=cv2.INTER_NEAREST)
