"""A scene's mask from overlapping tiles, a strip of rows at a time.

Only one row of tiles is held, so memory follows the scene's width and not its area.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np
import torch

from changewise.console import progress_bar
from changewise.data_modules.sampling.windows import cover
from changewise.inference.rasters import BLOCK, Strip
from changewise.inference.reading.scene import Dates, Scene
from changewise.models.base import Outputs
from changewise.records import Legend, Window

#: The share of a tile's side that its neighbour sees too.
_OVERLAP = 0.25


def predict_strips(
    scene: Scene,
    predict_tile: Callable[[Dates], Outputs],
    side: int,
    threshold: float,
    legend: Legend | None,
) -> Iterator[Strip]:
    extent = scene.grid.window
    tiles = [window for window, _ in cover(extent, side, side - round(side * _OVERLAP))]
    rows = [list(row) for _, row in groupby(tiles, lambda window: window.top)]
    down = _blend_weights([row[0].top for row in rows], tiles[0].height)
    across = _blend_weights([tile.left for tile in rows[0]], tiles[0].width)
    maps = legend.maps if legend else 0
    canvas = _Canvas(min(extent.height, tiles[0].height + BLOCK), extent.width, maps)
    ends = [row[0].top // BLOCK * BLOCK for row in rows[1:]]
    with progress_bar("Predicting", len(tiles)) as advance:
        for row, weights, end in zip(rows, down, [*ends, extent.height], strict=True):
            for tile, dates, shares in zip(row, scene.read_row(row), across, strict=True):
                valid = ~np.isnan(dates[0][..., 0])
                outputs = predict_tile(dates) if valid.any() else None
                canvas.add(tile, outputs, np.where(valid, np.outer(weights, shares), np.nan))
                advance(1)
            while canvas.top < end:
                yield canvas.take(min(BLOCK, end - canvas.top), threshold)


def _blend_weights(starts: Sequence[int], length: int) -> list[np.ndarray]:
    """Each tile's weights along one axis. They fade out to its edges, and sum to 1 at a pixel."""
    centres = np.arange(length) + 0.5
    ramp = np.minimum(np.minimum(centres, length - centres) / (length * _OVERLAP), 1)
    fade, total = np.sin(ramp * np.pi / 2) ** 2, np.zeros(starts[-1] + length)
    for start in starts:
        total[start : start + length] += fade
    return [(fade / total[start : start + length]).astype(np.float32) for start in starts]


class _Canvas:
    """The rows from `top` that tiles are still adding to."""

    def __init__(self, height: int, width: int, maps: int) -> None:
        self.top = 0
        self.logits = np.zeros((height, width), np.float32)
        # Blending would need a plane a class, so the most confident tile's class is kept.
        self.classes = np.zeros((maps, height, width), np.uint8)
        self.confidence = np.zeros((maps, height, width), np.float32)

    def add(self, tile: Window, outputs: Outputs | None, weights: np.ndarray) -> None:
        top = tile.top - self.top
        at = np.s_[..., top : top + tile.height, tile.left : tile.left + tile.width]
        if outputs is None or outputs.mask_logits is None:
            self.logits[at] = np.nan
            return
        self.logits[at] += weights * outputs.mask_logits[0].float().cpu().numpy()
        if outputs.class_logits is not None:
            probability, best = outputs.class_logits[0].float().softmax(0).cpu().max(0)
            confidence = weights * probability.numpy()
            is_better = confidence > self.confidence[at]
            self.confidence[at][is_better] = confidence[is_better]
            self.classes[at][is_better] = best.numpy()[is_better] + 1

    def take(self, rows: int, threshold: float) -> Strip:
        logits = self.logits[:rows]
        changed = logits > math.log(threshold / (1 - threshold))
        probability = torch.from_numpy(logits).sigmoid().numpy()
        window = Window(self.top, 0, *logits.shape)
        strip = Strip(window, changed, probability, self.classes[:, :rows] * changed)
        for plane in (self.logits, self.classes, self.confidence):
            plane[..., :-rows, :] = plane[..., rows:, :]
            plane[..., -rows:, :] = 0
        self.top += rows
        return strip
