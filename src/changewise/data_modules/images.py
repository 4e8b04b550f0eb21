"""Decoding a pair's images and labels, the same way for a whole dataset."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from changewise.data_modules.mask_codes import read_codes
from changewise.data_modules.mask_encoding import MaskEncoding
from changewise.data_modules.rasters import Header, Raster, read_header, read_raster
from changewise.records import IGNORE, Pair, Window


@dataclass
class Pixels:
    """A pair in memory.

    The dates are float32 (H, W, C), on a scale where 0 is dark and 1 is bright, and NaN in both
    wherever either has no data. `mask` is uint8 (H, W): 0, 1 or `IGNORE`. With several classes,
    `classes` is uint8 (H, W, maps): one map for the kind of change, or one a date for land cover.
    """

    before: np.ndarray
    after: np.ndarray
    mask: np.ndarray | None
    classes: np.ndarray | None = None


@dataclass(frozen=True)
class Decoder:
    """`band_count` is the number to give: grey images are repeated to fill it."""

    band_count: int
    encoding: MaskEncoding
    bands: tuple[int, ...] | None = None
    value_range: tuple[float, float] = (0, 255)
    nodata: float | None = None
    align: bool = False

    def read(self, pair: Pair, window: Window | None = None) -> Pixels:
        """Read the pair's own window, or another one of the same files."""
        window, grid = window or pair.window, self._grid(pair)
        before, after = (self.read_image(path, window, grid) for path in (pair.before, pair.after))
        mask, classes = self.read_labels(pair, window)
        if (missing := np.isnan(before[..., 0]) | np.isnan(after[..., 0])).any():
            before[missing] = after[missing] = np.nan
            for labels in (mask, classes):
                if labels is not None:
                    labels[missing] = IGNORE
        return Pixels(before, after, mask, classes)

    def read_image(self, path: Path, window: Window | None, grid: Header | None) -> np.ndarray:
        raster = read_raster(path, window, self.bands, grid)
        dark, bright = self.value_range
        values = raster.colours().astype(np.float32, order="C")
        values -= dark
        values /= bright - dark
        if (missing := self._missing(raster)) is not None:
            values[missing] = np.nan
        return values.repeat(self.band_count, axis=-1) if values.shape[-1] == 1 else values

    def read_labels(
        self, pair: Pair, window: Window | None = None
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The `mask` and `classes` of `Pixels`, without regard to the images' nodata."""
        files, encoding = pair.cover or pair.label_files, self.encoding
        if not files:
            return None, None
        window, grid = window or pair.window, self._grid(pair)
        maps = [encoding.decode(read_codes(f, window, grid, encoding.listed), f) for f in files]
        if len(maps) == 2 and encoding.whole_cover:
            same = (maps[0] == maps[1]) & (maps[0] != IGNORE)
            maps = [np.where(same, 0, cover).astype(np.uint8) for cover in maps]
        highest = np.maximum.reduce(maps)
        mask = np.where(highest == IGNORE, IGNORE, highest > 0).astype(np.uint8)
        return mask, np.stack(maps, axis=-1) if len(encoding.names) > 2 else None

    def _grid(self, pair: Pair) -> Header | None:
        return read_header(pair.before) if self.align else None

    def _missing(self, raster: Raster) -> np.ndarray | None:
        values, found = raster.values, []
        if raster.alpha is not None:
            found.append(raster.alpha == 0)
        if values.dtype.kind == "f":
            found.append(~np.isfinite(values).all(axis=-1))
        for fill in {raster.nodata, self.nodata} - {None}:
            # 0 and 255 are also real values, of a dark or a saturated band.
            equal = values == fill
            found.append(equal.all(axis=-1) if fill in (0, 255) else equal.any(axis=-1))
        return np.logical_or.reduce(found) if found else None


def for_display(image: np.ndarray) -> np.ndarray:
    """An (H, W, C) image of `Pixels` as 8-bit RGB, black where it has no data."""
    bands = image[..., :3] if image.shape[-1] >= 3 else image[..., :1].repeat(3, axis=-1)
    return (255 * np.nan_to_num(bands).clip(0, 1)).round().astype(np.uint8)
