"""What a file declares beside its pixels: each band's name, scale and offset, and its place."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rasterio.errors import RasterioError

from changewise.data_modules.files.rasters import band_files, open_raster, read_header

COLOURS = ("red", "green", "blue")
#: What Sentinel-2 ships among its bands.
EXTRAS = ("aot", "tci", "wvp")

#: Written B2, B3 and B4, these are other colours from one Landsat to the next.
_SENTINEL_2 = {"B04": "red", "B03": "green", "B02": "blue"}
_WORDS = "|".join([*COLOURS, *EXTRAS, "nir", "[hv][hv]", r"b\d[\da]?"])
_NAME = re.compile(rf"(?:^|[\W_])({_WORDS})(?:_\d+m)?$", re.IGNORECASE)


class Band(NamedTuple):
    """`name` is empty unless it is a known one. A value means itself * `scale` + `offset`."""

    name: str
    scale: float = 1
    offset: float = 0


def declared_bands(path: Path) -> list[Band]:
    """One for each band that `read_header` counts."""
    if path.is_dir():
        return [
            declared_bands(file)[0]._replace(name=_name(file.stem)) for file in band_files(path)
        ]
    count = read_header(path).bands
    with suppress(RasterioError), open_raster(path) as file:  # Pillow reads some that GDAL cannot.
        if file.count >= count:  # A palette is one band of three colours.
            # Names come first, since GDAL tags any three bytes as red, green and blue.
            names = [_name(text or "") for text in file.descriptions]
            names = names if any(names) else [_name(tag.name) for tag in file.colorinterp]
            return list(map(Band, names[:count], (x or 1 for x in file.scales), file.offsets))
    return list(map(Band, COLOURS if count == 3 else [""]))


def placement(path: Path) -> object:
    """All that places an image, to compare with another's."""
    with open_raster(band_files(path)[0] if path.is_dir() else path) as file:
        points, crs = file.gcps
        ties = [(point.row, point.col, point.x, point.y) for point in points]
        return ties, crs or file.crs, file.tags(ns="RPC"), file.transform


def _name(text: str) -> str:
    found = _NAME.search(text.strip())
    return _SENTINEL_2.get(found[1], found[1].lower()) if found else ""
