"""A date's dark and bright values come from the file, from training or from the user.

One `--value-range` serves both dates. If they declare different scales, it is in the stored numbers
of the date with no offset, or else of the first date. For whole numbers that declare a scale,
`0 0.3` means reflectance. Give the flag twice to set each date's own range, which also accepts
levels that would otherwise be refused.

8-bit images have the range 0 to 255. For a model of 8-bit images, a Sentinel-2 folder gets the
range at which its TCI shows its bands. `--nodata nan` says that a blank margin is real ground.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from changewise.data_modules.files.declared import (
    COLOURS,
    Band,
    are_comparable,
    find_bands,
    is_in_units,
    scaling_in_words,
)
from changewise.data_modules.files.images import Decoder, shared_ground
from changewise.data_modules.files.levels import pooled
from changewise.data_modules.files.mask_encoding import MaskEncoding
from changewise.data_modules.files.products import true_colour
from changewise.data_modules.files.rasters import Header
from changewise.data_modules.files.registration import Dates, sample
from changewise.errors import ChangewiseError
from changewise.inference.rasters import split_rows
from changewise.inference.reading import Reading
from changewise.models.folder import StoredModel
from changewise.records import Pair, Window

_EIGHT_BITS = 0, 255
#: How far from a whole level float16 can round an 8-bit value.
_ROUNDING = 0.13
#: A product's picture is its bands' if a straight line gives it within this many levels.
_FIT = 2


@dataclass(frozen=True)
class _Date:
    """`decoder` gives the numbers as they are stored."""

    path: Path
    header: Header
    decoder: Decoder

    @property
    def bands(self) -> list[Band]:
        return [self.header.declared[number - 1] for number in self.decoder.bands or ()]

    def on(self, ends: Sequence[float], reference: Sequence[Band] | None = None) -> Decoder:
        """The decoder for a range in the numbers of `reference`, or else in the date's own."""
        units = tuple(band[1:] for band in reference or self.bands)
        is_own = units == tuple(band[1:] for band in self.bands)
        return replace(
            self.decoder, value_range=(ends[0], ends[1]), units=None if is_own else units
        )

    def is_in_units(self, ends: Sequence[float]) -> bool:
        return is_in_units(ends, self.bands[0], self.header.dtype)


def choose_decoders(
    pair: Pair,
    headers: Sequence[Header],
    bands: Sequence[tuple[int, ...]],
    stored: StoredModel,
    reading: Reading,
    notes: list[str],
) -> list[Decoder]:
    """One for each date, as `headers` and `bands` are."""
    data = stored.trained_on.get("data", {})
    nodata = data.get("nodata") if reading.nodata is None else reading.nodata
    dates = [
        _Date(path, header, Decoder(len(own), MaskEncoding({}), own, (0, 1), nodata))
        for path, header, own in zip((pair.before, pair.after), headers, bands, strict=True)
    ]
    given, trained = reading.value_range, data.get("value_range")
    unscaled = [Band("")] * len(bands[0])
    if given and len(given) == 4:
        both = zip(dates, (given[:2], given[2:]), strict=True)
        return [x.on(ends, unscaled if x.is_in_units(ends) else None) for x, ends in both]
    wide = [date for date in dates if date.header.dtype != "uint8"]
    if wide and not (given or trained):
        return [
            x.on(_picture_range(x, reading, notes) if x in wide else _EIGHT_BITS) for x in dates
        ]
    ends = given or (trained if wide else _EIGHT_BITS)
    ranged = [x for x in dates if x in wide or x.is_in_units(ends)] or dates
    in_units = [x.is_in_units(ends) for x in ranged]
    are_floats = ["float" in x.header.dtype for x in ranged]
    if given and any(in_units) and all(np.logical_or(in_units, are_floats)):
        reference = unscaled
    else:
        reference = _common_numbers(ranged)
        if wide:
            reference = _as_trained(ranged[0].path, reference, ends, bool(given), stored)
    return [x.on(ends, reference) if x in ranged else x.on(_EIGHT_BITS) for x in dates]


def range_flags(*ranges: Sequence[float] | np.ndarray) -> str:
    """One range, or one for each date, as a user would give it."""
    flags = " ".join(f"--value-range {dark:.7g} {bright:.7g}" for dark, bright in ranges)
    numbers = ", ".join(f"{end:.7g}" for ends in ranges for end in ends)
    return f"{flags} (value_range=({numbers}) in Python)"


def _common_numbers(dates: Sequence[_Date]) -> list[Band]:
    """The bands of the date that has no offset, or else of the first."""
    first, last = dates[0], dates[-1]
    if not are_comparable(first.bands, last.bands):
        raise ChangewiseError(
            f"{first.path} declares {scaling_in_words(first.bands[0])} and {last.path} "
            f"{scaling_in_words(last.bands[0])}, which one value range cannot serve. Give each "
            f"date its own, such as {range_flags((0, 3000), (1000, 4000))}, or save both on one "
            "scale, as gdal_translate -unscale -ot Float32 does."
        )
    return min(first.bands, last.bands, key=lambda bands: any(band.offset for band in bands))


