"""What a scene's mask amounts to: totals, the largest regions, and a summary in words."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from changewise.console import counted
from changewise.data_modules.files.ground import AREA_SAMPLES, sampled_areas
from changewise.data_modules.files.rasters import Header
from changewise.inference.outputs.regions import RegionFinder, ninth_at
from changewise.inference.rasters import Strip, read_draft, split_rows
from changewise.language.facts import PLACES
from changewise.records import Legend, Window

#: A result lists this many of the largest regions, and names this many in its summary.
LISTED, NAMED = 100, 3


@dataclass(frozen=True)
class Region:
    """Changed pixels that join by their sides. Number 1 is the largest.

    `confidence` is their mean probability, `window` their bounding box, and `caption_window`
    the part of the scene that `caption` describes.
    """

    id: int
    pixels: int
    area_m2: float | None
    confidence: float
    label: str
    place: str
    window: Window
    caption: str | None = None
    caption_window: Window | None = None


class Size(NamedTuple):
    """It has no area unless the scene is on the Earth."""

    pixels: int
    area_m2: float | None

    def __str__(self) -> str:
        if (area := self.area_m2) is None:
            return f"{self.pixels:,} px"
        return f"{_in_digits(area / 1e6)} km²" if area >= 1e5 else f"{_in_digits(area)} m²"

    def percent_of(self, whole: "Size") -> str:
        return f"{_in_digits(100 * self.pixels / whole.pixels)}%"


class Changes:
    """The measurements of `strips`, which are all or part of the mask in the file `mask`."""

    def __init__(
        self, strips: Iterable[Strip], grid: Header, legend: Legend | None, mask: Path
    ) -> None:
        self.grid, self.mask, self._legend = grid, mask, legend
        samples, finder = (
            sampled_areas(grid),
            RegionFinder(grid, len(legend.names) if legend else 0),
        )
        self.is_on_earth = samples is not None
        self._valid_by_row, valid_area = np.zeros(grid.height, int), 0.0
        for strip in strips:
            (top, _, height, _), valid = strip.window, strip.valid
            areas = _pixel_areas(samples, grid, strip.window)
            self._valid_by_row[top : top + height] = valid.sum(axis=1)
            valid_area += areas.sum(where=valid)
            finder.add(strip, areas)
        self.table = table = finder.finish()
        self.count = len(table.pixels)
        self.valid = self._size(self._valid_by_row.sum(), valid_area)
        self.changed = self._size(table.pixels.sum(), table.area.sum())
        self.regions = [self.region(index) for index in range(min(LISTED, self.count))]

    def within(self, window: Window) -> "Changes":
        if window == self.grid.window:
            return self
        return Changes(map(self.read, split_rows(window)), self.grid, None, self.mask)

    def read(self, window: Window) -> Strip:
        """Part of the saved mask, with no classes, and probabilities of 0 or 1."""
        values = read_draft(self.mask, window)[0]
        changed = values.filled(0) > 0
        probability = np.where(np.ma.getmaskarray(values), np.nan, changed)
        return Strip(window, changed, probability, np.empty((0, *changed.shape)))

    def central_pixel(self) -> tuple[int, int]:
        """A row and column in the midst of the ground that has data."""
        rows = np.flatnonzero(self._valid_by_row)
        row = int(rows[len(rows) // 2])
        columns = np.flatnonzero(self.read(Window(row, 0, 1, self.grid.width)).valid)
        return row, int(columns[len(columns) // 2])

    def region(self, index: int) -> Region:
        table, names = self.table, self._legend.names if self._legend else ()
        start, end, ninths = table.start[index], table.end[index], table.ninths[index]
        window = Window(*start.tolist(), *(end - start).tolist())
        middle = _ninth_of(window, self.grid)
        commonest = table.classes[index].argmax(axis=1) if names else ()
        return Region(
            index + 1,
            *self._size(table.pixels[index], table.area[index]),
            confidence=round(float(table.probability_sum[index] / table.pixels[index]), 4),
            label=" to ".join(names[value] for value in commonest) or "changed",
            # The middle of a bend's box may hold little or none of the bend.
            place=PLACES[middle if 2 * ninths[middle] >= ninths.max() else ninths.argmax()],
            window=window,
        )

    def summary(self) -> str:
        if not self.regions:
            return f"No change was found in {self.valid}."
        largest = "; ".join(
            f"{Size(region.pixels, region.area_m2)} at the {region.place}"
            + (f" ({region.label})" if self._legend else "")
            for region in self.regions[:NAMED]
        )
        return (
            f"{self.changed} of {self.valid} changed ({self.changed.percent_of(self.valid)}), "
            f"in {counted(self.count, 'region')}. Largest: {largest}."
        )

    def to_plain(self) -> dict[str, Any]:
        return {
            "valid_pixels": self.valid.pixels,
            "changed_pixels": self.changed.pixels,
            "changed_share": self.changed.pixels / self.valid.pixels,
            "valid_area_m2": self.valid.area_m2,
            "changed_area_m2": self.changed.area_m2,
            "region_count": self.count,
            "regions": list(map(to_plain, self.regions)),
        }

    def _size(self, pixels: int, area: float) -> Size:
        return Size(int(pixels), float(f"{area:.7g}") if self.is_on_earth else None)


def in_words(window: Window, grid: Header) -> str:
    """Which part of a scene a window is."""
    if window == grid.window:
        return "the whole pair"
    (top, left, height, width), place = window, PLACES[_ninth_of(window, grid)]
    return f"rows {top}-{top + height - 1}, columns {left}-{left + width - 1}, at the {place}"


def to_plain(record: object) -> dict[str, Any]:
    """A region or an answer, as in `result.json`."""
    return {
        "class" if key == "label" else key: value._asdict() if isinstance(value, Window) else value
        for key, value in vars(record).items()
    }


def _ninth_of(window: Window, grid: Header) -> int:
    return int(ninth_at(window.top + window.height / 2, window.left + window.width / 2, grid))


def _pixel_areas(samples: np.ndarray | None, grid: Header, window: Window) -> np.ndarray:
    """Square metres for each pixel of a window, interpolated between the grid's samples."""

    def weights(start: int, length: int, side: int) -> np.ndarray:
        pixels, knots = np.arange(start, start + length), np.linspace(0, side - 1, AREA_SAMPLES)
        return np.stack([np.interp(pixels, knots, unit) for unit in np.eye(AREA_SAMPLES)])

    top, left, height, width = window
    if samples is None:
        return np.zeros((height, width))
    return weights(top, height, grid.height).T @ samples @ weights(left, width, grid.width)


def _in_digits(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    if value >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value, 3, unique=False, fractional=False, trim="-")
