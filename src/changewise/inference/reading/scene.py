"""Two dates on one grid, read as the model's training images were."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from changewise.data_modules.files.coverage import moved
from changewise.data_modules.files.declared import placement
from changewise.data_modules.files.ground import resolution, sampled_areas, unread_georeference
from changewise.data_modules.files.images import Decoder
from changewise.data_modules.files.rasters import Header, read_header, read_raster
from changewise.errors import ChangewiseError
from changewise.inference.rasters import split_rows
from changewise.inference.reading import Reading
from changewise.inference.reading.bands import choose_bands
from changewise.inference.reading.values import check_brightness, choose_decoders
from changewise.models.folder import StoredModel
from changewise.records import Pair, Window

log = logging.getLogger(__name__)

#: Before and after, each float32 (H, W, C), and NaN in both wherever either has no data.
Dates = tuple[np.ndarray, np.ndarray]

#: Pixels may be this many times larger or smaller than in training.
_FAR_RESOLUTION = 2.0
_SAMPLED_STRIPS = 8


@dataclass(frozen=True)
class Scene:
    """`source` is the first date's grid, of which the pair's window, if any, is the scene."""

    pair: Pair
    source: Header
    decoders: Sequence[Decoder]
    #: What the user should know about the files.
    notes: Sequence[str]

    @classmethod
    def open(cls, pair: Pair, stored: StoredModel, reading: Reading) -> Self:
        headers, notes = _read_headers(pair), list[str]()
        source = _common_grid(pair, *headers, notes)
        notes += _check_placement(pair, source, headers)
        notes += _check_resolution(pair, source, stored, reading.keep_resolution)
        bands = choose_bands(pair, stored, reading.bands, notes)
        decoders = choose_decoders(pair, headers, bands, stored, reading)
        scene = cls(pair, source, decoders, list(dict.fromkeys(notes)))
        if not (brightness := scene._brightness()):
            raise ChangewiseError(
                f"{pair.before} ({headers[0]}) and {pair.after} ({headers[1]}) do not overlap "
                "anywhere that both have data. Check their nodata, and that they show one place."
            )
        if len(reading.value_range or ()) != 4:  # A range for each date settles it.
            check_brightness(pair, headers, decoders, brightness, stored)
        for note in scene.notes:
            log.warning(note)
        return scene

    @property
    def grid(self) -> Header:
        top, left, height, width = self.pair.window or self.source.window
        at = self.source.transform and moved(self.source.transform, top, left)
        return replace(self.source, height=height, width=width, transform=at)

    def read(self, window: Window) -> Dates:
        return next(self.read_row([window]))

    def read_row(self, windows: Sequence[Window], step: int = 1) -> Iterator[Dates]:
        """Read windows that lie side by side in one go, since many files are stored by rows."""
        first, last, origin = windows[0], windows[-1], self.pair.window or self.source.window
        width = last.left + last.width - first.left
        row = Window(origin.top + first.top, origin.left + first.left, first.height, width)
        onto = self.source if self.source.crs else None
        paths = self.pair.before, self.pair.after
        rasters = [
            (decoder, read_raster(path, row, decoder.bands, onto, fill=decoder.nodata))
            for path, decoder in zip(paths, self.decoders, strict=True)
        ]
        for window in windows:
            start = window.left - first.left
            part = slice(-window.top % step, None, step), slice(start, start + window.width, step)
            before, after = (decoder.decode(raster.cut(*part)) for decoder, raster in rasters)
            missing = np.isnan(before[..., 0]) | np.isnan(after[..., 0])
            before[missing] = after[missing] = np.nan
            yield before, after

    def _brightness(self) -> list[float]:
        """Each date's root mean square, over a few strips that have data. Empty if none has."""
        strips = split_rows(self.grid.window)
        random.Random(0).shuffle(strips)
        with_data = (dates for dates in map(self.read, strips) if not np.isnan(dates[0]).all())
        squares = [
            [np.nanmean(np.square(date, dtype=float)) for date in dates]
            for dates in islice(with_data, _SAMPLED_STRIPS)
        ]
        return np.sqrt(np.mean(squares, axis=0)).tolist() if squares else []


def _read_headers(pair: Pair) -> tuple[Header, Header]:
    for path in (pair.before, pair.after):
        if not path.exists():
            raise ChangewiseError(f"The image {path} does not exist. Check the path.")
    first, second = read_header(pair.before), read_header(pair.after)
    if first.exif_orientation != second.exif_orientation:
        raise ChangewiseError(
            f"EXIF turns {pair.before} and {pair.after} differently. Save both upright."
        )
    top, left, height, width = pair.window or first.window
    if top + height > first.height or left + width > first.width:
        raise ChangewiseError(f"{pair.before} is {first}, and has no {pair.window}. Correct it.")
    return first, second


def _common_grid(pair: Pair, first: Header, second: Header, notes: list[str]) -> Header:
    if first.same_grid(second):
        grid = second if first.transform is None else first
        if (first.transform is None) != (second.transform is None):
            notes.append("Only one date is georeferenced. The other is taken to lie on its grid.")
        return grid
    if not (resolution(first) and resolution(second)):
        raise ChangewiseError(
            f"{pair.before} is {first}, but {pair.after} is {second}. Cut or resample them to one "
            "grid, or give both as GeoTIFFs with a CRS."
        )
    notes.append(
        f"The second date ({second}) was resampled onto the first date's grid ({first}). "
        "Ground that it does not reach is nodata."
    )
    return first


def _check_placement(pair: Pair, grid: Header, headers: Sequence[Header]) -> Iterator[str]:
    paths = pair.before, pair.after
    unread = {
        path: kind
        for path, header in zip(paths, headers, strict=True)
        if header.transform is None and (kind := unread_georeference(path))
    }
    for path, kind in unread.items():
        are_placed = grid.transform or all(path in unread for path in paths)
        if are_placed and placement(pair.before) != placement(pair.after):
            raise ChangewiseError(
                f"{path} is placed by {kind}, and the other date is placed differently. Warp each "
                "to a GeoTIFF first, as gdalwarp IMAGE WARPED.tif does."
            )
        yield (
            f"An image is placed by {kind}. The dates are compared pixel for pixel. For areas and "
            "polygons, warp both to GeoTIFFs, as gdalwarp does."
        )
    if grid.transform and sampled_areas(grid) is None:
        yield (
            "The images' CRS does not place all of them on the Earth. Areas are in pixels, and "
            "there are no polygons."
        )


def _check_resolution(pair: Pair, grid: Header, stored: StoredModel, keep: bool) -> Iterator[str]:
    imagery = stored.blueprint.imagery
    trained, found = imagery and imagery.resolution, resolution(grid)
    if not (trained and found) or max(found / trained, trained / found) <= _FAR_RESOLUTION:
        return
    sizes = f"{found:.3g} m a pixel, and the model was trained on {trained:.3g} m"
    if not keep:
        size = f"{found / trained:.2%}"
        raise ChangewiseError(
            f"{pair.before} has {sizes}. Resample it, as gdal_translate -r average -outsize {size} "
            f"{size} does. If you have tested the model at this resolution, give --keep-resolution "
            "(keep_resolution=True in Python)."
        )
    yield f"The resolution was kept at {sizes}."