def _as_trained(
    path: Path, own: list[Band], ends: Sequence[float], is_given: bool, stored: StoredModel
) -> list[Band]:
    """The bands whose numbers a range is in: training's for its own, and else the files'."""
    imagery, picked = stored.blueprint.imagery, stored.trained_on.get("data", {}).get("bands")
    known = list(zip(imagery.scales, imagery.offsets, strict=False)) if imagery else []
    known = [known[min(number, len(known)) - 1] for number in picked] if picked and known else known
    trained = [Band("", *scaling) for scaling in known] * (len(own) if len(known) == 1 else 1)
    _, scale, offset = own[0]
    as_stored, without_offset = (
        range_flags(ends, ends),
        range_flags(np.subtract(ends, offset / scale)),
    )
    if is_given:
        is_new = offset and offset not in [band.offset for band in trained]
        if is_new and scale < 1e-3 and ends[0] * scale + offset < -0.05:
            raise ChangewiseError(
                f"{path} declares {scaling_in_words(own[0])}, so its black is "
                f"{-offset / scale:.6g} and not {ends[0]:g}. Give {without_offset}, or a range of "
                f"reflectance such as 0 0.3. If you do mean the stored numbers, give {as_stored}."
            )
        return own
    if not trained:  # A model of the first release does not know, so only an offset is a sign.
        if not any(band.offset for band in own):
            return own
    elif [x[1:] for x in own] == [x[1:] for x in trained] or scale != 1 != trained[0].scale:
        return trained
    theirs = trained[0] if trained else Band("")
    other = np.subtract(ends, offset / scale - theirs.offset / theirs.scale)
    remedy = f"{range_flags(other)} if they differ by the offset" if other[0] != ends[0] else ""
    raise ChangewiseError(
        f"{path} declares {scaling_in_words(own[0])}, and the training images "
        f"{scaling_in_words(theirs)}. Give {as_stored} if their numbers are alike, or "
        f"{remedy or 'another --value-range'}."
    )


def _picture_range(date: _Date, reading: Reading, notes: list[str]) -> Sequence[float]:
    """The range that makes a picture of a date: its product's own, or that of an array's levels."""
    if (picture := true_colour(date.path)) and (ends := _fitted_range(date, picture)):
        notes.append(f"Black and white are {ends[0]:g} and {ends[1]:g}, as in {picture.name}.")
        return ends

    def is_picture(rows: Window, bright: int) -> bool:
        levels = date.decoder.read_image(date.path, rows, None) * np.float64(255 / bright)
        return not (np.abs(levels - levels.round().clip(*_EIGHT_BITS)) >= _ROUNDING).any()

    brights = (1, 255) if "float" in date.header.dtype else (255,)
    for bright in brights if date.path in reading.arrays else ():
        if all(is_picture(rows, bright) for rows in split_rows(date.header.window)):
            return 0, bright
    examples = (
        f"{range_flags((0, 0.3))}, since the file declares {scaling_in_words(date.bands[0])}"
        if date.is_in_units((0, 1))
        else f"{range_flags((0, 3000))} for reflectance times 10,000, 0 0.3 for reflectance, or "
        "0 255 or 0 1 for a picture"
    )
    raise ChangewiseError(
        f"{date.path} is {date.header.dtype}, and the model was trained on 8-bit images. Say which "
        f"values are black and white, such as {examples}."
    )


def _fitted_range(date: _Date, picture: Path) -> tuple[float, float] | None:
    """The numbers that a product's true-colour picture shows as 0 and as 255."""
    if date.decoder.bands != find_bands(COLOURS, date.header.names):
        return None
    shown = replace(date.decoder, bands=(1, 2, 3))

    def read(window: Window) -> Dates:
        return shared_ground(
            date.decoder.read_image(date.path, window, date.header),
            shown.read_image(picture, window, date.header),
        )

    if not (samples := sample(read, date.header.window)):
        return None
    numbers, levels = pooled(samples.values(), [(0, 1), (0, 1)])
    unclipped = (levels > 1) & (levels < 255)
    numbers, levels = numbers[unclipped].astype(float), levels[unclipped].astype(float)
    if len(np.unique(levels)) < 2:
        return None
    slope, dark = np.polyfit(levels, numbers, 1)
    if np.std(numbers - slope * levels) > _FIT * slope:
        return None
    digits = 4 - int(np.log10(255 * slope) + 1)
    return round(float(dark), digits) + 0.0, round(float(dark + 255 * slope), digits)
