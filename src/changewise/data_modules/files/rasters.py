"""Reading image files as they are: small plain ones through Pillow, the rest through rasterio.

GDAL alone would not do. It takes three times as long over a JPEG, and decodes it to other values.
"""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from PIL import ExifTags, Image
from rasterio.dtypes import in_dtype_range
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.vrt import WarpedVRT

from changewise.data_modules.files.coverage import footprint, has_alpha, has_mask_band, span
from changewise.data_modules.files.folders import IMAGE_SUFFIXES, list_files
from changewise.data_modules.limits import MAX_BANDS, MAX_PIXELS
from changewise.errors import ChangewiseError
from changewise.records import Window

#: Pillow decodes a file whole, so larger ones are read by windows through rasterio.
_PILLOW_PIXELS = 4096**2
#: Left alone, GDAL's block cache grows with the scene. rasterio sets it in bytes.
_GDAL_CACHE = 32 * 2**20
#: Naming the driver keeps GDAL from following a disguised file's links to other places.
_DRIVERS = {b"II": "GTiff", b"MM": "GTiff", b"\x89P": "PNG", b"\xff\xd8": "JPEG", b"BM": "BMP"}
_PLAIN_MODES = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB", "PA": "RGBA"}


@dataclass(frozen=True, slots=True)
class Header:
    """`bands` counts a palette as three and leaves out transparency. `masked` means a mask band."""

    height: int
    width: int
    bands: int
    dtype: str
    nodata: float | None = None
    transparent: bool = False
    crs: Any = None
    transform: Any = None
    masked: bool = False
    exif_orientation: int = 1

    @property
    def window(self) -> Window:
        return Window(0, 0, self.height, self.width)

    @property
    def matrix(self) -> np.ndarray:
        """`transform` as the (3, 3) matrix that takes (column, row, 1) to the map."""
        return np.reshape(tuple(self.transform), (3, 3))

    def same_grid(self, other: "Header") -> bool:
        """Whether the sizes match and, if both are on a map, the corners within half a pixel."""
        if self.window != other.window:
            return False
        if self.transform is None or other.transform is None:
            return True
        corners = np.array([(0, self.width, 0), (0, 0, self.height), (1, 1, 1)])
        seen = np.linalg.solve(self.matrix, other.matrix @ corners)
        same_crs = not (self.crs and other.crs) or self.crs == other.crs
        return same_crs and bool(np.abs(seen - corners).max() < 0.5)

    def __str__(self) -> str:
        size, at = f"{self.width} x {self.height} px", self.transform
        if at is None:
            return size
        return f"{size} of {at.a:.6g} from ({at.c:.9g}, {at.f:.9g}) in {self.crs or 'no CRS'}"


@dataclass(frozen=True, slots=True)
class Raster:
    """`values` is (H, W, bands). With a (colours, 3) `palette`, its one band indexes that.

    `valid` is False where a mask band says so, and on ground that resampling does not reach.
    """

    values: np.ndarray
    alpha: np.ndarray | None = None
    palette: np.ndarray | None = None
    nodata: float | None = None
    valid: np.ndarray | None = None

    def colours(self) -> np.ndarray:
        return self.values if self.palette is None else self.palette[self.values[..., 0]]

    def cut(self, rows: slice, columns: slice) -> "Raster":
        alpha, valid = (x if x is None else x[rows, columns] for x in (self.alpha, self.valid))
        return replace(self, values=self.values[rows, columns], alpha=alpha, valid=valid)


def read_header(path: Path) -> Header:
    if path.is_dir():
        headers = [read_header(file) for file in band_files(path)]
        if not all(headers[0].same_grid(header) for header in headers):
            raise ChangewiseError(f"The band files in {path} differ in size. Resample them.")
        return replace(headers[0], bands=len(headers))
    with _explained(path), _open_with_pillow(path) as image:
        if image is None:
            with open_raster(path) as file:
                return _header_of(file)
        bands = 1 if image.mode in ("1", "L", "LA") else 3
        # Asked for EXIF that it has not yet met, Pillow decodes a whole PNG.
        exif = image.getexif() if "exif" in image.info else {}
        turn = exif.get(ExifTags.Base.Orientation) or 1
        header = Header(image.height, image.width, bands, "uint8", exif_orientation=turn)
        return replace(header, transparent=image.has_transparency_data)


