"""Which of a date's numbers are dark, bright and nodata: as declared, as trained or as asked."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from changewise.data_modules.checks.sampled import find_fill
from changewise.data_modules.files.declared import declared_bands
from changewise.data_modules.files.images import Decoder
from changewise.data_modules.files.mask_encoding import MaskEncoding
from changewise.data_modules.files.rasters import Header
from changewise.errors import ChangewiseError
from changewise.inference.rasters import split_rows
from changewise.inference.reading import Reading
from changewise.models.folder import StoredModel
from changewise.records import Pair, Window

_EIGHT_BITS = 0, 255
#: How far from a whole level float16 can round an 8-bit value.
_ROUNDING = 0.13
#: Both dates may be this many times brighter or darker than the training images.
_FAR_BRIGHTNESS = 5.0
#: A flood or snow moves one date far. Past these ratios, its numbers are in other units.
_DARKEST, _BRIGHTEST = 0.01, 10.0


@dataclass(frozen=True)
class _Date:
    """`decoder` gives the numbers as they are stored, and `window` holds all that will be read."""

    path: Path
    dtype: str
    window: Window
    decoder: Decoder

    def values(self) -> Iterator[np.ndarray]:
        """All that are not nodata, a few rows at a time."""
        for rows in split_rows(self.window):
            values = self.decoder.read_image(self.path, rows, None)
            yield values[~np.isnan(values)]

    def scaling(self) -> np.ndarray:
        """The declared scales, and offsets: (2, bands)."""
        declared = declared_bands(self.path)
        return np.array([declared[band - 1][1:] for band in self.decoder.bands or ()], float).T


def choose_decoders(
    pair: Pair,
    headers: Sequence[Header],
    bands: Sequence[tuple[int, ...]],
    stored: StoredModel,
    reading: Reading,
) -> list[Decoder]:
    """One for each date, as `headers` and `bands` are."""
    data, dates = stored.trained_on.get("data", {}), []
    nodata = data.get("nodata") if reading.nodata is None else reading.nodata
    for path, header, own in zip((pair.before, pair.after), headers, bands, strict=True):
        window = pair.window if pair.window and header.same_grid(headers[0]) else header.window
        raw = Decoder(len(own), MaskEncoding({}), own, (0, 1), nodata)
        dates.append(_Date(path, header.dtype, window, raw))
    ranges = _value_ranges(dates, reading, stored)
    for date in dates:
        _refuse_fill(date)
    return [
        replace(date.decoder, value_range=(dark, bright))
        for date, (dark, bright) in zip(dates, ranges, strict=True)
    ]


def check_brightness(
    pair: Pair,
    headers: Sequence[Header],
    decoders: Sequence[Decoder],
    brightness: Sequence[float],
    stored: StoredModel,
) -> None:
    """Refuse a value range that puts the images where no training image was."""
    usual = np.hypot(stored.blueprint.normalisation.mean, stored.blueprint.normalisation.std).mean()
    ratios, ranges = np.divide(brightness, usual), [decoder.value_range for decoder in decoders]
    both_are_off = 0 < max(ratios) < 1 / _FAR_BRIGHTNESS or min(ratios) > _FAR_BRIGHTNESS
    paths = pair.before, pair.after
    for path, header, ratio, (dark, bright) in zip(paths, headers, ratios, ranges, strict=True):
        if both_are_off or (header.dtype != "uint8" and not _DARKEST < ratio < _BRIGHTEST):
            raise ChangewiseError(
                f"On the value range {dark:g} to {bright:g}, {path} is {ratio:.3g} times as "
                "bright as the training images. Give the values that are black and white with "
                "--value-range, and any fill with --nodata. If the ground does look so, confirm "
                f"each date's range with {_flag(*ranges)}."
            )


def _flag(*ranges: Sequence[float]) -> str:
    """One range, or one for each date, as a user would give it."""
    flags = " ".join(f"--value-range {dark:.7g} {bright:.7g}" for dark, bright in ranges)
    numbers = ", ".join(f"{end:.7g}" for ends in ranges for end in ends)
    return f"{flags} (value_range=({numbers}) in Python)"


def _value_ranges(
    dates: list[_Date], reading: Reading, stored: StoredModel
) -> list[Sequence[float]]:
    given, trained = reading.value_range, stored.trained_on.get("data", {}).get("value_range")
    if given and len(given) == 4:
        return [given[:2], given[2:]]
    wide = [date for date in dates if date.dtype != "uint8"]
    if wide and not (given or trained):
        return [_picture_range(x, reading.arrays) if x in wide else _EIGHT_BITS for x in dates]
    ends, ranged = given or (trained if wide else _EIGHT_BITS), wide or dates
    scales, offsets = ranged[0].scaling()
    known = imagery.offsets if (imagery := stored.blueprint.imagery) else []
    if wide and not given and not np.isin(offsets, known or [0]).all():
        shifted = np.subtract(ends, offsets[0] / scales[0]).tolist()
        remedy = f"{_flag(shifted)} if they had none" if offsets[0] else "another --value-range"
        raise ChangewiseError(
            f"{wide[0].path} declares an offset of {offsets[0]:g}, and the training images did "
            f"not. Give {_flag(ends)} if their numbers were like these, or {remedy}."
        )
    return [_converted(ends, ranged[0], x) if x in ranged else _EIGHT_BITS for x in dates]


def _converted(ends: Sequence[float], first: _Date, date: _Date) -> Sequence[float]:
    """A range of the `first` date's numbers in those of `date`, by what each declares."""
    (scales, offsets), (own_scales, own_offsets) = first.scaling(), date.scaling()
    found = (np.outer(ends, scales) + offsets - own_offsets) / own_scales
    # A file that declares no scale may hold the other's numbers, or what those stand for.
    if ((scales == 1) != (own_scales == 1)).any() or not np.allclose(found, found[:, :1]):
        raise ChangewiseError(
            f"{first.path} and {date.path} declare scales or offsets that one value range cannot "
            f"serve. Give each date its own, such as {_flag((0, 3000), (1000, 4000))}, or "
            "save both on one scale, as gdal_translate -unscale -ot Float32 does."
        )
    return found[:, 0].tolist()


