"""The images that a prediction writes: the mask, its classes and its probabilities."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.errors import NotGeoreferencedWarning

from changewise.data_modules.files.coverage import span
from changewise.data_modules.files.rasters import Header, gdal_settings
from changewise.inference.tiling import BLOCK, Strip
from changewise.records import IGNORE, Legend, Window

MASK = "mask.tif"
PLAIN_MASK = "mask.png"
CLASSES = "classes.tif"
PROBABILITY = "probability.tif"
#: In a PNG, change is white and nodata a transparent grey that any cut-off takes for unchanged.
_WHITE, _GREY = 255, 127


def draft(folder: Path, name: str) -> Path:
    """Where a file waits to be saved. Should the process be killed, its name misleads no one."""
    return folder / f"{name}.partial"


@contextmanager
def open_draft(path: Path, mode: str = "r", **profile: Any) -> Iterator[Any]:
    with gdal_settings():
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            file = rasterio.open(path, mode, **profile)
        with file:
            yield file


def create(path: Path, grid: Header, dtype: str = "uint8", count: int = 1, **more: Any) -> Any:
    """A tiled, compressed GeoTIFF on `grid`, to write strips to."""
    layout = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "compress": "deflate"}
    place = {"crs": grid.crs, "transform": grid.transform} if grid.transform else {}
    shape = {"height": grid.height, "width": grid.width, "count": count, "dtype": dtype}
    return open_draft(
        path, "w", driver="GTiff", bigtiff="if_safer", **layout, **place, **shape, **more
    )


def write_rows(file: Any, top: int, values: np.ndarray) -> None:
    """Write (h, W) or (bands, h, W)."""
    bands = values.reshape(-1, *values.shape[-2:]).astype(file.dtypes[0], copy=False)
    file.write(bands, window=span(Window(top, 0, *bands.shape[1:])))


@contextmanager
def raster_writer(
    folder: Path, grid: Header, legend: Legend | None, probabilities: bool
) -> Iterator[Callable[[Strip], Strip]]:
    """Yield the function that adds a strip to the drafts in `folder`, and passes it on."""
    on, fill = (1, IGNORE) if grid.transform else (_WHITE, _GREY)
    with ExitStack() as stack:

        def start(name: str, **profile: Any) -> Any:
            return stack.enter_context(create(draft(folder, name), grid, **profile))

        mask = start(MASK, nodata=fill)
        if chances := probabilities and start(
            PROBABILITY, dtype="float32", nodata=np.nan, predictor=3
        ):
            chances.set_band_description(1, "probability of change")
        if classes := legend and start(CLASSES, count=legend.maps, nodata=IGNORE):
            classes.descriptions = ("before", "after") if legend.per_date else ("change",)
            classes.update_tags(**{f"class_{i}": name for i, name in enumerate(legend.names)})

        def write(strip: Strip) -> Strip:
            valid = strip.valid
            write_rows(mask, strip.top, np.where(valid, strip.changed * np.uint8(on), fill))
            if chances:
                write_rows(chances, strip.top, strip.probability)
            if classes:
                write_rows(classes, strip.top, np.where(valid, strip.classes, IGNORE))
            return strip

        yield write
    if not grid.transform:  # GDAL writes a PNG only as a copy, which it makes row by row.
        with gdal_settings(), rasterio.Env(GDAL_PAM_ENABLED=False):
            rasterio.shutil.copy(draft(folder, MASK), draft(folder, PLAIN_MASK), driver="PNG")


def read_draft(path: Path, step: int = 1) -> np.ma.MaskedArray:
    """(bands, H, W) at every `step` pixels, masked where there is no data."""
    with open_draft(path) as file:
        parts = []
        for top in range(0, file.height, BLOCK):
            rows = file.read(window=span(Window(top, 0, min(BLOCK, file.height - top), file.width)))
            parts.append(rows[:, -top % step :: step, ::step].copy())
        values = np.concatenate(parts, axis=1)
        return np.ma.masked_array(values, np.isnan(values) | (values == file.nodata))