def read_raster(
    path: Path,
    window: Window | None = None,
    bands: Sequence[int] | None = None,
    onto: Header | None = None,
    categorical: bool = False,
    fill: float | None = None,
) -> Raster:
    """Read `bands` (from 1) of a window. With `onto`, resample onto that grid first.

    `fill` is a nodata value that the file does not declare, for resampling to keep apart.
    """
    if path.is_dir():
        files = band_files(path)
        chosen = [files[band - 1] for band in bands] if bands else files
        layers = [read_raster(file, window, [1], onto, fill=fill) for file in chosen]
        return replace(layers[0], values=np.concatenate([x.values for x in layers], axis=-1))
    with _explained(path), _open_with_pillow(path) as image:
        if image is None:
            return _read_with_rasterio(path, window, bands, onto, categorical, fill)
        if window is None:
            return _select(_read_with_pillow(image, categorical), bands)
        whole = _cached(path, categorical, path.stat().st_mtime_ns)
        return _select(whole.cut(*(slice(*ends) for ends in span(window))), bands)


def _select(raster: Raster, bands: Sequence[int] | None) -> Raster:
    if not bands:
        return raster
    colours = raster.colours()
    chosen = [0 if colours.shape[-1] == 1 else band - 1 for band in bands]
    return replace(raster, values=colours[..., chosen], palette=None)


def band_files(folder: Path) -> list[Path]:
    """In order of name, except that Sentinel-2's B8A follows B08."""
    files = list_files(folder, IMAGE_SUFFIXES)
    if not files:
        raise ChangewiseError(f"{folder} holds no band files. Unpack or download it again.")

    def order(file: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(9), file.stem.upper())

    return sorted(files, key=order)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError, ValueError, RasterioError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or no image ({error})"
        raise ChangewiseError(
            f"Cannot read the image {path}: {cause}. Replace the file, or remove its pair."
        ) from error


def _driver(path: Path) -> tuple[str, bytes]:
    with path.open("rb") as file:
        start = file.read(26)
    if start[:2] not in _DRIVERS:
        raise ValueError("not PNG, JPEG, BMP or TIFF" if start else "an empty file")
    return _DRIVERS[start[:2]], start


def _open_with_pillow(path: Path) -> AbstractContextManager[Image.Image | None]:
    """Gives None for a file that is left to rasterio."""
    driver, start = _driver(path)
    # Pillow would cut a 16-bit colour PNG to 8 bits without a word.
    if driver == "GTiff" or (driver == "PNG" and start[24:25] == b"\x10"):
        return nullcontext()
    with (
        suppress(Image.DecompressionBombError),
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
    ):
        image = Image.open(path, formats=[driver])
        if image.width * image.height <= _PILLOW_PIXELS:
            return image
        image.close()
    return nullcontext()


def _read_with_pillow(opened: Image.Image, categorical: bool) -> Raster:
    mode = _PLAIN_MODES.get(opened.mode, opened.mode)
    if "transparency" in opened.info and not categorical:  # A mask's clear colour is a class.
        mode = "LA" if mode == "L" else "RGBA"
    image = opened if mode == opened.mode else opened.convert(mode)
    values = np.atleast_3d(np.asarray(image))
    if image.mode == "P":
        return Raster(values, palette=_full_palette(image.getpalette() or []))
    if image.mode in ("LA", "RGBA"):
        colours, alpha = values[..., :-1], values[..., -1]
        # Some tools write an alpha of 0 all over a picture, and mean nothing by it.
        return Raster(colours, alpha if alpha.any() or (colours == colours[0, 0]).all() else None)
    return Raster(values)


@lru_cache(maxsize=4)
def _cached(path: Path, categorical: bool, modified: int) -> Raster:
    """A scene's tiles are read one after another, and need only one decoding between them."""
    with Image.open(path, formats=[_driver(path)[0]]) as image:
        return _read_with_pillow(image, categorical)