def _picture_range(date: _Date, arrays: Collection[Path]) -> Sequence[float]:
    """Only an array is taken for an 8-bit picture, if it holds nothing but a picture's levels."""

    def is_picture(levels: np.ndarray) -> bool:
        return bool((np.abs(levels - levels.round().clip(*_EIGHT_BITS)) < _ROUNDING).all())

    brights = (1, 255) if "float" in date.dtype else (255,)
    for bright in brights if date.path in arrays else ():
        if all(is_picture(values * np.float64(255 / bright)) for values in date.values()):
            return 0, bright
    raise ChangewiseError(
        f"{date.path} is {date.dtype}, and the model was trained on 8-bit images. Say which "
        f"values are black and white, such as {_flag((0, 3000))} for reflectance times "
        "10,000, 0 0.3 for reflectance, or 0 255 or 0 1 for a picture."
    )


def _refuse_fill(date: _Date) -> None:
    """Every row is looked at, since a fill often lies along one edge."""
    extremes = [0.0]
    for values in filter(len, date.values()) if date.dtype != "uint8" else ():
        low, high = values.min(), values.max()
        inner = values[values > low].min(initial=high), values[values < high].max(initial=low)
        extremes += low, high, *inner
    if (fill := find_fill(np.array(extremes))) is not None:
        raise ChangewiseError(
            f"{date.path} holds {fill:.10g}, far from all its other values, and does not declare "
            f"it as nodata. Give --nodata {fill:.10g} (nodata={fill:.10g} in Python), and declare "
            "any other fill in the file."
        )
