"""Which pixels of a file that rasterio has open hold data: by alpha, mask band or footprint."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.warp import reproject

from changewise.data_modules.files.opening import open_raster
from changewise.data_modules.sampling.windows import partition, spread
from changewise.records import Window

#: A prime count, so that the windows do not line up in one column.
_SAMPLES, _SAMPLE_SIDE = 13, 128


def has_alpha(file: Any, path: Path) -> bool:
    """GDAL labels the fourth band of any 8-bit TIFF as alpha, even when it is near infrared."""
    if file.count == 1 or file.colorinterp[-1] != ColorInterp.alpha:
        return False
    return file.driver not in ("GTiff", "VRT") or _mostly_opaque(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=4096)
def _mostly_opaque(path: Path, modified: int) -> bool:
    """Whether the last band is mostly full where it is not 0. Every crop of a scene asks."""
    with open_raster(path) as file:
        windows = spread(partition(Window(0, 0, file.height, file.width), _SAMPLE_SIDE), _SAMPLES)
        sample = np.concatenate([file.read(file.count, window=span(at)).ravel() for at in windows])
    return bool(2 * np.isin(sample, (255, 65535)).sum() >= np.count_nonzero(sample))


def has_mask_band(file: Any) -> bool:
    """Also where nodata is a colour, or another value in each band."""
    flags = file.mask_flag_enums[0]
    is_shared = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
    return is_shared or len(set(map(str, file.nodatavals))) > 1


def footprint(file: Any, view: Any, window: Window) -> np.ndarray:
    """Which pixels in a window of a resampled `view` the file reaches."""
    reached, side = np.zeros((window.height, window.width), np.uint8), 16
    reproject(
        np.ones((side, side), np.uint8),
        reached,
        src_transform=moved(view.src_transform, 0, 0, file.height / side, file.width / side),
        src_crs=view.src_crs,
        dst_transform=moved(view.transform, window.top, window.left),
        dst_crs=view.crs,
    )
    return reached > 0


def moved(transform: Any, top: int, left: int, height: float = 1, width: float = 1) -> Any:
    """The transform of a grid that starts at another pixel, with pixels of another size."""
    matrix = np.reshape(tuple(transform), (3, 3)) @ [(width, 0, left), (0, height, top), (0, 0, 1)]
    return rasterio.Affine(*matrix[:2].ravel())


def span(window: Window) -> tuple[tuple[int, int], tuple[int, int]]:
    top, left, height, width = window
    return (top, top + height), (left, left + width)
