"""A mask file as one integer code a pixel, before anything is decided about what codes mean."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
from PIL import ImageColor
from rasterio import features

from changewise.data_modules.config import Code
from changewise.data_modules.files.rasters import Header, Raster, read_header, read_raster
from changewise.errors import ChangewiseError
from changewise.files import read_json
from changewise.records import Window

#: A grey is its own value. Any other colour is this flag plus 0xRRGGBB.
COLOUR = 1 << 24
#: NaN, pixels under a mask band, or ground that a resampled mask does not reach.
BLANK = 1 << 25

#: What matplotlib paints 0 and 1 with.
_VIRIDIS = np.array([(68, 1, 84), (253, 231, 37)])
_XBD_DAMAGE = {"no-damage": 1, "minor-damage": 2, "major-damage": 3, "destroyed": 4}
_XBD_UNCLASSIFIED, _XBD_SIDE = 5, 1024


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


def show_code(code: int) -> str:
    return f"'#{code - COLOUR:06x}'" if COLOUR <= code < BLANK else str(code)


def brightness(codes: np.ndarray) -> np.ndarray:
    """A grey's value, or a colour's strongest channel."""
    strongest = np.maximum(np.maximum(codes >> 16 & 255, codes >> 8 & 255), codes & 255)
    return np.where(codes >= COLOUR, strongest, codes)


def read_mask_header(path: Path) -> Header:
    if path.suffix.lower() == ".json":
        height, width = _draw_polygons(path).shape
        return Header(height, width, 1, "uint8")
    return read_header(path)


def read_codes(
    path: Path, window: Window | None, onto: Header | None, listed: Collection[int] = ()
) -> np.ndarray:
    """Give (H, W) codes. `listed` are the codes that the config names, if it names any."""
    if path.suffix.lower() == ".json":
        codes = _draw_polygons(path).astype(np.int32)
        top, left, height, width = window or (0, 0, *codes.shape)
        return codes[top : top + height, left : left + width]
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


def _draw_polygons(path: Path) -> np.ndarray:
    """xBD's label files: each building's outline in pixels, filled with its damage class."""
    label = read_json(path)
    try:
        size = [label.get("metadata", {}).get(side, _XBD_SIDE) for side in ("height", "width")]
        shapes = [
            (_polygon(f["wkt"]), _XBD_DAMAGE.get(f["properties"].get("subtype"), _XBD_UNCLASSIFIED))
            for f in label["features"]["xy"]
        ]
        if not 0 < max(size) <= 8 * _XBD_SIDE:
            raise ValueError(f"a size of {size}")
        return (
            features.rasterize(shapes, size, dtype="uint8") if shapes else np.zeros(size, "uint8")
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ChangewiseError(
            f"{path} is not an xBD label file ({error!r}). Give an image as this pair's mask."
        ) from error


def _polygon(wkt: str) -> dict[str, object]:
    rings = [ring.split(",") for ring in re.findall(r"\(([^()]+)\)", wkt)]
    points = [[tuple(map(float, point.split())) for point in ring] for ring in rings]
    return {"type": "Polygon", "coordinates": points}
