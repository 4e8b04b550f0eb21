"""A view of a file on another grid, which GDAL resamples as it is read."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import rasterio.shutil
from rasterio import Affine, MemoryFile
from rasterio.dtypes import in_dtype_range
from rasterio.enums import ColorInterp, Resampling
from rasterio.vrt import WarpedVRT

from changewise.data_modules.files.coverage import moved

if TYPE_CHECKING:
    from changewise.data_modules.files.rasters import Header

#: GDAL needs a CRS to resample. Between two grids that have none, any will do.
_ANY_CRS = "EPSG:3857"


@contextmanager
def warped(
    file: Any, own: "Header", onto: "Header", nearest: bool, fill: float | None
) -> Iterator[WarpedVRT]:
    """A file with no CRS is taken to be in `onto`'s, and one with no place to cover it."""
    with _true_to(own, file) as source, _view(source, own, onto, nearest, fill) as view:
        yield view


@contextmanager
def _true_to(own: "Header", file: Any) -> Iterator[Any]:
    """GDAL would weigh each pixel by a band that is only labelled as alpha, such as infrared."""
    if own.transparent or ColorInterp.alpha not in file.colorinterp:
        yield file
        return
    with MemoryFile(ext=".vrt") as copy:
        rasterio.shutil.copy(file, copy.name, driver="VRT")
        xml = copy.read().replace(b"<ColorInterp>Alpha</ColorInterp>", b"")
    with MemoryFile(xml, ext=".vrt") as copy, copy.open(driver="VRT") as relabelled:
        yield relabelled


def _view(file: Any, own: "Header", onto: "Header", nearest: bool, fill: float | None) -> WarpedVRT:
    nodata, alpha = own.nodata, ColorInterp.alpha in file.colorinterp
    if fill is not None and fill != nodata and _can_hold(file.dtypes[0], fill) and not nearest:
        # GDAL heeds one mark of missing data. With two, only the nearest pixel mixes in neither.
        nearest = nodata is not None or alpha or own.masked
        nodata = nodata if nearest else fill
    target, source = onto.transform or Affine.scale(1, -1), own.transform
    crs = onto.crs or own.crs or _ANY_CRS
    if not (source and onto.transform):
        source = moved(target, 0, 0, onto.height / own.height, onto.width / own.width)
    is_coarser = (own.crs or crs) == crs and abs(target.determinant / source.determinant) > 2
    smooth = Resampling.average if is_coarser else Resampling.bilinear
    return WarpedVRT(
        file,
        src_crs=own.crs or crs,
        src_transform=source,
        crs=crs,
        transform=target,
        width=onto.width,
        height=onto.height,
        resampling=Resampling.nearest if nearest else smooth,
        add_alpha=nodata is None and not alpha,
        src_nodata=nodata,
        nodata=nodata,
    )


def _can_hold(dtype: str, value: float) -> bool:
    is_whole = "float" in dtype or value % 1 == 0
    return math.isfinite(value) and is_whole and in_dtype_range(value, dtype)
