"""What a scene's mask amounts to: totals, the largest regions, and a summary in words."""

import heapq
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from changewise.console import counted
from changewise.data_modules.files.coverage import span
from changewise.data_modules.files.rasters import Header
from changewise.errors import ChangewiseError
from changewise.inference.geojson import CHANGES, features, write_collection
from changewise.inference.rasters import BLOCK, MASK, create, draft, open_draft
from changewise.inference.regions import Patch, PixelAreas, RegionFinder
from changewise.inference.tiling import Strip
from changewise.language.facts import PLACES
from changewise.records import Legend, Window

#: A result lists this many of the largest regions, and names this many in its summary.
LISTED, NAMED = 100, 3
_OUTLINES_AT_ONCE = 1000
_COUNTED_PIXELS = 10**8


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


class Extent(NamedTuple):
    pixels: int
    area: float


class Changes:
    """Takes in a scene's strips. On the Earth, it also drafts `changes.geojson` in `folder`."""

    def __init__(self, grid: Header, legend: Legend | None, folder: Path) -> None:
        self._grid, self._legend, self._folder = grid, legend, folder
        self._areas = PixelAreas(grid)
        self._heap: list[tuple[int, tuple[int, int], Patch]] = []
        self._others = draft(folder, "other regions")
        self.valid_pixels = self.changed_pixels = self.region_count = 0
        self._valid_area = self._changed_area = 0.0
        #: A row and column with data, near the middle of the scene.
        self.central_pixel = -grid.height, 0
        #: The largest regions, and for each the row and column of a pixel in its midst.
        self.regions: list[Region] = []
        self.centres: list[tuple[int, int]] = []

    def take(self, strips: Iterable[Strip]) -> None:
        waiting = draft(self._folder, "waiting")
        class_count = len(self._legend.names) if self._legend else 0
        self._others.touch()
        with ExitStack() as stack:
            in_pixels = replace(self._grid, transform=None)
            file = stack.enter_context(create(waiting, in_pixels)) if self._areas.known else None
            finder = RegionFinder(class_count, file)
            for strip in strips:
                areas, valid = self._areas.of_rows(strip.top, len(strip.changed)), strip.valid
                self._note_valid(strip.top, valid)
                self._valid_area += float(areas.sum(where=valid))
                self._rank(finder.add(strip, areas))
        self._rank(finder.finish(waiting))
        self._heap.sort(reverse=True)
        self.regions = [self._region(i, x[-1]) for i, x in enumerate(self._heap, start=1)]
        self.centres = [x[-1].core[1:] for x in self._heap]

    def write_geojson(self) -> None:
        """Call once `regions` have their captions."""
        if self._areas.known:
            outlines = [patch.rings for *_, patch in self._heap]
            first = features(self._grid, outlines, list(map(self._properties, self.regions)))
            write_collection(draft(self._folder, CHANGES), first, self._others)

    def to_plain(self) -> dict[str, Any]:
        known = self._areas.known
        return {
            "valid_pixels": self.valid_pixels,
            "changed_pixels": self.changed_pixels,
            "changed_share": self.changed_pixels / self.valid_pixels,
            "valid_area_m2": _rounded(self._valid_area) if known else None,
            "changed_area_m2": _rounded(self._changed_area) if known else None,
            "region_count": self.region_count,
            "regions": list(map(_plain, self.regions)),
        }

    def summary(self) -> str:
        whole = self.size(self.valid_pixels, self._valid_area)
        if not self.regions:
            return f"No change was found in {whole}."
        share = figure(100 * self.changed_pixels / self.valid_pixels)
        count = counted(self.region_count, "region")
        changed = self.size(self.changed_pixels, self._changed_area)
        named = (
            f"{self.size(r.pixels, r.area_m2 or 0)} at the {r.place}"
            + (f" ({r.label})" if self._legend else "")
            for r in self.regions[:NAMED]
        )
        return f"{changed} of {whole} changed ({share}%), in {count}. Largest: {'; '.join(named)}."

    def extents_in(self, window: Window) -> tuple[Extent, Extent]:
        """What changed, and what has data."""
        if window == self._grid.window:
            changed = Extent(self.changed_pixels, self._changed_area)
            return changed, Extent(self.valid_pixels, self._valid_area)
        sums, bottom = np.zeros((2, 2)), window.top + window.height
        for top in range(window.top, bottom, BLOCK):
            rows = window._replace(top=top, height=min(BLOCK, bottom - top))
            areas = self._areas.of_rows(top, rows.height)[:, rows.left : rows.left + rows.width]
            sums += [(marked.sum(), areas.sum(where=marked)) for marked in self.read(rows)]
        changed, valid = (Extent(int(pixels), float(area)) for pixels, area in sums)
        return changed, valid

    def regions_in(self, window: Window) -> tuple[list[int], int]:
        """The pixels of the largest regions, and the number of all."""
        if window == self._grid.window:
            return [region.pixels for region in self.regions], self.region_count
        if window.height * window.width > _COUNTED_PIXELS:
            raise ChangewiseError(
                f"Regions are counted in a part of up to {_COUNTED_PIXELS:,} px. Ask about the "
                "whole scene, or count the polygons in that part."
            )
        changed = self.read(window)[0].view(np.uint8)
        sizes = cv2.connectedComponentsWithStats(changed, connectivity=4)[2][1:, cv2.CC_STAT_AREA]
        return sizes.tolist(), len(sizes)

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Where the mask is on, and where it has data."""
        with open_draft(draft(self._folder, MASK)) as file:
            values = file.read(1, window=span(window))
            return (values > 0) & (values != file.nodata), values != file.nodata

    def _note_valid(self, top: int, valid: np.ndarray) -> None:
        self.valid_pixels += int(valid.sum())
        row = len(valid) // 2 if valid[len(valid) // 2].any() else int(valid.any(axis=1).argmax())
        columns, middle = np.flatnonzero(valid[row]), self._grid.height / 2
        if len(columns) and abs(top + row - middle) < abs(self.central_pixel[0] - middle):
            self.central_pixel = top + row, int(columns[len(columns) // 2])

    def size(self, pixels: int, area: float) -> str:
        if not self._areas.known:
            return f"{pixels:,} px"
        return f"{figure(area / 1e6)} km²" if area >= 1e5 else f"{figure(area)} m²"

    def _rank(self, patches: Iterable[Patch]) -> None:
        """Keep the largest, and write out each region that drops from among them."""
        dropped = filter(None, map(self._offer, patches))
        while batch := list(islice(dropped, _OUTLINES_AT_ONCE)):
            if self._areas.known:
                known = [self._properties(self._region(*numbered)) for numbered in batch]
                lines = features(self._grid, [patch.rings for _, patch in batch], known)
                with self._others.open("a", encoding="utf-8") as file:
                    file.writelines(f",\n{line}" for line in lines)

    def _offer(self, patch: Patch) -> tuple[int, Patch] | None:
        self.region_count += 1
        self.changed_pixels += patch.pixels
        self._changed_area += patch.area
        heapq.heappush(self._heap, (patch.pixels, patch.first, patch))
        return (
            (self.region_count, heapq.heappop(self._heap)[-1]) if len(self._heap) > LISTED else None
        )

    def _region(self, number: int, patch: Patch) -> Region:
        top, left, bottom, right = patch.box
        window = Window(top, left, bottom - top, right - left)
        names = [self._legend.names[i] for i in patch.votes.argmax(axis=1)] if self._legend else []
        return Region(
            id=number,
            pixels=patch.pixels,
            area_m2=_rounded(patch.area) if self._areas.known else None,
            confidence=round(patch.probability_sum / patch.pixels, 4),
            label=" to ".join(names) or "changed",
            place=place_of(window, self._grid.window),
            window=window,
        )

    def _properties(self, region: Region) -> dict[str, Any]:
        plain, seen = _plain(region), region.caption_window
        keys = "id", "area_m2", "pixels", "confidence", "class", "caption"
        about = seen and in_words(seen, self._grid.window)
        return {**{key: plain[key] for key in keys}, "caption_about": about}


def place_of(window: Window, extent: Window) -> str:
    """The cell of a 3 x 3 grid over `extent` that holds the middle of `window`."""
    row = 3 * (2 * window.top + window.height) // (2 * extent.height)
    return PLACES[3 * row + 3 * (2 * window.left + window.width) // (2 * extent.width)]


def in_words(window: Window, extent: Window) -> str:
    """Which part of a scene a window is."""
    if window == extent:
        return "the whole pair"
    (top, left, height, width), place = window, place_of(window, extent)
    return f"rows {top}-{top + height - 1}, columns {left}-{left + width - 1}, at the {place}"


def _plain(region: Region) -> dict[str, Any]:
    return {
        "class" if key == "label" else key: value._asdict() if isinstance(value, Window) else value
        for key, value in vars(region).items()
    }


def _rounded(area: float) -> float:
    return float(f"{area:.7g}")


def figure(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return (
        f"{value:,.0f}" if value >= 100 else np.format_float_positional(value, 3, False, False, "-")
    )
