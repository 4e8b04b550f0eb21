"""Only the ground inside the area of interest, and outside any exclusion, is compared.

- Polygons, in any CRS, mark the pixels whose centres they hold.
- A georeferenced raster, on any grid, marks the pixels that are neither 0 nor nodata. If it has
  several other values, `--exclude-values` chooses among them.
- A plain image of the first date's size marks the pixels that are not black.

The outputs keep the whole scene's grid. Tiles with nothing to compare are skipped, and the others
are seen whole, so a pixel's probability does not change. If a shift is removed, an excluded raster
marks its ground both as it lies and moved back, since it may come from either date. `--min-area`
applies to every output but `probability.tif`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely
from rasterio.features import rasterize

from changewise.data_modules.files.coverage import moved
from changewise.data_modules.files.folders import name_some
from changewise.data_modules.files.mask_codes import BLANK, read_codes, show_code
from changewise.data_modules.files.rasters import Header, read_header, read_raster
from changewise.data_modules.files.registration import Shift
from changewise.data_modules.files.vectors import Layer
from changewise.errors import ChangewiseError
from changewise.inference.outputs.changes import Size
from changewise.inference.rasters import bounding_box, overlap, part_of, split_rows
from changewise.inference.request import Request
from changewise.records import Window


class NothingLeft(ChangewiseError):
    """No pixel is left to compare. Among many pairs, that is no fault."""


class Area:
    """`extent` is the bounding box of the area of interest, or the whole grid if there is none."""

    def __init__(
        self, grid: Header, request: Request, first: Path, shifts: Mapping[Path, set[Shift]]
    ) -> None:
        """`first` is the first date, on whose pixels a mask with no place on a map lies.

        A date's clouds are moved with it, so `shifts` has those of each exclusion's dates.
        """

        def marks(path: Path, values: tuple[int, ...] | None) -> _Polygons | _Mask:
            layer = request.layers.get(path)
            return _Mask(path, grid, first, values) if layer is None else _Polygons(layer, grid)

        self._inside = [marks(path, None) for path in request.aoi]
        self._outside = [marks(path, tuple(request.exclude_values)) for path in request.exclude]
        self.masks = [part for part in self._outside if isinstance(part, _Mask)]
        self._whole, self._shifts = grid.window, shifts
        self.is_whole = not (self._inside or self._outside)
        self.extent = bounding_box(self._of_interest, grid.window) if self._inside else grid.window
        if not self.extent.height:
            raise NothingLeft(
                f"The area of interest in {name_some(request.aoi)} holds no pixel of the images "
                f"({grid}). Check its place and its CRS."
            )
        self.notes = [
            f"Part of {part.path} lies outside the images, and is in no total."
            for part in self._inside
            if isinstance(part, _Polygons) and part.reaches_outside
        ]
        if self._outside:
            self.notes += self._measure_exclusions(request.reading.arrays)

    def kept(self, window: Window) -> np.ndarray:
        """Boolean (h, w): the pixels to compare."""
        kept = self._of_interest(window)
        for part in self._outside:
            kept &= ~self._hidden(part, window)
        return kept

    def _hidden(self, part: "_Polygons | _Mask", window: Window) -> np.ndarray:
        hidden = np.zeros(window[2:], bool)
        for rows, columns in self._shifts.get(part.path, {Shift()}):
            source = window._replace(top=window.top + rows, left=window.left + columns)
            if min((on_grid := overlap(source, self._whole))[2:]):
                hidden[part_of(source, on_grid)] |= part.read(on_grid)
        return hidden

    def _of_interest(self, window: Window) -> np.ndarray:
        if not self._inside:
            return np.ones(window[2:], bool)
        return np.any([part.read(window) for part in self._inside], axis=0)

    def _measure_exclusions(self, arrays: Sequence[Path]) -> list[str]:
        """This also meets every value of a mask, so an unclear one is refused before any tile."""
        total, hidden, is_any_left = 0, np.zeros(len(self._outside), int), False
        for strip in split_rows(self.extent):
            inside = self._of_interest(strip)
            marked = np.array([self._hidden(part, strip) for part in self._outside]) & inside
            total, hidden = total + inside.sum(), hidden + marked.sum(axis=(1, 2))
            is_any_left |= bool((inside & ~marked.any(axis=0)).any())
        require_listed([self])
        whole = "the area of interest" if self._inside else "the scene"
        if not is_any_left:
            raise NothingLeft(
                f"All of {whole} is excluded by {name_some([x.path for x in self._outside])}. "
                "Check that this marks the ground to leave out, and not the ground to keep."
            )
        names = ("An array" if part.path in arrays else part.path for part in self._outside)
        shares = (Size(count, None).percent_of(Size(total, None)) for count in hidden)
        return [f"{name} excludes {x} of {whole}." for name, x in zip(names, shares, strict=True)]


def require_listed(areas: Sequence[Area]) -> None:
    """Values that are meant for another raster would leave a plain mask marking nothing."""
    masks = [mask for area in areas for mask in area.masks]
    for mask in masks if len({mask.path for mask in masks}) > 1 else ():
        if mask.values and mask.met in ({1}, {255}) and (on := min(mask.met)) not in mask.values:
            raise ChangewiseError(
                f"{mask.path} holds only 0 and {on}, and --exclude-values has no {on}. Add that if "
                "it marks ground to leave out, or else leave out the file."
            )


class _Polygons:
    """They hold the pixels whose centres lie in them."""

    def __init__(self, layer: Layer, grid: Header) -> None:
        if grid.transform is None:
            raise ChangewiseError(
                f"{layer.path} holds polygons, and the images are not on a map. Give a "
                "black-and-white image of their size in its place."
            )
        self.path, self._grid, around = layer.path, grid, _outline(grid, grid.window)
        self._shapes = layer.project(grid.crs, around.bounds)[1]
        self._tree = shapely.STRtree(self._shapes)
        are_inside = shapely.covers(around, self._shapes)
        self.reaches_outside = are_inside.sum() < len(layer.shapes)

    def read(self, window: Window) -> np.ndarray:
        around = _outline(self._grid, window)
        near = shapely.clip_by_rect(self._shapes[self._tree.query(around)], *around.bounds)
        if not len(near := near[shapely.area(near) > 0]):
            return np.zeros(window[2:], bool)
        at = moved(self._grid.transform, window.top, window.left)
        return rasterize(near, window[2:], transform=at, dtype="uint8") > 0


def _outline(grid: Header, window: Window) -> shapely.Polygon:
    """On the map, with a pixel's margin."""
    top, left, height, width = window
    box = shapely.box(left - 1, top - 1, left + width + 1, top + height + 1)
    return shapely.affinity.affine_transform(box, grid.transform.to_shapely())


