"""Decoding all of a pair, a block at a time, into counts and pictures of a bounded size."""

from collections import Counter
from dataclasses import dataclass, field

import cv2
import numpy as np

from changewise.data_modules.checks.scan import Scan
from changewise.data_modules.sampling.windows import partition
from changewise.records import IGNORE, Pair

#: The longest side of an overview's pictures.
_SIDE = 256
_BLOCK = 1024


@dataclass
class Overview:
    """`dates` are float32 (H, W, at most 3) pictures by name, black where they have no data.

    The counts are of the pixels at full size. `classes` counts the changed ones by class number.
    """

    dates: dict[str, np.ndarray]
    mask: np.ndarray | None
    changed: int = 0
    labelled: int = 0
    classes: Counter[int] = field(default_factory=Counter)


def read_overview(pair: Pair, scan: Scan) -> Overview:
    assert scan.decoder is not None
    extent, bands = scan.extent(pair), 3 if scan.decoder.band_count >= 3 else 1
    scale = min(1.0, _SIDE / max(extent.height, extent.width))
    shape = np.maximum(1, np.rint(np.multiply(extent[2:], scale)).astype(int))
    dates = {date: np.zeros((*shape, bands), np.float32) for date in ("before", "after")}
    overview = Overview(dates, np.zeros(shape, np.uint8) if pair.label_files else None)
    blocks = partition(extent, _BLOCK)
    for block in blocks:
        pixels = scan.decoder.read(pair, block if len(blocks) > 1 else None)
        start = np.subtract(block[:2], extent[:2])
        top, left = start * shape // extent[2:]
        bottom, right = np.maximum((start + block[2:]) * shape // extent[2:], (top + 1, left + 1))
        place, size = np.s_[top:bottom, left:right], (right - left, bottom - top)
        for date, canvas in dates.items():
            shown = np.nan_to_num(getattr(pixels, date)[..., :bands])
            canvas[place] = np.atleast_3d(cv2.resize(shown, size, interpolation=cv2.INTER_AREA))
        if overview.mask is not None and pixels.mask is not None:
            overview.mask[place] = cv2.resize(pixels.mask, size, interpolation=cv2.INTER_NEAREST)
            overview.changed += int(np.count_nonzero(pixels.mask == 1))
            overview.labelled += int(np.count_nonzero(pixels.mask != IGNORE))
        if pixels.classes is not None:
            counts = np.bincount(pixels.classes[pixels.mask == 1].ravel())
            overview.classes += Counter(dict(enumerate(counts.tolist())))
    return overview
