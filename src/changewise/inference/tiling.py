"""A scene's mask is predicted from overlapping tiles, one strip of rows at a time.

Only one row of tiles and one batch are held, so memory follows the scene's width and not its area.

A tile has the side `data.crop`, or that of the training images if they were larger. A pair that
fits one tile gets exactly the mask that `evaluate` scores. In larger scenes, tiles overlap by a
quarter, and their logits are blended with weights that fade towards the edges. A batch holds 1,024
x 1,024 pixels on a GPU, and 256 x 256 on a CPU, where more is slower.

A model with no mask head cannot tell where to look, and so takes pairs of up to 2,048 pixels.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import torch

from changewise.console import progress_bar
from changewise.data_modules.sampling.windows import cover
from changewise.inference.area import Area
from changewise.inference.rasters import BLOCK, Strip, overlap, part_of
from changewise.inference.reading.scene import Dates, Scene
from changewise.records import Legend, Window

#: The share of a tile's side that its neighbour sees too.
_OVERLAP = 0.25


class Scores(NamedTuple):
    """A tile's `logits` (H, W), and each pixel's likeliest class and its chance (maps, H, W)."""

    logits: np.ndarray
    classes: np.ndarray
    chances: np.ndarray


class _Tile(NamedTuple):
    """`valid` covers the tile's part of the area's extent, and `weights` the whole tile."""

    window: Window
    dates: Dates
    valid: np.ndarray
    weights: np.ndarray


def predict_strips(
    scene: Scene,
    area: Area,
    predict: Callable[[Sequence[Dates]], Sequence[Scores]],
    side: int,
    batch_size: int,
    threshold: float,
    legend: Legend | None,
) -> Iterator[Strip]:
    """The strips are `split_rows` of the area's extent."""
    canvas = _Canvas(area.extent, side, legend.maps if legend else 0)
    tiles = _tiles(scene, area, side)
    while batch := list(islice(tiles, batch_size)):
        for tile, scores in zip(batch, predict([tile.dates for tile in batch]), strict=True):
            while canvas.window.top + BLOCK <= tile.window.top:
                yield canvas.take(threshold)
            canvas.add(tile, scores)
    while canvas.window.height:
        yield canvas.take(threshold)


def _tiles(scene: Scene, area: Area, side: int) -> Iterator[_Tile]:
    """Those with a pixel to compare. They are the whole scene's, so an area moves no logit."""
    every = [window for window, _ in cover(scene.grid.window, side, side - round(side * _OVERLAP))]
    down = _blend_weights(sorted({tile.top for tile in every}), every[0].height)
    across = _blend_weights(sorted({tile.left for tile in every}), every[0].width)
    near = {tile: part for tile in every if min((part := overlap(tile, area.extent))[2:])}
    with progress_bar("Predicting", len(near)) as advance:
        for _, group in groupby(near, lambda tile: tile.top):
            row = list(group)
            strip = near[row[0]]._replace(left=area.extent.left, width=area.extent.width)
            kept = area.kept(strip)
            wanted = [tile for tile in row if kept[part_of(strip, near[tile])].any()]
            advance(len(row) - len(wanted))
            for tile, dates in zip(wanted, scene.read_row(wanted) if wanted else (), strict=True):
                has_data = ~np.isnan(dates[0][..., 0])
                valid = has_data[part_of(tile, near[tile])] & kept[part_of(strip, near[tile])]
                if valid.any():
                    yield _Tile(tile, dates, valid, np.outer(down[tile.top], across[tile.left]))
                advance(1)


def _blend_weights(starts: Sequence[int], length: int) -> dict[int, np.ndarray]:
    """Each tile's weights along one axis. They fade out to its edges, and sum to 1 at a pixel."""
    centres = np.arange(length) + 0.5
    ramp = np.minimum(np.minimum(centres, length - centres) / (length * _OVERLAP), 1)
    fade, total = np.sin(ramp * np.pi / 2) ** 2, np.zeros(starts[-1] + length)
    for start in starts:
        total[start : start + length] += fade
    return {start: (fade / total[start : start + length]).astype(np.float32) for start in starts}


class _Canvas:
    """`window` is what remains of an extent. Its first rows are those that tiles are adding to."""

    def __init__(self, extent: Window, side: int, maps: int) -> None:
        self.window, shape = extent, (min(extent.height, side + BLOCK), extent.width)
        self.logits, self.valid = np.zeros(shape, np.float32), np.zeros(shape, bool)
        # Blending would need a plane a class, so the most confident tile's class is kept.
        self.classes = np.zeros((maps, *shape), np.uint8)
        self.confidence = np.zeros((maps, *shape), np.float32)

    def add(self, tile: _Tile, scores: Scores) -> None:
        shared = overlap(tile.window, self.window)
        at, own = part_of(self.window, shared), part_of(tile.window, shared)
        self.valid[at] = tile.valid
        self.logits[at] += (tile.weights * scores.logits)[own]
        confidence = (tile.weights * scores.chances)[own]
        is_better = confidence > self.confidence[at]
        self.confidence[at][is_better] = confidence[is_better]
        self.classes[at][is_better] = scores.classes[own][is_better]

    def take(self, threshold: float) -> Strip:
        top, _, height, _ = self.window
        rows = min(BLOCK, height)
        logits = np.where(self.valid[:rows], self.logits[:rows], np.float32("nan"))
        changed = logits > math.log(threshold / (1 - threshold))
        probability = torch.from_numpy(logits).sigmoid().numpy()
        window = self.window._replace(height=rows)
        strip = Strip(window, changed, probability, self.classes[:, :rows] * changed)
        for plane in (self.logits, self.valid, self.classes, self.confidence):
            plane[..., :-rows, :] = plane[..., rows:, :]
            plane[..., -rows:, :] = 0
        self.window = self.window._replace(top=top + rows, height=height - rows)
        return strip