def _full_palette(values: Sequence[int]) -> np.ndarray:
    palette = np.array(values, np.uint8).reshape(-1, 3)
    return np.pad(palette, ((0, max(0, 256 - len(palette))), (0, 0)))


def gdal_settings() -> rasterio.Env:
    return rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE, GDAL_DISABLE_READDIR_ON_OPEN=True)


@contextmanager
def open_raster(path: Path) -> Iterator[Any]:
    with (
        gdal_settings(),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(path, driver=_driver(path)[0]) as file,
    ):
        if file.width * file.height > MAX_PIXELS or file.count > MAX_BANDS:
            raise ChangewiseError(
                f"{path} is {file.width:,} x {file.height:,} px with {file.count} bands. "
                f"The limits are {MAX_PIXELS:,} pixels and {MAX_BANDS} bands. Cut it up."
            )
        if "complex" in file.dtypes[0]:
            raise ChangewiseError(f"{path} holds complex numbers. Save their amplitude instead.")
        if pages := len(file.subdatasets):
            raise ChangewiseError(
                f"{path} has {pages} pages. Save them as the bands of one page, or as a file each."
            )
        yield file


def _header_of(file: Any) -> Header:
    alpha, indexed = has_alpha(file), file.colorinterp[0] == ColorInterp.palette
    bands, dtype = (3, "uint8") if indexed else (file.count - alpha, file.dtypes[0])
    transform = None if file.transform.is_identity else file.transform
    header = Header(file.height, file.width, bands, dtype, file.nodata, alpha, file.crs, transform)
    turn = file.tags().get("EXIF_Orientation", "") if file.driver == "JPEG" else ""
    orientation = int(turn) if turn.isdecimal() else 1
    return replace(header, masked=has_mask_band(file), exif_orientation=orientation or 1)


def _read_with_rasterio(
    path: Path,
    window: Window | None,
    bands: Sequence[int] | None,
    onto: Header | None,
    categorical: bool,
    fill: float | None,
) -> Raster:
    with ExitStack() as stack:
        source = file = stack.enter_context(open_raster(path))
        header, indexed = _header_of(file), file.colorinterp[0] == ColorInterp.palette
        if onto is not None and not onto.same_grid(header):
            source = stack.enter_context(_warped(file, onto, categorical or indexed, fill))
        window = window or (onto or header).window
        at, valid = span(window), None
        alpha = source.read(file.count, window=at) if header.transparent else None
        if source.count > file.count:  # The resampled view's own band for where it has data.
            valid = source.read(source.count, window=at) > 0
        elif source is not file:
            valid = footprint(file, source, window) if categorical else None
        elif header.masked:
            valid = file.read_masks(1, window=at) > 0
        if indexed or header.bands == 1:
            table = file.colormap(1).values() if indexed else ()
            palette = _full_palette([x for rgba in table for x in rgba[:3]]) if indexed else None
            values = source.read(1, window=at)[..., None]
            return _select(Raster(values, alpha, palette, file.nodata, valid), bands)
        values = source.read(list(bands or range(1, header.bands + 1)), window=at)
        return Raster(values.transpose(1, 2, 0), alpha, None, file.nodata, valid)


def _warped(file: Any, onto: Header, nearest: bool, fill: float | None) -> WarpedVRT:
    nodata, alpha, dtype = file.nodata, ColorInterp.alpha in file.colorinterp, file.dtypes[0]
    if fill is not None and fill != nodata and _can_hold(dtype, fill) and not nearest:
        # GDAL heeds one mark of missing data. With two, only the nearest pixel mixes in neither.
        nearest = nodata is not None or alpha or has_mask_band(file)
        nodata = nodata if nearest else fill
    return WarpedVRT(
        file,
        crs=onto.crs,
        transform=onto.transform,
        width=onto.width,
        height=onto.height,
        resampling=Resampling.nearest if nearest else Resampling.bilinear,
        add_alpha=nodata is None and not alpha,
        src_nodata=nodata,
        nodata=nodata,
    )


def _can_hold(dtype: str, value: float) -> bool:
    is_whole = "float" in dtype or value % 1 == 0
    return math.isfinite(value) and is_whole and in_dtype_range(value, dtype)
