"""Images and labels are decoded in the same way for a whole dataset.

Declared nodata, NaN, mask bands and fully transparent pixels, in either date, count in neither the
loss nor the scores. Sides need not be multiples of the encoder's patch.

`data.bands` counts the bands in the order that most files have. `data.value_range` scales the
values and clips nothing. By default it is learned from the dataset's train split, before any pairs
are held out of that. For whole numbers that declare a scale, a range between -10 and 10 means
reflectance. The bands, the range and each band's mean and deviation are stored with the model.

Without `data.align`, grids that differ by half a pixel or more are refused. TIFFs, and other files
above 4,096 x 4,096 pixels, are read by windows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from changewise.data_modules.files.declared import find_bands
from changewise.data_modules.files.mask_codes import label_grid
from changewise.data_modules.files.mask_encoding import MaskEncoding
from changewise.data_modules.files.rasters import Header, Raster, read_header, read_raster
from changewise.data_modules.files.registration import Dates, Shift, measure_shift, sample
from changewise.records import IGNORE, Pair, Window

#: A fill beyond this stands for the end of the float range, however it was rounded.
_HUGE = 1e30


@dataclass
class Pixels:
    """A pair in memory.

    The dates are float32 (H, W, C), on a scale where 0 is dark and 1 is bright, and NaN in both
    wherever either has no data. `mask` is uint8 (H, W): 0, 1 or `IGNORE`. With several classes,
    `classes` is uint8 (H, W, maps): one map for the kind of change, or one a date for land cover.
    A loader may ask for the dates as uint8, where 255 is bright.
    """

    before: np.ndarray
    after: np.ndarray
    mask: np.ndarray | None
    classes: np.ndarray | None = None

    @property
    def is_bytes(self) -> bool:
        return self.before.dtype == np.uint8

    def as_floats(self) -> "Pixels":
        if not self.is_bytes:
            return self
        before, after = (date / np.float32(255) for date in (self.before, self.after))
        return replace(self, before=before, after=after)


@dataclass(frozen=True)
class Decoder:
    """`band_count` is the number to give: grey images are repeated to fill it.

    `change_encoding` reads a binary mask that comes with each date's classes. Where files differ,
    `names` are the bands to find in each, and `units` are the scale and offset of each band's
    numbers in `value_range`, to which a file's own are converted. `coregister` removes any shift.
    Labels lie on the first date, unless they may have been drawn `on_either_date`.
    """

    band_count: int
    encoding: MaskEncoding
    bands: tuple[int, ...] | None = None
    value_range: tuple[float, float] = (0, 255)
    nodata: float | None = None
    align: bool = False
    change_encoding: MaskEncoding | None = None
    names: tuple[str, ...] | None = None
    units: tuple[tuple[float, float], ...] | None = None
    coregister: bool = False
    on_either_date: bool = False

    def read(
        self, pair: Pair, window: Window | None = None, as_bytes: bool = False, sure: bool = False
    ) -> Pixels:
        """Read the pair's own window, or another one of the same files.

        `as_bytes` leaves 8-bit images with no gaps as they are, at a quarter of the size.
        `sure` leaves out the labels that a shift puts in doubt, as a loss or a score must.
        """
        window = window or pair.window
        rasters = self.rasters(pair, window)
        mask, classes = self.read_labels(pair, window)
        if sure and mask is not None and self.on_either_date and (shift := self.shift(pair)):
            unclear = self._differ_when_moved(pair, window, shift)
            for labels in (mask, classes):
                if labels is not None:
                    labels[unclear] = IGNORE
        if as_bytes and all(map(self._is_bytes, rasters)):
            before, after = (self._with_all_bands(raster.colours()) for raster in rasters)
            return Pixels(before, after, mask, classes)
        before, after = shared_ground(*map(self.decode, rasters))
        if (missing := np.isnan(before[..., 0])).any():
            for labels in (mask, classes):
                if labels is not None:
                    labels[missing] = IGNORE
        return Pixels(before, after, mask, classes)

    def rasters(self, pair: Pair, window: Window | None) -> tuple[Raster, Raster]:
        """Both dates as stored, on the first one's ground."""
        shift = self.shift(pair) if self.coregister else Shift()
        grid = read_header(pair.before) if shift else self._grid(pair)
        return self.raster(pair.before, window, grid), self.raster(pair.after, window, grid, shift)

    def raster(
        self, path: Path, window: Window | None, grid: Header | None, shift: Shift | None = None
    ) -> Raster:
        if shift and grid:
            return _shifted(
                partial(self.raster, path, grid=grid), window or grid.window, grid, shift
            )
        if not (self.names or self.units):
            return read_raster(path, window, self.bands, grid, fill=self.nodata)
        header = read_header(path)
        bands = find_bands(self.names or (), header.names) or self.bands
        raster = read_raster(path, window, bands, grid, fill=self.nodata)
        if not self.units:
            return raster
        own = np.array([band[1:] for band in header.declared], float)
        scales, offsets = (own[np.subtract(bands, 1)] if bands and len(own) > 1 else own).T
        unit, zero = np.transpose(self.units)
        conversion = np.array([scales / unit, (offsets - zero) / unit], np.float32)
        return replace(raster, conversion=conversion[:, : raster.colours().shape[-1]])

    def shift(self, pair: Pair) -> Shift:
        """Of the pair's whole files, so that all its windows agree."""
        modified = pair.before.stat().st_mtime_ns, pair.after.stat().st_mtime_ns
        reading = self.band_count, self.bands, self.nodata, self.align, self.names
        return _measured_shift(pair.before, pair.after, reading, modified)

    def read_image(self, path: Path, window: Window | None, grid: Header | None) -> np.ndarray:
        return self.decode(self.raster(path, window, grid))

    def decode(self, raster: Raster) -> np.ndarray:
        dark, bright = self.value_range
        with np.errstate(over="ignore"):  # Fill values lie at the ends of the float range.
            values = raster.colours().astype(np.float32, order="C")
            if raster.conversion is not None:
                values *= raster.conversion[0]
                values += raster.conversion[1]
            values -= dark
            values /= bright - dark
        if (missing := self._missing(raster)) is not None:
            values[missing] = np.nan
        return self._with_all_bands(values)

    def read_labels(
        self, pair: Pair, window: Window | None = None
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The `mask` and `classes` of `Pixels`, without regard to the images' nodata."""
        if not pair.label_files:
            return None, None
        window, grid = window or pair.window, label_grid(pair, self.align)

        def decode(path: Path, encoding: MaskEncoding = self.encoding) -> np.ndarray:
            return encoding.read(path, window, grid)

        has_classes = len(self.encoding.names) > 2
        files, change = label_roles(pair, has_classes)
        maps = np.stack([decode(path) for path in files], axis=-1)
        highest = np.maximum(maps[..., 0], maps[..., -1])
        changed, unlabelled = highest > 0, highest == IGNORE
        if change:
            given = decode(change, self.change_encoding or self.encoding)
            changed, unlabelled = given > 0, unlabelled | (given == IGNORE)
        elif len(files) == 2 and (self.encoding.whole_cover or not has_classes):
            changed = maps[..., 0] != maps[..., 1]
        mask = np.where(unlabelled, IGNORE, changed).astype(np.uint8)
        if has_classes:
            maps[mask == 0] = 0
            maps[unlabelled & (highest != IGNORE)] = IGNORE
        return mask, maps if has_classes else None

    def _differ_when_moved(self, pair: Pair, window: Window | None, shift: Shift) -> np.ndarray:
        """(H, W): where a label depends on which date it was drawn on."""

        def read(at: Window) -> Raster:
            return Raster(np.dstack([x for x in self.read_labels(pair, at) if x is not None]))

        grid = read_header(pair.before)
        at = window or grid.window
        return (read(at).values != _shifted(read, at, grid, shift).values).any(axis=-1)

    def _with_all_bands(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self.band_count, axis=-1) if values.shape[-1] == 1 else values

    def _is_bytes(self, raster: Raster) -> bool:
        if raster.values.dtype != np.uint8 or self.units or tuple(self.value_range) != (0, 255):
            return False
        return (missing := self._missing(raster)) is None or not missing.any()

    def _grid(self, pair: Pair) -> Header | None:
        return read_header(pair.before) if self.align else None

    def _missing(self, raster: Raster) -> np.ndarray | None:
        values, found = raster.values, []
        if raster.alpha is not None:
            found.append(raster.alpha == 0)
        if raster.valid is not None:
            found.append(~raster.valid)
        if values.dtype.kind == "f":
            found.append(~(np.abs(values) <= np.finfo(np.float32).max).all(axis=-1))
        for fill in {fill for fill in (raster.nodata, self.nodata) if fill is not None}:
            # 0 and 255 are also real values, of a dark or a saturated band.
            equal = _equals(values, fill)
            found.append(equal.all(axis=-1) if fill in (0, 255) else equal.any(axis=-1))
        return np.logical_or.reduce(found) if found else None


def shared_ground(before: np.ndarray, after: np.ndarray) -> Dates:
    """Blank each decoded date, in place, wherever the other has no data."""
    if (missing := np.isnan(before[..., 0]) | np.isnan(after[..., 0])).any():
        before[missing] = after[missing] = np.nan
    return before, after


def _shifted(read: Callable[[Window], Raster], at: Window, grid: Header, shift: Shift) -> Raster:
    """The pixels that lie `shift` from a window. Those past the grid's edge are not valid."""
    axes = zip(at[:2], at[2:], shift, strict=True)
    wanted = [start + step + np.arange(length) for start, length, step in axes]
    rows, columns = wanted[0].clip(0, grid.height - 1), wanted[1].clip(0, grid.width - 1)
    top, left = int(rows[0]), int(columns[0])
    raster = read(Window(top, left, int(rows[-1]) - top + 1, int(columns[-1]) - left + 1))
    inside = np.outer(rows == wanted[0], columns == wanted[1])
    if inside.all():
        return raster
    raster = raster.cut((rows - top)[:, None], columns - left)
    return replace(raster, valid=inside if raster.valid is None else inside & raster.valid)


@lru_cache(maxsize=65_536)
def _measured_shift(before: Path, after: Path, reading: tuple[Any, ...], modified: object) -> Shift:
    count, bands, nodata, align, names = reading
    decoder = Decoder(count, MaskEncoding({}), bands, nodata=nodata, align=align, names=names)
    pair, grid = Pair("", "", before, after), read_header(before)

    def read(window: Window) -> Dates:
        return shared_ground(*map(decoder.decode, decoder.rasters(pair, window)))

    return measure_shift(sample(read, grid.window).values(), bool(grid.transform))


def label_roles(pair: Pair, has_classes: bool) -> tuple[tuple[Path, ...], Path | None]:
    """The files that the dataset's encoding reads, and any binary mask that goes with them."""
    if pair.mask and pair.cover and pair.mask not in pair.cover:
        return (pair.cover, pair.mask) if has_classes else ((pair.mask,), None)
    return pair.cover or pair.label_files, None


def _equals(values: np.ndarray, fill: float) -> np.ndarray:
    if values.dtype.kind != "f":
        return values == fill
    if abs(fill) > _HUGE:
        return values > _HUGE if fill > 0 else values < -_HUGE
    return np.abs(values - fill) <= 1e-5 * abs(fill)


def for_display(image: np.ndarray) -> np.ndarray:
    """An (H, W, C) image of `Pixels` as 8-bit RGB, black where it has no data."""
    bands = image[..., :3] if image.shape[-1] >= 3 else image[..., :1].repeat(3, axis=-1)
    return (255 * np.nan_to_num(bands).clip(0, 1)).round().astype(np.uint8)
