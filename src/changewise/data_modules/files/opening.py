"""A raster is opened in such a way that it can neither reach a server nor run code.

By default, GDAL would follow any links inside a file. changewise therefore allows only the GDAL
drivers that read nothing but the file and its own header.

These formats are read:

- PNG, JPEG, BMP, WebP and PNM. A world file places them, and a `.prj` or `.aux.xml` gives the CRS.
- TIFF, GeoTIFF, JPEG 2000, ERDAS `.img` and NITF, with one page.
- ENVI and ESRI `.bil`. Give the data file, with its `.hdr` beside it.
- netCDF with one variable, and ASCII grids.
- VRT mosaics, stacks and warps of local files, up to 8 deep, with no URL, `/vsi` path or Python.
- GeoPackage rasters, GIF, GRIB, SAGA, Idrisi and Surfer, if you name them or list them in a
  manifest. Folders are not searched for these.

In a folder, a PNG, JPEG, BMP or TIFF is preferred to a file of the same name in another format.
Formats that can point elsewhere, such as WMS, STAC and HDF5, are not opened. Convert those that you
trust with `gdal_translate`.
"""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from changewise.data_modules.files.folders import ARCHIVE_SUFFIXES
from changewise.data_modules.files.vrt import is_vrt, read_vrt
from changewise.data_modules.limits import MAX_BANDS, MAX_PIXELS
from changewise.errors import ChangewiseError

#: Left alone, GDAL's block cache grows with the scene. rasterio sets it in bytes.
_GDAL_CACHE = 32 * 2**20
_SIGNATURE = re.compile(
    rb"(?P<GTiff>II[*+]\0|MM\0[*+])|(?P<PNG>\x89PNG)|(?P<JPEG>\xff\xd8\xff)|(?P<BMP>BM.{13}\0{3})",
    re.DOTALL,
)
#: Tried in turn on any other file. Raw formats come last, since any bytes will do for them.
_DRIVERS = (
    "JP2OpenJPEG", "HFA", "NITF", "WEBP", "GIF", "PNM", "JPEGXL", "ECW", "MrSID", "netCDF", "GRIB",
    "GPKG", "AAIGrid", "GSAG", "GSBG", "GS7BG", "PCRaster", "DTED", "SRTMHGT", "LAN", "RST", "SAGA",
    "RRASTER", "ENVI", "EHdr",
)  # fmt: skip
_MAX_NESTING = 8


def gdal_settings() -> rasterio.Env:
    return rasterio.Env(
        GDAL_CACHEMAX=_GDAL_CACHE,
        GDAL_DISABLE_READDIR_ON_OPEN=True,
        # A second guard, behind the checks here.
        GDAL_VRT_ENABLE_PYTHON="NO",
        CPL_VSIL_CURL_ALLOWED_FILENAME="none",
    )


def sniff(path: Path) -> tuple[str | None, bytes]:
    """The driver for a VRT or a common format, and the file's first bytes."""
    with path.open("rb") as file:
        start = file.read(1024)
    if not start:
        raise ValueError("an empty file")
    known = _SIGNATURE.match(start)
    return known.lastgroup if known else "VRT" if is_vrt(start) else None, start


@contextmanager
def open_raster(path: Path) -> Iterator[Any]:
    with ExitStack() as stack:
        stack.enter_context(gdal_settings())
        stack.enter_context(
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
        )
        if (driver := sniff(path)[0]) == "VRT":
            file = stack.enter_context(rasterio.open(_pinned(path, stack, {}), driver="VRT"))
        else:
            file = stack.enter_context(_open(path.absolute(), driver))
        if file.width * file.height > MAX_PIXELS or file.count > MAX_BANDS:
            raise ChangewiseError(
                f"{path} is {file.width:,} x {file.height:,} px with {file.count} bands. "
                f"The limits are {MAX_PIXELS:,} pixels and {MAX_BANDS} bands. Cut it up."
            )
        if (pages := len(file.subdatasets)) or not file.count:
            raise ChangewiseError(
                f"{path} has {pages} pages. Save them as the bands of one page, or as a file each."
            )
        if any("complex" in dtype for dtype in file.dtypes):
            raise ChangewiseError(f"{path} holds complex numbers. Save their amplitude instead.")
        yield file


