"""Reading image files as they are: small plain ones through Pillow, the rest through rasterio.

GDAL alone would not do. It takes three times as long over a JPEG, and decodes it to other values.
"""

import datetime
import os
import struct
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError

from changewise.data_modules.files import declared
from changewise.data_modules.files.coverage import footprint, has_alpha, has_mask_band, span
from changewise.data_modules.files.declared import Band
from changewise.data_modules.files.opening import gdal_settings as gdal_settings
from changewise.data_modules.files.opening import open_raster as open_raster
from changewise.data_modules.files.opening import sniff
from changewise.data_modules.files.products import band_files, sensor_bands
from changewise.data_modules.files.warping import warped
from changewise.errors import ChangewiseError
from changewise.records import Window

#: Pillow decodes a file whole, so larger ones are read by windows through rasterio.
_PILLOW_PIXELS = 4096**2
_PLAIN_MODES = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB", "PA": "RGBA"}
_PICTURE_BANDS = {1: (Band(""),), 3: tuple(map(Band, declared.COLOURS))}


@dataclass(frozen=True, slots=True)
class Header:
    """`bands` counts a palette as three and leaves out transparency. `masked` means a mask band.

    `declared` describes each band, and `date` is the day of acquisition, if the file gives it.
    """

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
    declared: tuple[Band, ...] = ()
    date: datetime.date | None = None

    @property
    def names(self) -> list[str]:
        return [band.name for band in self.declared]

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
    `conversion` is each band's gain and bias (2, bands), to the numbers of its dataset or pair.
    """

    values: np.ndarray
    alpha: np.ndarray | None = None
    palette: np.ndarray | None = None
    nodata: float | None = None
    valid: np.ndarray | None = None
    conversion: np.ndarray | None = None

    def colours(self) -> np.ndarray:
        return self.values if self.palette is None else self.palette[self.values[..., 0]]

    def cut(self, rows: slice | np.ndarray, columns: slice | np.ndarray) -> "Raster":
        alpha, valid = (x if x is None else x[rows, columns] for x in (self.alpha, self.valid))
        return replace(self, values=self.values[rows, columns], alpha=alpha, valid=valid)


def read_header(path: Path) -> Header:
    if path.is_dir():
        files = tuple(band_files(path))
        headers = [read_header(file) for file in files]
        names = declared.band_names([x.stem for x in files], sensor_bands(files[0].name))
        bands = (x.declared[0]._replace(name=name) for x, name in zip(headers, names, strict=True))
        return replace(_finest(headers), bands=len(files), declared=tuple(bands))
    with _explained(path), _open_with_pillow(path) as image:
        if image is None:
            return _declared_header(path)
        count = 1 if image.mode in ("1", "L", "LA") else 3
        header = Header(image.height, image.width, count, "uint8", declared=_PICTURE_BANDS[count])
        if _world_file(path) or _has_aux(path):
            found = _declared_header(path)
            own = found.declared if found.bands == count else header.declared
            header = replace(found, bands=count, masked=False, declared=own)
        # Asked for EXIF that it has not yet met, Pillow decodes a whole PNG.
        exif = image.getexif() if "exif" in image.info else Image.Exif()
        taken = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
        return replace(
            header,
            nodata=None if image.has_transparency_data else header.nodata,
            transparent=image.has_transparency_data,
            exif_orientation=exif.get(ExifTags.Base.Orientation) or 1,
            date=header.date or declared.first_date([taken]),
        )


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
        return _read_folder(path, window, bands, onto, fill)
    with _explained(path), _open_with_pillow(path) as image:
        if image is None or (onto and not onto.same_grid(read_header(path))):
            return _read_with_rasterio(path, window, bands, onto, categorical, fill)
        if window is None:
            raster = _read_with_pillow(image, categorical)
        else:
            whole = _cached(path, categorical, path.stat().st_mtime_ns)
            raster = whole.cut(*(slice(*ends) for ends in span(window)))
        if _has_aux(path):
            raster = replace(raster, nodata=read_header(path).nodata)
        return _select(raster, bands)


def _read_folder(
    folder: Path,
    window: Window | None,
    bands: Sequence[int] | None,
    onto: Header | None,
    fill: float | None,
) -> Raster:
    files = band_files(folder)
    grid = onto or _folder_grid(tuple((file, file.stat().st_mtime_ns) for file in files))
    chosen = [files[band - 1] for band in bands] if bands else files
    layers = [read_raster(file, window, [1], grid, fill=fill) for file in chosen]
    known = [x.valid for x in layers if x.valid is not None]
    if len({str(x.nodata) for x in layers}) > 1:
        known += [x.values[..., 0] != x.nodata for x in layers if x.nodata is not None]
        layers[0] = replace(layers[0], nodata=None)
    values = np.concatenate([x.values for x in layers], axis=-1)
    return replace(layers[0], values=values, valid=np.all(known, axis=0) if known else None)


@lru_cache(maxsize=1024)
def _folder_grid(files: tuple[tuple[Path, int], ...]) -> Header:
    return _finest([read_header(file) for file, _ in files])


def _finest(headers: Sequence[Header]) -> Header:
    """The finest grid that two bands share. A panchromatic band lies alone on a finer one."""
    counts = Counter(header.window for header in headers)
    return max(headers, key=lambda x: (counts[x.window] > 1, x.height * x.width))


def _select(raster: Raster, bands: Sequence[int] | None) -> Raster:
    if not bands:
        return raster
    colours = raster.colours()
    chosen = [0 if colours.shape[-1] == 1 else band - 1 for band in bands]
    return replace(raster, values=colours[..., chosen], palette=None)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError, ValueError, RasterioError, CPLE_BaseError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or no image ({error})"
        raise ChangewiseError(
            f"Cannot read the image {path}: {cause}. Replace the file, or remove its pair."
        ) from error


def _world_file(path: Path) -> str | None:
    stem, _, suffix = str(path).rpartition(".")
    ends = "wld", f"{suffix}w".lower(), f"{suffix[:1]}{suffix[-1:]}w".lower()
    names = (f"{stem}.{x}" for end in ends for x in (end, end.upper()))
    return next((name for name in names if os.access(name, os.F_OK)), None)


def _has_aux(path: Path) -> bool:
    """GDAL keeps in this file what a format has no room to declare."""
    return os.access(f"{path}.aux.xml", os.F_OK)


def _open_with_pillow(path: Path) -> AbstractContextManager[Image.Image | None]:
    """Gives None for a file that is left to rasterio."""
    driver, start = sniff(path)
    # Pillow would cut a 16-bit colour PNG to 8 bits without a word.
    if driver not in ("PNG", "JPEG", "BMP") or (driver == "PNG" and start[24:25] == b"\x10"):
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
    with Image.open(path, formats=["PNG", "JPEG", "BMP"]) as image:
        return _read_with_pillow(image, categorical)


def _full_palette(values: Sequence[int]) -> np.ndarray:
    palette = np.array(values, np.uint8).reshape(-1, 3)
    return np.pad(palette, ((0, max(0, 256 - len(palette))), (0, 0)))


def _header_of(file: Any, path: Path) -> Header:
    """All that reading the pixels needs."""
    alpha, indexed = has_alpha(file, path), file.colorinterp[0] == ColorInterp.palette
    bands, dtype = (3, "uint8") if indexed else (file.count - alpha, file.dtypes[0])
    crs, transform = file.crs, _transform(file)
    if transform and not crs and (projection := path.with_suffix(".prj")).is_file():
        try:
            crs = CRS.from_wkt(projection.read_text("utf-8-sig", "replace"))
        except CRSError as error:
            raise ChangewiseError(f"{projection} holds no CRS in WKT. Save it again.") from error
    if transform and not transform.determinant:
        raise ValueError("its geotransform gives the pixels no size")
    nodata, masked = declared.declared_nodata(file, path), has_mask_band(file)
    if len(set(map(str, file.nodatavals))) > 1:
        nodata = None
    return Header(file.height, file.width, bands, dtype, nodata, alpha, crs, transform, masked)


def _transform(file: Any) -> Any:
    """For a PNM with no place, rasterio gives whatever was in memory, and tells only by warning."""
    with (
        suppress(NotGeoreferencedWarning),
        warnings.catch_warnings(action="error", category=NotGeoreferencedWarning),
    ):
        file.read_transform()
        return None if file.transform.is_identity else file.transform
    return None


def _declared_header(path: Path) -> Header:
    with open_raster(path) as file:
        header, date = _header_of(file, path), declared.declared_date(file, path)
        is_palette = header.bands > file.count
        bands = (
            _PICTURE_BANDS[3] if is_palette else declared.declared_bands(file, path, header.bands)
        )
        turn = file.tags().get("EXIF_Orientation", "") if file.driver == "JPEG" else ""
        if file.driver == "GTiff" and not header.transform:
            turn = _tiff_orientation(path)
    if not header.transform and (world := _world_file(path)):
        raise ChangewiseError(
            f"The world file {world} does not place {path.name}. Save it as six lines of one "
            "number each, in ASCII, or remove it."
        )
    orientation = int(turn) if turn.isdecimal() else 1
    return replace(header, exif_orientation=orientation or 1, declared=bands, date=date)


def _tiff_orientation(path: Path) -> str:
    """GDAL does not report it."""
    with (
        suppress(SyntaxError, struct.error),
        warnings.catch_warnings(action="ignore"),
        path.open("rb") as file,
    ):
        (exif := Image.Exif()).load_from_fp(file)
        return str(exif.get(ExifTags.Base.Orientation))
    return ""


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
        header, indexed = _header_of(file, path), file.colorinterp[0] == ColorInterp.palette
        if onto is not None and not onto.same_grid(header):
            if not (header.transform and onto.transform) and not _same_shape(header, onto):
                raise ChangewiseError(
                    f"{path} is {header}, and nothing says where it lies on {onto}. Resample it."
                )
            source = stack.enter_context(warped(file, header, onto, categorical or indexed, fill))
        window = window or (onto or header).window
        at, valid = span(window), None
        alpha = source.read(file.count, window=at) if header.transparent else None
        if source.count > file.count:  # The resampled view's own band for where it has data.
            valid = source.read(source.count, window=at) > 0
        elif source is not file:
            valid = footprint(file, source, window) if categorical else None
        elif header.masked:
            chosen = list(bands) if bands and header.bands == file.count > 1 else None
            valid = file.read_masks(chosen, window=at).all(axis=0)
        if indexed or header.bands == 1:
            table = file.colormap(1).values() if indexed else ()
            palette = _full_palette([x for rgba in table for x in rgba[:3]]) if indexed else None
            values = source.read(1, window=at)[..., None]
            return _select(Raster(values, alpha, palette, header.nodata, valid), bands)
        values = source.read(list(bands or range(1, header.bands + 1)), window=at)
        return Raster(values.transpose(1, 2, 0), alpha, None, header.nodata, valid)


def _same_shape(one: Header, other: Header) -> bool:
    """Whether two grids differ in little but their pixels' size, as a product's bands do."""
    scale = max(one.width / other.width, other.width / one.width)
    slack = max(one.height, one.width, other.height, other.width)
    return scale > 1.4 and abs(one.height * other.width - one.width * other.height) <= slack
