"""Whether an image is placed on the Earth, and how much of its surface the pixels cover."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.warp import transform

from changewise.data_modules.rasters import Header, band_files, open_raster

#: Metres from the Earth's centre. Lengths in it hold at the poles and across the date line.
_GEOCENTRIC = "EPSG:4978"
#: A pixel's area varies so smoothly that this many samples a side give it everywhere.
AREA_SAMPLES = 33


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


def unread_georeference(path: Path) -> str | None:
    """What places an image whose header has no `transform`, if anything does."""
    path = band_files(path)[0] if path.is_dir() else path
    with suppress(RasterioError), open_raster(path) as file:  # Pillow reads some that GDAL cannot.
        if file.gcps[0] or file.tags(ns="RPC"):
            return "control points" if file.gcps[0] else "RPCs"
        if not file.transform.is_identity:
            return "a world file or another file beside it"
    return None
