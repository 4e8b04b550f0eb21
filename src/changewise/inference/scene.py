"""Two dates on one grid, read as the model's training images were."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import rasterio
from rasterio.transform import array_bounds
from rasterio.warp import transform_bounds

from changewise.data_modules.files.coverage import moved
from changewise.data_modules.files.declared import placement
from changewise.data_modules.files.ground import resolution, sampled_areas, unread_georeference
from changewise.data_modules.files.images import Decoder, for_display
from changewise.data_modules.files.rasters import Header, read_header, read_raster
from changewise.data_modules.sampling.windows import partition, spread
from changewise.errors import ChangewiseError
from changewise.inference.reading import Reading, choose_decoders, range_flag
from changewise.models.folder import StoredModel
from changewise.records import Pair, Window

#: Before and after, each float32 (H, W, C), and NaN in both wherever either has no data.
Dates = tuple[np.ndarray, np.ndarray]

#: Pixel sizes, and the brightness of both dates, may be this many times off the training data's.
_FAR_RESOLUTION, _FAR_BRIGHTNESS = 2.0, 5.0
#: A flood or snow moves one date far. Past these ratios, its numbers are in other units.
_DARKEST, _BRIGHTEST = 0.01, 10.0
#: A prime count, so that the windows do not line up in one column.
_SAMPLES, _SAMPLE_SIDE = 17, 256
_PREVIEW_SIDE = 1024


@dataclass(frozen=True)
class Scene:
    """`source` is the first date's grid, of which the pair's window, if any, is the scene."""

    pair: Pair
    source: Header
    decoders: tuple[Decoder, Decoder]

    @classmethod
    def open(cls, pair: Pair, stored: StoredModel, reading: Reading, notes: list[str]) -> Self:
        """Check the files, and add to `notes` whatever the user should know about them."""
        headers = _read_headers(pair)
        source = _common_grid(pair, *headers, notes)
        notes += _off_the_map(pair, source, headers)
        notes += _unlike_resolution(pair, source, stored, reading.keep_resolution)
        scene = cls(pair, source, choose_decoders(pair, headers, stored, reading, notes))
        if len(reading.value_range or ()) != 4:  # A range for each date settles it.
            _check_brightness(scene, headers, stored)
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

    def preview(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Both dates in 8-bit RGB at every few pixels, and how many that is."""
        height, width = self.grid.height, self.grid.width
        step, rows = -(-max(height, width) // _PREVIEW_SIDE), _PREVIEW_SIDE
        strips = (Window(top, 0, min(rows, height - top), width) for top in range(0, height, rows))
        parts = [next(self.read_row([strip], step)) for strip in strips]
        before, after = (for_display(np.concatenate(date)) for date in zip(*parts, strict=True))
        return before, after, step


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
    both = f"{pair.before} is {first}, but {pair.after} is {second}."
    if not (resolution(first) and resolution(second)):
        raise ChangewiseError(
            f"{both} Cut or resample them to one grid, or give both as GeoTIFFs with a CRS."
        )
    if not _overlap(first, second):
        raise ChangewiseError(f"The two dates do not overlap: {both} Give images of one place.")
    notes.append(
        f"The second date ({second}) was resampled onto the first date's grid ({first}). "
        "Ground that it does not reach is nodata."
    )
    return first


def _overlap(first: Header, second: Header) -> bool:
    """Whether the bounding boxes meet, in degrees."""
    boxes = []
    for grid in (first, second):
        x0, y0, x1, y1 = array_bounds(grid.height, grid.width, grid.transform)
        with rasterio.Env():
            boxes.append(transform_bounds(grid.crs, "EPSG:4326", x0, min(y0, y1), x1, max(y0, y1)))
    (west, south, east, north), (left, bottom, right, top) = boxes
    # Longitudes are compared round the circle, for scenes on the date line.
    spans = (east - west) % 360 or 360, (right - left) % 360 or 360
    beside = (left - west) % 360 >= spans[0] and (west - left) % 360 >= spans[1]
    return south < top and bottom < north and not beside


def _off_the_map(pair: Pair, grid: Header, headers: Sequence[Header]) -> Iterator[str]:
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


def _unlike_resolution(pair: Pair, grid: Header, stored: StoredModel, keep: bool) -> Iterator[str]:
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


def _check_brightness(scene: Scene, headers: Sequence[Header], stored: StoredModel) -> None:
    """Refuse a value range that puts the images where no training image was."""
    usual = np.hypot(stored.blueprint.normalisation.mean, stored.blueprint.normalisation.std).mean()
    ratios = [brightness / usual for brightness in _brightness(scene)]
    ranges = [decoder.value_range for decoder in scene.decoders]
    paths = scene.pair.before, scene.pair.after
    for path, header, ratio, (dark, bright) in zip(paths, headers, ratios, ranges, strict=False):
        both_are_off = 0 < max(ratios) < 1 / _FAR_BRIGHTNESS or min(ratios) > _FAR_BRIGHTNESS
        if both_are_off or (header.dtype != "uint8" and not _DARKEST < ratio < _BRIGHTEST):
            raise ChangewiseError(
                f"On the value range {dark:g} to {bright:g}, {path} is {ratio:.3g} times as "
                "bright as the training images. Give the values that are black and white with "
                "--value-range, and any fill with --nodata. If the ground does look so, confirm "
                f"each date's range with {range_flag(*ranges)}."
            )


def _brightness(scene: Scene) -> list[float]:
    """Each date's root mean square, over a few windows. Empty if those have no data."""
    windows = spread(partition(scene.grid.window, _SAMPLE_SIDE), _SAMPLES)
    values = np.concatenate([np.stack(scene.read(w)).reshape(2, -1) for w in windows], axis=1)
    values = values[:, ~np.isnan(values[0])].astype(np.float64)
    return np.sqrt((values**2).mean(axis=1)).tolist() if values.size else []
