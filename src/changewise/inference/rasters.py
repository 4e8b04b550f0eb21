"""The images that a prediction writes, a strip at a time: the mask, classes and probabilities."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from rasterio.errors import NotGeoreferencedWarning

from changewise.data_modules.files.coverage import span
from changewise.data_modules.files.rasters import Header, gdal_settings
from changewise.records import IGNORE, Legend, Window
from changewise.reports.predictions import UNCHANGED, class_colours
from changewise.scratch import Drafts

MASK, PLAIN_MASK, CLASSES, PROBABILITY = "mask.tif", "mask.png", "classes.tif", "probability.tif"
#: A file of two bands can have no colour table, so each date's classes also get one of their own.
DATES_CLASSES = "classes_before.tif", "classes_after.tif"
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


def on_steps(window: Window, step: int) -> Window:
    """Grown up and left to multiples of `step`, from which a preview takes its pixels."""
    top, left, height, width = window
    return Window(top - top % step, left - left % step, height + top % step, width + left % step)


def overlap(one: Window, other: Window) -> Window:
    """It has no rows or no columns if the two do not meet."""
    top, left = max(one.top, other.top), max(one.left, other.left)
    bottom = min(one.top + one.height, other.top + other.height)
    right = min(one.left + one.width, other.left + other.width)
    return Window(top, left, max(0, bottom - top), max(0, right - left))


def bounding_box(read: Callable[[Window], np.ndarray], whole: Window) -> Window:
    """That of the pixels that `read` marks in the strips of `whole`. It may be empty."""
    rows, columns = list[bool](), np.zeros(whole.width, bool)
    for marked in map(read, split_rows(whole)):
        rows += list(np.any(marked, axis=1))
        columns |= marked.any(axis=0)
    if not any(rows):
        return whole._replace(height=0, width=0)
    (top, bottom), (left, right) = (np.flatnonzero(x)[[0, -1]].tolist() for x in (rows, columns))
    return Window(whole.top + top, whole.left + left, bottom + 1 - top, right + 1 - left)


def part_of(whole: Window, part: Window) -> tuple[Any, slice, slice]:
    """The index of `part` in an array (..., H, W) that starts where `whole` does."""
    top, left = part.top - whole.top, part.left - whole.left
    return ..., slice(top, top + part.height), slice(left, left + part.width)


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


def write_rows(file: Any, top: int, values: np.ndarray, left: int = 0) -> None:
    """Write (h, w) or (bands, h, w)."""
    bands = values.reshape(-1, *values.shape[-2:]).astype(file.dtypes[0], copy=False)
    file.write(bands, window=span(Window(top, left, *bands.shape[1:])))


def create_draft(path: Path, grid: Header, **profile: Any) -> Any:
    """It is quick to write, and has nodata wherever nothing is written."""
    return create(path, grid, zlevel=1, sparse_ok=True, **profile)


def write_colours(file: Any, colours: Sequence[tuple[int, int, int]]) -> None:
    """A colour table, with `colours` for the values from 1."""
    file.write_colormap(1, dict(enumerate([UNCHANGED, *colours])))


@contextmanager
def strip_writer(
    drafts: Drafts, grid: Header, legend: Legend | None, probabilities: bool
) -> Iterator[Callable[[Strip], Strip]]:
    """Yield the function that adds a strip to the drafts, and passes it on."""
    on, fill = (1, IGNORE) if grid.transform else (_WHITE, _GREY)
    with ExitStack() as stack:

        def start(name: str, **profile: Any) -> Any:
            return stack.enter_context(create_draft(drafts.path(name), grid, **profile))

        mask = start(MASK, nodata=fill)
        if grid.transform:
            write_colours(mask, class_colours(1))
            mask.set_band_description(1, "change")
        if probabilities:
            probability = start(PROBABILITY, dtype="float32", nodata=np.nan, predictor=3)
            probability.set_band_description(1, "probability of change")
        classes = []  # Each file, and the maps that it holds.
        if legend:
            titles = ["before", "after"] if legend.per_date else ["change"]
            alone = zip(DATES_CLASSES, ([0], [1]), strict=True) if legend.per_date else ()
            for name, maps in ((CLASSES, [*range(legend.maps)]), *alone):
                classes.append((file := start(name, count=len(maps), nodata=IGNORE), maps))
                file.descriptions = [titles[index] for index in maps]
                file.update_tags(**{f"class_{i}": text for i, text in enumerate(legend.names)})
                if len(maps) == 1:
                    write_colours(file, class_colours(len(legend.names) - 1))

        def write(strip: Strip) -> Strip:
            (top, left, *_), valid = strip.window, strip.valid
            write_rows(mask, top, np.where(valid, strip.changed * np.uint8(on), fill), left)
            if probabilities:
                write_rows(probability, top, strip.probability, left)
            for file, maps in classes:
                write_rows(file, top, np.where(valid, strip.classes[maps], IGNORE), left)
            return strip

        yield write


def erase(drafts: Drafts, extent: Window, seeds: np.ndarray) -> None:
    """In each strip, unmark the pixels that join one of `seeds`, which are rows and columns."""
    with ExitStack() as stack:
        paths = filter(Path.exists, map(drafts.path, (MASK, CLASSES, *DATES_CLASSES)))
        files = [stack.enter_context(open_draft(path, "r+")) for path in paths]
        for strip in split_rows(extent):
            own = seeds[(seeds[:, 0] - strip.top) // BLOCK == 0] - strip[:2]
            if not len(own):
                continue
            changed = files[0].read(1, window=span(strip)) == 1
            _, labels = cv2.connectedComponents(changed.view(np.uint8), connectivity=4)
            stays = ~np.isin(labels, labels[*own.T])
            for file in files:
                write_rows(file, strip.top, file.read(window=span(strip)) * stays, strip.left)


def finish_rasters(drafts: Drafts, grid: Header) -> None:
    """GDAL writes a PNG or a cloud-optimised GeoTIFF only as a copy, which it makes in parts."""
    if not grid.transform:
        with gdal_settings(), rasterio.Env(GDAL_PAM_ENABLED=False):
            rasterio.shutil.copy(drafts.path(MASK), drafts.path(PLAIN_MASK), driver="PNG")
    for name in (CLASSES, *DATES_CLASSES, PROBABILITY, *([MASK] if grid.transform else [])):
        if drafts.path(name).exists():
            optimise(drafts.path(name), is_continuous=name == PROBABILITY)


def optimise(path: Path, is_continuous: bool = False) -> None:
    """Make a draft a cloud-optimised GeoTIFF. Its overviews never blend one class with another."""
    kind = {"resampling": "average", "predictor": "yes", "level": 1} if is_continuous else {}
    options = {"resampling": "nearest", "compress": "deflate", "bigtiff": "if_safer", **kind}
    with gdal_settings(), rasterio.Env(GDAL_PAM_ENABLED=False):
        rasterio.shutil.copy(path, copy := path.with_name(f"cog.{path.name}"), "COG", **options)
    copy.replace(path)


def read_draft(path: Path, window: Window, step: int = 1) -> np.ma.MaskedArray:
    """(bands, H, W) at every `step` pixels, masked where there is no data."""
    with open_draft(path) as file:
        parts = [
            file.read(window=span(rows))[:, -rows.top % step :: step, ::step].copy()
            for rows in split_rows(window)
        ]
        values = np.concatenate(parts, axis=1)
        return np.ma.masked_array(values, np.isnan(values) | (values == file.nodata))
