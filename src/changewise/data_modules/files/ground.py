"""Where an image lies on the Earth, and how much of its surface the pixels cover."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.warp import transform

from changewise.data_modules.files.opening import open_raster
from changewise.data_modules.files.products import band_files
from changewise.data_modules.files.rasters import Header
from changewise.records import Pair

#: Metres from the Earth's centre. Lengths in it hold at the poles and across the date line.
_GEOCENTRIC = "EPSG:4978"
#: A pixel's area varies so smoothly that this many samples a side give it everywhere.
AREA_SAMPLES = 33
#: Pixels that are over this many times larger or smaller show the ground at another scale.
FAR_RESOLUTION = 2.0
#: Footprints are drawn in by nearly half a pixel, so that neighbours do not touch.
_INSET = 0.4


def pixel_areas(grid: Header, rows: np.ndarray, columns: np.ndarray) -> np.ndarray | None:
    """Square metres on the WGS 84 ellipsoid (rows, columns), or None if `grid` is not on it."""
    if not (grid.transform and grid.crs and (grid.crs.is_geographic or grid.crs.is_projected)):
        return None
    x, y = np.meshgrid(columns + 0.5, rows + 0.5)
    sides = np.stack([[x - 0.5, x + 0.5, x, x], [y, y, y - 0.5, y + 0.5]]).reshape(2, -1)
    on_map = grid.matrix[:2, :2] @ sides + grid.matrix[:2, 2:]
    try:
        with rasterio.Env():
            points = transform(grid.crs, _GEOCENTRIC, *on_map, np.zeros(sides.shape[1]))
    except CPLE_BaseError:
        return None
    left, right, top, bottom = np.transpose(points).reshape(4, *x.shape, 3)
    areas = np.linalg.norm(np.cross(right - left, bottom - top), axis=-1)
    return areas if np.isfinite(areas).all() else None


def resolution(grid: Header) -> float | None:
    """The side in metres of a square as large as the central pixel."""
    areas = pixel_areas(grid, np.array([grid.height // 2]), np.array([grid.width // 2]))
    return None if areas is None else float(np.sqrt(areas.item()))


def sampled_areas(grid: Header) -> np.ndarray | None:
    """`pixel_areas` at even steps from the first pixel to the last, down and across."""
    rows, columns = (np.linspace(0, side - 1, AREA_SAMPLES) for side in (grid.height, grid.width))
    return pixel_areas(grid, rows, columns)


def footprints(pairs: Iterable[Pair], headers: Mapping[str, Header]) -> dict[str, np.ndarray]:
    """The (4, 2) corners, top row first, of each pair that is on the map, all in one CRS."""
    by_crs: dict[Any, dict[str, np.ndarray]] = defaultdict(dict)
    for pair in pairs:
        if (grid := headers.get(pair.id)) and grid.crs and grid.transform:
            top, left, height, width = pair.window or grid.window
            rows, columns = (top + _INSET, top + height - _INSET), (_INSET, width - _INSET)
            corners = np.array([(left + x, y, 1) for y in rows for x in columns])
            by_crs[grid.crs][pair.id] = corners @ grid.matrix[:2].T
    placed = {crs: own for crs, own in by_crs.items() if crs.is_geographic or crs.is_projected}
    for crs, own in placed.items() if len(placed) > 1 else ():
        with suppress(CPLE_BaseError), rasterio.Env():
            points = transform(crs, "EPSG:4326", *np.concatenate(list(own.values())).T)
            east, north = np.reshape(points, (2, -1, 4))
            own |= zip(list(own), np.dstack([np.unwrap(east, period=360), north]), strict=True)
    return {key: x for own in placed.values() for key, x in own.items() if np.isfinite(x).all()}


def overlapping(
    pairs: Iterable[Pair], others: Iterable[Pair], shapes: Mapping[str, np.ndarray]
) -> Iterator[tuple[Pair, Pair]]:
    """Each of `pairs` whose footprint overlaps one of `others`, with the first such."""
    placed = [other for other in others if other.id in shapes]
    tree = shapely.STRtree([_polygon(shapes[other.id]) for other in placed])
    for pair in (pair for pair in pairs if pair.id in shapes):
        if len(hits := tree.query(_polygon(shapes[pair.id]), predicate="intersects")):
            yield pair, placed[hits.min()]


def _polygon(corners: np.ndarray) -> shapely.Polygon:
    return shapely.Polygon(corners[[0, 1, 3, 2]])


def unread_georeference(path: Path) -> str | None:
    """What places an image whose header has no `transform`, if anything does."""
    path = band_files(path)[0] if path.is_dir() else path
    with suppress(RasterioError), open_raster(path) as file:  # Pillow reads some that GDAL cannot.
        if file.gcps[0] or file.tags(ns="RPC"):
            return "control points" if file.gcps[0] else "RPCs"
    return None


def placement(path: Path) -> object:
    """All that places an image, to compare with another's."""
    with open_raster(band_files(path)[0] if path.is_dir() else path) as file:
        points, crs = file.gcps
        ties = [(point.row, point.col, point.x, point.y) for point in points]
        return ties, crs or file.crs, file.tags(ns="RPC"), file.transform
