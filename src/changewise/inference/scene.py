"""Two dates on one grid, read as the model's training images were."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import rasterio
from rasterio.transform import array_bounds
from rasterio.warp import transform_bounds

from changewise.data_modules.coverage import moved
from changewise.data_modules.ground import resolution, sampled_areas, unread_georeference
from changewise.data_modules.images import Decoder, for_display
from changewise.data_modules.rasters import Header, read_header, read_raster
from changewise.data_modules.windows import partition, spread
from changewise.errors import ChangewiseError
from changewise.inference.reading import Reading, choose_decoders
from changewise.models.folder import StoredModel
from changewise.records import Pair, Window

#: Before and after, each float32 (H, W, C), and NaN in both wherever either has no data.
Dates = tuple[np.ndarray, np.ndarray]

#: Pixel sizes and brightness this many times the training data's, or less, pass without a word.
_FAR_RESOLUTION, _FAR_BRIGHTNESS = 2.0, 3.0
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
        decoders = choose_decoders(pair, headers, stored, reading, notes)
        scene = cls(pair, source, decoders)
        notes += _off_the_map(scene, headers)
        notes += _unlike_training(scene, stored)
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


def _off_the_map(scene: Scene, headers: Sequence[Header]) -> Iterator[str]:
    for path, header in zip((scene.pair.before, scene.pair.after), headers, strict=True):
        if header.transform is None and (kind := unread_georeference(path)):
            yield (
                f"An image is georeferenced by {kind}. That is not used, so the dates are compared "
                "pixel for pixel. To use it, warp the image to a GeoTIFF, as gdalwarp does."
            )
    if scene.grid.transform and sampled_areas(scene.grid) is None:
        yield (
            "The images' CRS does not place all of them on the Earth. Areas are in pixels, and "
            "there are no polygons."
        )


def _unlike_training(scene: Scene, stored: StoredModel) -> Iterator[str]:
    plan = stored.blueprint
    trained, found = plan.imagery and plan.imagery.resolution, resolution(scene.grid)
    if trained and found and max(found / trained, trained / found) > _FAR_RESOLUTION:
        yield (
            f"The resolution is {found:.3g} m a pixel, and the model was trained on {trained:.3g} "
            "m. Resample the images to that, or expect poor results."
        )
    usual = np.hypot(plan.normalisation.mean, plan.normalisation.std).mean()
    dates = zip(("first", "second"), _brightness(scene), scene.decoders, strict=False)
    for date, brightness, decoder in dates:
        if not 1 / _FAR_BRIGHTNESS <= (ratio := brightness / usual) <= _FAR_BRIGHTNESS:
            dark, bright = decoder.value_range
            yield (
                f"On the value range {dark:g} to {bright:g}, the {date} date is {ratio:.2g} times "
                "as bright as the training images. Check --value-range and --nodata."
            )


def _brightness(scene: Scene) -> list[float]:
    """Each date's root mean square, over a few windows. Empty if those have no data."""
    windows = spread(partition(scene.grid.window, 256), 5)
    values = np.concatenate([np.stack(scene.read(w)).reshape(2, -1) for w in windows], axis=1)
    values = values[:, ~np.isnan(values[0])].astype(np.float64)
    return np.sqrt((values**2).mean(axis=1)).tolist() if values.size else []