def _open(path: Path, driver: str | None) -> Any:
    _check_sidecars(str(path))
    file = rasterio.open(path, driver=driver or _probe(path, path.stat().st_mtime_ns))
    if link := file.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        file.close()
        raise ChangewiseError(
            f"{path} points at {link[:200]} for its overviews, and such links are not followed. "
            "Remove OVERVIEW_FILE from its metadata or its .aux.xml."
        )
    return file


@lru_cache(maxsize=4096)
def _probe(path: Path, modified: int) -> str:
    # NITF would open the .r1 beside an .r0 with any driver.
    for driver in _DRIVERS if path.suffix.lower() != ".r0" else ():
        with suppress(RasterioError), rasterio.open(path, driver=driver):
            return driver
    advice = "If GDAL reads it and you trust it, convert it with gdal_translate."
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        advice = "Unpack it, and give its folder."
    elif path.suffix.lower() == ".hdr":
        advice = "Give the data file that this header describes."
    raise ChangewiseError(
        f"Cannot read the image {path}: it is damaged, lacks its .hdr, or is in a format that is "
        f"not read, such as one that can point at a server. {advice}"
    )


def _check_sidecars(name: str) -> None:
    """GDAL opens an image's overviews, mask and .aux with whichever driver takes them."""
    stem = os.path.splitext(name)[0]  # noqa: PTH122 (every read comes here, and pathlib is slow)
    beside = [(name, ".ovr"), (name, ".msk"), (name, ".aux"), (stem, ".aux")]
    for other in (base + x for base, suffix in beside for x in (suffix, suffix.upper())):
        if other.lower() == name.lower() or not os.path.isfile(other):  # noqa: PTH113
            continue
        with Path(other).open("rb") as file:
            start = file.read(16)
        if start[:4] in (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+"):
            _open(Path(other), "GTiff").close()
        elif start == b"EHFA_HEADER_TAG\0":
            _open(Path(other), "HFA").close()
        elif start and (other[-3:].lower() != "aux" or start[:4].upper() == b"EHFA"):
            raise ChangewiseError(
                f"{other} is no TIFF or ERDAS file, and could point elsewhere. Move it away."
            )


def _pinned(path: Path, stack: ExitStack, done: dict[Path, str], depth: int = 0) -> str:
    """The name of a copy of a VRT in memory, in which each link names its file's one driver."""
    if depth > _MAX_NESTING:
        raise ChangewiseError(
            f"The VRT {path} holds itself, or lies over {_MAX_NESTING} VRTs deep. Build it anew."
        )
    root, links = read_vrt(path)
    for element, file in links.items():
        if file not in done:
            driver = _driver_of(file, file.stat().st_mtime_ns)
            is_nested = driver == "VRT"
            done[file] = (
                _pinned(file, stack, done, depth + 1) if is_nested else f"vrt://{file}?if={driver}"
            )
        element.clear()
        element.text = done[file]
    xml = ElementTree.tostring(root, encoding="unicode").encode()
    return stack.enter_context(rasterio.MemoryFile(xml, ext=".vrt")).name


@lru_cache(maxsize=65_536)
def _driver_of(path: Path, modified: int) -> str:
    """A mosaic is opened for every window, and may have thousands of files."""
    if "?" in str(path):  # It would end the name in a link.
        raise ChangewiseError(f"A VRT cannot join {path}, which has a ? in it. Rename it.")
    if (driver := sniff(path)[0]) == "VRT":
        return driver
    with _open(path, driver) as file:
        return file.driver
