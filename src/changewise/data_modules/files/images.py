"""Decoding a pair's images and labels, the same way for a whole dataset."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from changewise.data_modules.files.mask_codes import label_grid
from changewise.data_modules.files.mask_encoding import MaskEncoding
from changewise.data_modules.files.rasters import Header, Raster, read_header, read_raster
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

    `change_encoding` reads a binary mask that comes with each date's classes.
    """

    band_count: int
    encoding: MaskEncoding
    bands: tuple[int, ...] | None = None
    value_range: tuple[float, float] = (0, 255)
    nodata: float | None = None
    align: bool = False
    change_encoding: MaskEncoding | None = None

    def read(self, pair: Pair, window: Window | None = None, as_bytes: bool = False) -> Pixels:
        """Read the pair's own window, or another one of the same files.

        `as_bytes` leaves 8-bit images with no gaps as they are, at a quarter of the size.
        """
        window, grid = window or pair.window, self._grid(pair)
        rasters = [self._raster(path, window, grid) for path in (pair.before, pair.after)]
        mask, classes = self.read_labels(pair, window)
        if as_bytes and all(map(self._is_bytes, rasters)):
            before, after = (self._with_all_bands(raster.colours()) for raster in rasters)
            return Pixels(before, after, mask, classes)
        before, after = map(self.decode, rasters)
        if (missing := np.isnan(before[..., 0]) | np.isnan(after[..., 0])).any():
            before[missing] = after[missing] = np.nan
            for labels in (mask, classes):
                if labels is not None:
                    labels[missing] = IGNORE
        return Pixels(before, after, mask, classes)

    def read_image(self, path: Path, window: Window | None, grid: Header | None) -> np.ndarray:
        return self.decode(self._raster(path, window, grid))

    def decode(self, raster: Raster) -> np.ndarray:
        dark, bright = self.value_range
        with np.errstate(over="ignore"):  # Fill values lie at the ends of the float range.
            values = raster.colours().astype(np.float32, order="C")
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

    def _raster(self, path: Path, window: Window | None, grid: Header | None) -> Raster:
        return read_raster(path, window, self.bands, grid, fill=self.nodata)

    def _with_all_bands(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self.band_count, axis=-1) if values.shape[-1] == 1 else values

    def _is_bytes(self, raster: Raster) -> bool:
        if raster.values.dtype != np.uint8 or tuple(self.value_range) != (0, 255):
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
