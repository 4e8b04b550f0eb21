"""Decoding a pair's images and mask."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from changewise.errors import ChangewiseError
from changewise.records import Pair


@dataclass
class Pixels:
    """Two dates as float32 (H, W, C) on a 0 to 1 scale, and a uint8 (H, W) mask of 0 and 1."""

    before: np.ndarray
    after: np.ndarray
    mask: np.ndarray | None


def _decode(path: Path) -> np.ndarray:
    """Give (H, W, C), with palettes looked up and transparency dropped."""
    try:
        with Image.open(path) as image:
            plain = {"1": "L", "LA": "L", "P": "RGB", "RGBA": "RGB", "CMYK": "RGB"}.get(image.mode)
            return np.atleast_3d(np.asarray(image.convert(plain) if plain else image))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ChangewiseError(
            f"Cannot read the image {path}: {error}. Replace the file, or remove its pair."
        ) from error


def read_image(path: Path) -> np.ndarray:
    values = _decode(path)
    if values.dtype.kind != "u":
        raise ChangewiseError(
            f"{path} holds {values.dtype} values. Save it with 8 or 16 unsigned bits a band."
        )
    return values.astype(np.float32) / np.iinfo(values.dtype).max


def read_mask(path: Path) -> np.ndarray:
    """Read a mask saved as 0/1, or as 0/255 with any soft edges cut at 128."""
    values = _decode(path).max(axis=-1)
    top = values.max()
    if 1 < top < 128:
        raise ChangewiseError(
            f"The mask {path} holds the values {np.unique(values)[:8].tolist()}. "
            "Save change as 1 or 255, and the rest as 0."
        )
    return (values >= (128 if top > 1 else 1)).astype(np.uint8)


def read_pixels(pair: Pair) -> Pixels:
    before, after = read_image(pair.before), read_image(pair.after)
    mask = read_mask(pair.mask) if pair.mask else None
    for path, other in ((pair.after, after), (pair.mask, mask)):
        if other is not None and other.shape != before.shape[: other.ndim]:
            raise ChangewiseError(
                f"{pair.before} is {describe_shape(before)}, but {path} is "
                f"{describe_shape(other)}. Put a pair's files on one grid, with the same bands."
            )
    return Pixels(before, after, mask)


def describe_shape(image: np.ndarray) -> str:
    bands = f" with {image.shape[2]} band(s)" if image.ndim == 3 else ""
    return f"{image.shape[1]} x {image.shape[0]} px{bands}"


def for_display(image: np.ndarray) -> np.ndarray:
    """An (H, W, C) image as 8-bit RGB."""
    bands = image[..., :3] if image.shape[-1] >= 3 else image[..., :1].repeat(3, axis=-1)
    return (255 * bands).round().astype(np.uint8)
