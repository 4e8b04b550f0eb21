"""The connected regions of a mask that arrives in strips: their sizes, classes and outlines."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from rasterio.features import shapes

from changewise.data_modules.files.ground import AREA_SAMPLES, sampled_areas
from changewise.data_modules.files.rasters import Header
from changewise.inference.rasters import open_draft, write_rows
from changewise.inference.tiling import Strip


@dataclass(slots=True, eq=False)
class Patch:
    """Changed pixels that join by their sides.

    `box` is top, left, bottom and right. `first` is the first pixel in reading order. `votes`
    counts pixels by (map, class). `core` is the size of the largest part that lay in one strip,
    and the row and column of a pixel in its midst. `rings` are the outline and its holes, each
    (N, 2) as column and row.
    """

    pixels: int
    area: float
    probability_sum: float
    box: tuple[int, int, int, int]
    first: tuple[int, int]
    core: tuple[int, int, int]
    votes: np.ndarray
    rings: list[np.ndarray] = field(default_factory=list)
    joined_to: "Patch | None" = None

    def whole(self) -> "Patch":
        whole = self
        while whole.joined_to:
            whole = whole.joined_to
        if whole is not self:
            self.joined_to = whole
        return whole

    def absorb(self, other: "Patch") -> None:
        self.pixels += other.pixels
        self.area += other.area
        self.probability_sum += other.probability_sum
        self.votes = self.votes + other.votes
        tops, lefts, bottoms, rights = zip(self.box, other.box, strict=True)
        self.box = min(tops), min(lefts), max(bottoms), max(rights)
        self.first, self.core = min(self.first, other.first), max(self.core, other.core)
        other.joined_to = self


class PixelAreas:
    """Square metres for each pixel of a grid. Where it is not on the Earth, each counts as 0."""

    def __init__(self, grid: Header) -> None:
        self._rows = np.linspace(0, grid.height - 1, AREA_SAMPLES)
        columns, samples = np.linspace(0, grid.width - 1, AREA_SAMPLES), sampled_areas(grid)
        self.known = samples is not None
        samples = np.zeros((AREA_SAMPLES,) * 2) if samples is None else samples
        self._across = np.stack([np.interp(np.arange(grid.width), columns, x) for x in samples])

    def of_rows(self, top: int, count: int) -> np.ndarray:
        rows = np.arange(top, top + count)
        blend = np.stack([np.interp(rows, self._rows, unit) for unit in np.eye(AREA_SAMPLES)])
        return blend.T @ self._across


class RegionFinder:
    """Gives a region as soon as it is whole, so that few are held at a time.

    Those that reach a strip's first or last row wait until the end. To be outlined, their pixels
    go to the open file `waiting`; without one, nothing is outlined.
    """

    def __init__(self, class_count: int, waiting: Any | None) -> None:
        self._class_count, self._file = class_count, waiting
        self._waiting: list[Patch] = []
        self._last_row = np.zeros(0, np.int32)
        self._last_patches: dict[int, Patch] = {}

    def add(self, strip: Strip, areas: np.ndarray) -> Iterator[Patch]:
        found = cv2.connectedComponentsWithStats(strip.changed.view(np.uint8), connectivity=4)
        count, labels = found[:2]
        patches = dict(self._measure(strip, areas, *found))
        waits = np.zeros(count, bool)
        waits[labels[[0, -1]]], waits[0] = True, False
        self._join(labels, patches)
        self._waiting += (patches.pop(label) for label in np.flatnonzero(waits).tolist())
        if self._file is None:
            yield from patches.values()
            return
        write_rows(self._file, strip.top, waiting := waits[labels])
        for shape, label in shapes(labels, strip.changed & ~waiting) if patches else ():
            patch = patches.pop(int(label))
            patch.rings = [ring + np.array([0, strip.top]) for ring in _rings(shape)]
            yield patch

    def finish(self, waiting: Path) -> Iterator[Patch]:
        """The regions that waited. Their file must have been closed."""
        patches = {patch.first: patch for patch in self._waiting if not patch.joined_to}
        self._waiting = []
        if self._file is None:
            yield from patches.values()
            return
        with open_draft(waiting) as file:
            for shape, _ in shapes(rasterio.band(file, 1), rasterio.band(file, 1)):
                rings = _rings(shape)
                patch = patches.pop(min((row, column) for column, row in rings[0].tolist()))
                patch.rings = rings
                yield patch

    def _measure(
        self,
        strip: Strip,
        areas: np.ndarray,
        count: int,
        labels: np.ndarray,
        boxes: np.ndarray,
        centres: np.ndarray,
    ) -> Iterator[tuple[int, Patch]]:
        owners = labels[strip.changed]
        area = np.bincount(owners, areas[strip.changed], count).tolist()
        chance = np.bincount(owners, strip.probability[strip.changed], count).tolist()
        votes = np.zeros((count, len(strip.classes), self._class_count), np.int64)
        for index, classes in enumerate(strip.classes):
            np.add.at(votes[:, index], (owners, classes[strip.changed]), 1)
        for label, (left, row, width, height, pixels) in enumerate(boxes.tolist()[1:], start=1):
            top, middle = strip.top + row, round(centres[label, 1])
            # The centroid of a ring or a bend lies outside it.
            x = left + _longest_run(labels[middle, left : left + width] == label)
            first = top, left + int((labels[row, left : left + width] == label).argmax())
            box, core = (top, left, top + height, left + width), (pixels, strip.top + middle, x)
            yield label, Patch(pixels, area[label], chance[label], box, first, core, votes[label])

    def _join(self, labels: np.ndarray, patches: dict[int, Patch]) -> None:
        """Merge the patches of this strip's first row with those that they touch above."""
        for above, below in set(zip(self._last_row.tolist(), labels[0].tolist(), strict=False)):
            if above and below:
                older, newer = self._last_patches[above].whole(), patches[below].whole()
                if older is not newer:
                    older.absorb(newer)
        self._last_row = labels[-1].copy()
        self._last_patches = {i: patches[i] for i in set(self._last_row.tolist()) - {0}}


def _longest_run(row: np.ndarray) -> int:
    """The middle of the longest stretch of True."""
    longest = max(row.tobytes().split(b"\0"), key=len)
    return row.tobytes().index(longest) + len(longest) // 2


def _rings(shape: dict[str, Any]) -> list[np.ndarray]:
    return [np.array(ring).astype(np.int64) for ring in shape["coordinates"]]
