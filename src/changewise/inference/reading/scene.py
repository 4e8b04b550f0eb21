"""Two dates on one grid, read as the model's training images were."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import numpy as np

from changewise.data_modules.files.coverage import moved
from changewise.data_modules.files.images import Decoder, for_display, shared_ground
from changewise.data_modules.files.rasters import Header, Raster, read_header
from changewise.data_modules.files.registration import Dates as Dates
from changewise.data_modules.files.registration import Shift, measure_shift, sample
from changewise.errors import ChangewiseError
from changewise.inference.rasters import split_rows
from changewise.inference.reading import Reading
from changewise.inference.reading.bands import choose_bands
from changewise.inference.reading.grids import choose_grid
from changewise.inference.reading.undeclared import check_fills, check_levels
from changewise.inference.reading.values import choose_decoders
from changewise.models.folder import StoredModel
from changewise.records import Pair, Window

log = logging.getLogger(__name__)

_PREVIEW_ROWS = 1024


@dataclass(frozen=True)
class Scene:
    """`source` is the grid of both dates, of which the pair's window, if any, is the scene.

    Opening one reads a few windows, whatever its size. A fill that they miss is refused when read.
    """

    pair: Pair
    source: Header
    decoders: Sequence[Decoder]
    #: What the user should know about the files.
    notes: Sequence[str]
    shift: Shift = field(default_factory=Shift)
    #: In a series, the earlier date of an interval is moved too.
    first_shift: Shift = field(default_factory=Shift)

    @classmethod
    def open(cls, pair: Pair, stored: StoredModel, reading: Reading) -> Self:
        notes = list[str]()
        headers = _read_headers(pair, notes)
        source, window = choose_grid(pair, headers, stored, reading, notes)
        bands = choose_bands(pair, headers, stored, reading.bands, notes)
        decoders = choose_decoders(pair, headers, bands, stored, reading, notes)
        scene = cls(replace(pair, window=window), source, decoders, ())
        read: Callable[[Window], list[Raster]] = lru_cache(16)(scene._window)
        zoom = source.width / headers[0].width
        if not (samples := sample(lambda at: scene._decode(read(at)), scene.grid.window, zoom)):
            raise ChangewiseError(
                f"{pair.before} ({headers[0]}) and {pair.after} ({headers[1]}) do not overlap "
                "anywhere that both have data. Check their nodata, and that they show one place."
            )
        shift = measure_shift(samples.values(), bool(source.transform))
        if shift and reading.keep_shift:
            notes.append(f"The second date lies {shift} from the first. That was kept.")
        elif shift:
            scene = replace(scene, shift=shift)
            read = scene._window
            notes.append(
                f"The second date lies {shift} from the first, and was moved back. The strip "
                "that it then misses is nodata. --keep-shift leaves it as it is."
            )
        for at in samples:
            samples[at] = scene._decode(rasters := read(at))
            check_fills(pair, source, decoders, rasters, samples[at], notes)
        if len(reading.value_range or ()) != 4:  # A range for each date settles it.
            check_levels(pair, headers, decoders, samples.values(), stored, reading)
        for note in (notes := list(dict.fromkeys(notes))):
            log.warning(note)
        return replace(scene, notes=notes)

    @property
    def grid(self) -> Header:
        top, left, height, width = self.pair.window or self.source.window
        at = self.source.transform and moved(self.source.transform, top, left)
        return replace(self.source, height=height, width=width, transform=at)

    def read(self, window: Window) -> Dates:
        return next(self.read_row([window]))

    def read_row(self, windows: Sequence[Window]) -> Iterator[Dates]:
        """Read windows that lie side by side in one go, since many files are stored by rows."""
        for rasters in self._rasters(windows):
            dates = self._decode(rasters)
            check_fills(self.pair, self.source, self.decoders, rasters, dates)
            yield dates

    def preview(self, shown: Window, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Both dates in 8-bit RGB, at every `step` pixels."""
        strips = (self._window(rows, step) for rows in split_rows(shown, _PREVIEW_ROWS))
        parts = list(map(self._decode, strips))
        before, after = (for_display(np.concatenate(date)) for date in zip(*parts, strict=True))
        return before, after

    def _window(self, window: Window, step: int = 1) -> list[Raster]:
        return next(self._rasters([window], step))

    def _rasters(self, windows: Sequence[Window], step: int = 1) -> Iterator[list[Raster]]:
        first, last, origin = windows[0], windows[-1], self.pair.window or self.source.window
        width = last.left + last.width - first.left
        row = Window(origin.top + first.top, origin.left + first.left, first.height, width)
        before = self.decoders[0].raster(self.pair.before, row, self.source, self.first_shift)
        after = self.decoders[1].raster(self.pair.after, row, self.source, self.shift)
        for window in windows:
            start = window.left - first.left
            part = slice(-window.top % step, None, step), slice(start, start + window.width, step)
            yield [before.cut(*part), after.cut(*part)]

    def _decode(self, rasters: Sequence[Raster]) -> Dates:
        return shared_ground(*map(Decoder.decode, self.decoders, rasters))


def _read_headers(pair: Pair, notes: list[str]) -> tuple[Header, Header]:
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
    if first.date and second.date and first.date > second.date:
        notes.append(
            f"The first image is of {first.date}, and the second of {second.date}. What was built "
            "will look removed, so swap them unless that is meant."
        )
    return first, second
