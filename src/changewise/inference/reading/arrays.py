"""Images in memory. Each goes to a file, so that all images are read in one way."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import torch
from PIL import Image

from changewise.data_modules.files.rasters import Header
from changewise.data_modules.limits import MAX_BANDS
from changewise.errors import ChangewiseError
from changewise.inference.rasters import create, write_rows

#: A path, or an image in memory.
Picture = str | os.PathLike[str] | np.ndarray | Image.Image | torch.Tensor


def as_file(picture: Picture, name: str, path: Path) -> Path:
    """The picture's own file if it has one, or else `path` with the picture in it."""
    if isinstance(picture, str | os.PathLike):
        return Path(picture).expanduser().absolute()  # A result reads it again, at any time.
    if isinstance(picture, Image.Image) and picture.mode not in ("I", "F", "I;16", "I;16B"):
        mode = "RGBA" if picture.has_transparency_data else "RGB"
        as_is = picture.mode in ("1", "L", "LA")
        (picture if as_is else picture.convert(mode)).save(path, "PNG", compress_level=1)
        return path
    values = _bands_first(picture, name)
    bands, height, width = values.shape
    grid = Header(height, width, bands, values.dtype.name)
    with create(path, grid, grid.dtype, grid.bands, photometric="minisblack") as file:
        write_rows(file, 0, values.filled(0))
        if np.ma.is_masked(values):
            with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
                file.write_mask(~np.ma.getmaskarray(values).any(axis=0))
    return path


def _bands_first(picture: Any, name: str) -> np.ma.MaskedArray:
    if isinstance(picture, torch.Tensor):
        picture = picture.detach().cpu()
        picture = picture.float() if picture.is_floating_point() else picture
    values = np.ma.asarray(picture)
    if values.ndim not in (2, 3) or values.dtype.kind not in "uif" or not values.size:
        raise ChangewiseError(
            f"The {name} image is a {type(picture).__name__} of {values.dtype} with shape "
            f"{values.shape}. Give a path, a PIL image, or numbers of shape (H, W), (H, W, C) "
            "or (C, H, W)."
        )
    if values.ndim == 2 or values.shape[0] >= values.shape[2]:
        values = np.ma.atleast_3d(values).transpose(2, 0, 1)
    if len(values) > MAX_BANDS:
        raise ChangewiseError(f"The {name} image has over {MAX_BANDS} bands. Check its shape.")
    return np.ma.asarray(values, np.float32 if values.dtype == np.float16 else None)
