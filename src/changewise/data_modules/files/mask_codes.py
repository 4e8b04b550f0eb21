"""A mask file as one integer code a pixel, before anything is decided about what codes mean."""

import zlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ImageColor

from changewise.data_modules.config import Attribute, Code
from changewise.data_modules.files.folders import is_vector
from changewise.data_modules.files.polygon_labels import BACKGROUND, UNLABELLED, read_drawing
from changewise.data_modules.files.rasters import Header, Raster, read_header, read_raster
from changewise.data_modules.layouts.names import fold
from changewise.errors import ChangewiseError
from changewise.records import Pair, Window

#: A grey is its own value. Any other colour is this flag plus 0xRRGGBB.
COLOUR = 1 << 24
#: NaN, pixels under a mask band, or ground that a resampled mask does not reach.
BLANK = 1 << 25
#: A name that polygons have as their class is this flag plus a hash of it.
_NAMED = 1 << 30

#: What matplotlib paints 0 and 1 with.
_VIRIDIS = np.array([(68, 1, 84), (253, 231, 37)])


def parse_code(code: Code) -> int:
    if isinstance(code, int) or code.lstrip("-").isdigit():
        return int(code)
    try:
        colour = ImageColor.getrgb(code)[:3]
    except ValueError:
        raise ChangewiseError(
            f"data.labels holds {code!r}, which is neither a number nor a colour. "
            "Write a value such as 255, or a colour such as red or '#ff0000'."
        ) from None
    return int(_pack(np.array([[colour]], np.uint8))[0, 0])


def polygon_code(value: str) -> int:
    """A whole number means what it does in a mask. A name may be in any letter case."""
    if value.removeprefix("-").isdecimal() and len(value) < 8:
        return int(value)
    named = _NAMED | zlib.crc32(fold(value).encode(errors="replace")) % _NAMED
    return {BACKGROUND: 0, UNLABELLED: BLANK}.get(value, named)


def show_code(code: int) -> str:
    return f"'#{code - COLOUR:06x}'" if COLOUR <= code < BLANK else str(code)


def brightness(codes: np.ndarray) -> np.ndarray:
    """A grey's value, or a colour's strongest channel."""
    strongest = np.maximum(np.maximum(codes >> 16 & 255, codes >> 8 & 255), codes & 255)
    return np.where(codes >= COLOUR, strongest, codes)


def label_grid(pair: Pair, align: bool) -> Header | None:
    """The grid to put a pair's labels on, unless they are masks that lie on it already."""
    return read_header(pair.before) if align or any(map(is_vector, pair.label_files)) else None


def read_mask_header(path: Path, grid: Header | None = None, attribute: Attribute = None) -> Header:
    """Polygons take their images' `grid`, unless they declare a size."""
    if grid is None or not is_vector(path):
        return read_header(path)
    size = read_drawing(path, attribute).size
    return Header(*size, 1, "uint8") if size else replace(grid, nodata=None)


def read_codes(
    path: Path,
    window: Window | None,
    onto: Header | None,
    listed: Collection[int] = (),
    attribute: Attribute = None,
) -> np.ndarray:
    """Give (H, W) codes. `listed` are the codes that the config names, if it names any."""
    if onto is not None and is_vector(path):
        return read_drawing(path, attribute).draw(onto, window or onto.window, polygon_code)
    raster = read_raster(path, window, onto=onto, categorical=True)
    values = _values(raster, listed)
    if values.dtype.kind == "f":
        values = np.where(np.abs(values) < COLOUR, np.floor(values + 0.5), BLANK)
    codes = _pack(values)
    if raster.alpha is not None:
        # Change painted on a clear background has nothing where it is transparent.
        codes = np.where(raster.alpha > 0, codes, 0)
    return codes if raster.valid is None else np.where(raster.valid, codes, BLANK)


def _values(raster: Raster, listed: Collection[int]) -> np.ndarray:
    if raster.palette is not None and not listed:
        # Quantising orders a palette anew for each file, so here only the colours can be trusted.
        ends = np.abs(raster.palette[:, None] - _VIRIDIS).max(axis=-1) <= 2
        if ends.any() and ends.any(axis=1)[raster.values].all():
            return ends[:, 1].astype(np.uint8)[raster.values]
    return raster.values if _means_indices(raster, listed) else raster.colours()


def _means_indices(raster: Raster, listed: Collection[int]) -> bool:
    """Whether a palette is only a way to view class numbers."""
    if raster.palette is None:
        return False
    colours = _pack(raster.palette[None])[0]
    if listed:
        used = np.flatnonzero(np.bincount(raster.values.ravel()))
        return not set(colours[used].tolist()) <= set(listed)
    return bool(colours[0] >= COLOUR and 0 not in colours[:2])


def _pack(values: np.ndarray) -> np.ndarray:
    first = values[..., 0].astype(np.int32)
    if values.shape[-1] < 3:
        return first
    grey = (values[..., 0] == values[..., 1]) & (values[..., 1] == values[..., 2])
    if grey.all():
        return first
    red, green, blue = np.moveaxis(values[..., :3].clip(0, 255).astype(np.int32), -1, 0)
    return np.where(grey, first, COLOUR | red << 16 | green << 8 | blue)