@dataclass
class _Mask:
    """A raster that marks its pixels with `values` or, if there are none, with its one value but 0.

    `values` is None where the user cannot give any. Nodata marks nothing.
    """

    path: Path
    grid: Header
    first: Path
    values: tuple[int, ...] | None
    met: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._header = header = read_header(self.path)
        are_placed = all(x.crs and x.transform for x in (header, self.grid))
        if not (are_placed or header.same_grid(self.grid)):
            raise ChangewiseError(
                f"{self.path} is {header}, and the images are {self.grid}. Give it their size, or "
                "give all of them as GeoTIFFs with a CRS."
            )
        if header.transform is None and not read_header(self.first).same_grid(self.grid):
            raise ChangewiseError(
                f"{self.path} is not on a map, and {self.first} is not compared on its own pixels. "
                "Give the mask that image's georeference."
            )
        if header.bands not in (1, 3):
            raise ChangewiseError(
                f"{self.path} has {header.bands} bands. Save the one that is the mask by itself."
            )

    def read(self, window: Window) -> np.ndarray:
        # On a map, a colour table is only a style. With no colour listed, its indices are read.
        listed = (BLANK,) if self._header.transform else self.values or ()
        codes = read_codes(self.path, window, self.grid, listed)
        if "float" in self._header.dtype:
            self._require_whole_numbers(window)
        marked = (codes != 0) & (codes != BLANK) & (codes != self._header.nodata)
        self.met.update(np.unique(codes[marked]).tolist())
        if self.values:
            return np.isin(codes, self.values)
        if len(self.met) > 1:
            fix = "Save it as a mask of 0 and 1."
            if self.values is not None:
                fix = (
                    "Say which to leave out with --exclude-values (exclude_values in Python), "
                    "such as 3 8 9 10 for the shadows and clouds in Sentinel-2's SCL."
                )
            found = name_some([show_code(code) for code in sorted(self.met)])
            raise ChangewiseError(f"{self.path} holds several values but 0: {found}. {fix}")
        return marked

    def _require_whole_numbers(self, window: Window) -> None:
        raster = read_raster(self.path, window, onto=self.grid, categorical=True)
        values = raster.values[np.isfinite(raster.values) & (raster.values != raster.nodata)]
        if (values % 1).any():
            raise ChangewiseError(
                f"{self.path} holds fractions, such as {values[values % 1 > 0][0]:.3g}. Cut it at "
                "a threshold of your choice, and save it as a mask of 0 and 1."
            )
