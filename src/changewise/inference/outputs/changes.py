"""What a scene's mask amounts to: totals, the largest regions, and a summary in words."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from changewise.console import counted
from changewise.inference.outputs.places import Places, in_degrees, middle
from changewise.inference.outputs.regions import RegionFinder
from changewise.inference.rasters import Strip, overlap, read_draft, split_rows
from changewise.records import Legend, Window

#: A result lists this many of the largest regions, and names this many in its summary.
LISTED, NAMED = 100, 3
WHOLE_PAIR, WHOLE_AREA = "the whole pair", "the area of interest"


@dataclass(frozen=True)
class Region:
    """Changed pixels that join by their sides. Number 1 is the largest.

    `confidence` is their mean probability, `window` their bounding box, and `caption_window`
    the part of the scene that `caption` describes. `latitude` and `longitude` are those of a pixel
    inside the region.
    """

    id: int
    pixels: int
    area_m2: float | None
    confidence: float
    label: str
    place: str
    window: Window
    latitude: float | None = None
    longitude: float | None = None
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


class Dropped(NamedTuple):
    """The regions that are too small to count, and the `seeds` to erase them by."""

    regions: int
    size: Size
    seeds: np.ndarray


class Changes:
    """The measurements of `strips`, which are all or part of the mask in the file `mask`."""

    def __init__(
        self,
        strips: Iterable[Strip],
        places: Places,
        legend: Legend | None,
        mask: Path,
        min_area: float = 0,
    ) -> None:
        self.places, self.mask, self._legend = places, mask, legend
        grid, finder = places.grid, RegionFinder(places, len(legend.names) if legend else 0)
        self._valid_by_row, valid_area = np.zeros(grid.height, int), 0.0
        for strip in strips:
            (top, _, height, _), valid = strip.window, strip.valid
            areas = places.areas(strip.window)
            self._valid_by_row[top : top + height] = valid.sum(axis=1)
            valid_area += areas.sum(where=valid)
            finder.add(strip, areas)
        table, small, seeds = finder.finish(min_area)
        self.table, self.count = table, len(table.pixels)
        self.valid = self.size(self._valid_by_row.sum(), valid_area)
        self.changed = self.size(table.pixels.sum(), table.area.sum())
        lost = self.size(small.pixels.sum(), small.area.sum())
        self.dropped = Dropped(len(small.pixels), lost, seeds) if lost.pixels else None
        self._points = places.coordinates(table.centre + 0.5) if places.is_on_earth else None
        self.regions = [self.region(index) for index in range(min(LISTED, self.count))]

    def within(self, window: Window, keep: Callable[[Window], np.ndarray] | None) -> "Changes":
        """Those in `window` or, with `keep`, in the pixels that it gives for each strip."""
        if window == self.places.extent and not keep:
            return self
        strips = (self.read(rows, keep(rows) if keep else True) for rows in split_rows(window))
        return Changes(strips, self.places, None, self.mask)

    def read(self, window: Window, kept: np.ndarray | bool = True) -> Strip:
        """Part of the saved mask, with no classes, and probabilities of 0 or 1."""
        values = read_draft(self.mask, window)[0]
        changed, valid = (values.filled(0) > 0) & kept, ~np.ma.getmaskarray(values) & kept
        probability = np.where(valid, changed, np.float32("nan"))
        return Strip(window, changed, probability, np.empty((0, *changed.shape)))

    def central_pixel(self) -> tuple[int, int]:
        """A row and column in the midst of the ground that has data."""
        rows = np.flatnonzero(self._valid_by_row)
        row = int(rows[len(rows) // 2])
        columns = np.flatnonzero(self.read(Window(row, 0, 1, self.places.grid.width)).valid)
        return row, int(columns[len(columns) // 2])

    def region(self, index: int) -> Region:
        table, names = self.table, self._legend.names if self._legend else ()
        start, end, ninths = table.start[index], table.end[index], table.ninths[index]
        window = Window(*start.tolist(), *(end - start).tolist())
        ninth = self.places.ninth(*middle(window))
        latitude, longitude = (
            (None, None) if self._points is None else self._points[index].round(7).tolist()
        )
        commonest = table.classes[index].argmax(axis=1) if names else ()
        return Region(
            index + 1,
            *self.size(table.pixels[index], table.area[index]),
            confidence=round(float(table.probability_sum[index] / table.pixels[index]), 4),
            label=" to ".join(names[value] for value in commonest) or "changed",
            # The middle of a bend's box may hold little or none of the bend.
            place=self.places.names[
                ninth if 2 * ninths[ninth] >= ninths.max() else ninths.argmax()
            ],
            window=window,
            latitude=latitude,
            longitude=longitude,
        )

    def summary(self) -> str:
        if not self.regions:
            return f"No change was found in {self.valid}."
        largest = "; ".join(
            f"{Size(region.pixels, region.area_m2)} {located(region)}"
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

    def size(self, pixels: int, area: float) -> Size:
        return Size(int(pixels), float(f"{area:.7g}") if self.places.is_on_earth else None)


def located(region: Region) -> str:
    if region.latitude is None or region.longitude is None:
        return f"at the {region.place}"
    return f"in the {region.place}, at {in_degrees(region.latitude, region.longitude)}"


def in_words(window: Window, places: Places) -> str:
    """Which part of a scene a window is."""
    if overlap(window, places.extent) == places.extent:
        return WHOLE_PAIR if places.extent == places.grid.window else WHOLE_AREA
    (top, left, height, width), centre = window, middle(window)
    place = places.names[places.ninth(*centre)]
    if not places.is_on_earth:
        return f"rows {top}-{top + height - 1}, columns {left}-{left + width - 1}, at the {place}"
    size = Size(height * width, float(f"{places.areas(window).sum():.3g}"))
    return f"the {size} around {in_degrees(*places.coordinates(centre)[0])}, in the {place}"


def to_plain(record: object) -> dict[str, Any]:
    """A region or an answer, as in `result.json`."""
    return {
        "class" if key == "label" else key: value._asdict() if isinstance(value, Window) else value
        for key, value in vars(record).items()
    }


def _in_digits(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    if value >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value, 3, unique=False, fractional=False, trim="-")
