"""The images that a prediction writes, a strip at a time: the mask, classes and probabilities."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.errors import NotGeoreferencedWarning

from changewise.data_modules.files.coverage import span
from changewise.data_modules.files.rasters import Header, gdal_settings
from changewise.records import IGNORE, Legend, Window
from changewise.scratch import Drafts

MASK, PLAIN_MASK, CLASSES, PROBABILITY = "mask.tif", "mask.png", "classes.tif", "probability.tif"
#: The rows of a strip, and the side of a block in the files that strips are written to.
BLOCK = 256
#: In a PNG, change is white and nodata a transparent grey that any cut-off takes for unchanged.
_WHITE, _GREY = 255, 127


@dataclass(frozen=True)
class Strip:
    """Finished rows of a mask, each array (h, W).

    `probability` is NaN where there is no data. `classes` is (maps, h, W), and 0 off the mask.
    """

    window: Window
    changed: np.ndarray
    probability: np.ndarray
    classes: np.ndarray

    @property
    def valid(self) -> np.ndarray:
        return ~np.isnan(self.probability)


def split_rows(window: Window, rows: int = BLOCK) -> list[Window]:
    bottom = window.top + window.height
    tops = range(window.top, bottom, rows)
    return [window._replace(top=top, height=min(rows, bottom - top)) for top in tops]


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
def strip_writer(
    drafts: Drafts, grid: Header, legend: Legend | None, probabilities: bool
) -> Iterator[Callable[[Strip], Strip]]:
    """Yield the function that adds a strip to the drafts, and passes it on."""
    on, fill = (1, IGNORE) if grid.transform else (_WHITE, _GREY)
    with ExitStack() as stack:

        def start(name: str, **profile: Any) -> Any:
            return stack.enter_context(create(drafts.path(name), grid, **profile))

        mask = start(MASK, nodata=fill)
        if probabilities:
            probability = start(PROBABILITY, dtype="float32", nodata=np.nan, predictor=3)
            probability.set_band_description(1, "probability of change")
        if legend:
            classes = start(CLASSES, count=legend.maps, nodata=IGNORE)
            classes.descriptions = ("before", "after") if legend.per_date else ("change",)
            classes.update_tags(**{f"class_{i}": name for i, name in enumerate(legend.names)})

        def write(strip: Strip) -> Strip:
            top, valid = strip.window.top, strip.valid
            write_rows(mask, top, np.where(valid, strip.changed * np.uint8(on), fill))
            if probabilities:
                write_rows(probability, top, strip.probability)
            if legend:
                write_rows(classes, top, np.where(valid, strip.classes, IGNORE))
            return strip

        yield write
    if not grid.transform:  # GDAL writes a PNG only as a copy, which it makes row by row.
        with gdal_settings(), rasterio.Env(GDAL_PAM_ENABLED=False):
            rasterio.shutil.copy(drafts.path(MASK), drafts.path(PLAIN_MASK), driver="PNG")


def read_draft(path: Path, window: Window, step: int = 1) -> np.ma.MaskedArray:
    """(bands, H, W) at every `step` pixels, masked where there is no data."""
    with open_draft(path) as file:
        parts = [
            file.read(window=span(rows))[:, -rows.top % step :: step, ::step].copy()
            for rows in split_rows(window)
        ]
        values = np.concatenate(parts, axis=1)
        return np.ma.masked_array(values, np.isnan(values) | (values == file.nodata))
