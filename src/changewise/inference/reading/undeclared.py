"""Refusing a pair whose numbers show a fill or a scale that no file declares."""

from collections.abc import Iterable, Sequence

import numpy as np

from changewise.data_modules.files import levels
from changewise.data_modules.files.images import Decoder
from changewise.data_modules.files.rasters import Header, Raster
from changewise.data_modules.files.registration import Dates
from changewise.errors import ChangewiseError
from changewise.inference.reading import Reading
from changewise.inference.reading.values import range_flags
from changewise.models.folder import StoredModel
from changewise.records import Pair

#: Both dates may be this many times brighter or darker than the training images.
_FAR_BRIGHTNESS = 5.0
#: A flood or snow moves one date far. Past these ratios, its numbers are in other units.
_DARKEST, _BRIGHTEST = 0.01, 10.0


def check_fills(
    pair: Pair,
    grid: Header,
    decoders: Sequence[Decoder],
    rasters: Sequence[Raster],
    dates: Dates,
    notes: list[str] | None = None,
) -> None:
    """Look at one window. With `notes`, also for a margin that both dates have."""
    missing = np.isnan(dates[0][..., 0])
    for path, decoder, raster in zip((pair.before, pair.after), decoders, rasters, strict=True):
        values = raster.colours()
        fill = None if values.dtype == np.uint8 else levels.find_fill(values[~missing])
        # One window shows too little to judge a smaller outlier by.
        if fill is not None and (abs(fill) >= 9999 or fill == -999):
            raise ChangewiseError(
                f"{path} holds {fill:.10g}, far from all its other values, and does not declare it "
                f"as nodata. Give {_flag(fill)}, and declare any other fill in the file."
            )
        is_picture = values.dtype == np.uint8 and not grid.transform
        if is_picture or decoder.nodata is not None or raster.nodata is not None:
            continue
        if (fill := levels.find_margin(values, dates)) is not None:
            raise ChangewiseError(
                f"{path} has a blank margin of {fill:.10g}, which would look like change, and does "
                f"not declare it as nodata. Give {_flag(fill)} or, if the ground does look so, "
                "--nodata nan."
            )
        if (
            notes is not None
            and (fill := levels.find_margin(values, dates, shared=True)) is not None
        ):
            notes.append(
                f"Both dates have a blank margin of {fill:.10g}, which counts as ground. To leave "
                f"it out, give {_flag(fill)}."
            )


def check_levels(
    pair: Pair,
    headers: Sequence[Header],
    decoders: Sequence[Decoder],
    samples: Iterable[Dates],
    stored: StoredModel,
    reading: Reading,
) -> None:
    """Refuse a value range that puts the dates apart, or where no training image was."""
    decoded = levels.pooled(samples, [(0, 1), (0, 1)])
    if not len(decoded[0]):
        return
    ranges = [decoder.value_range for decoder in decoders]
    _check_brightness(pair, headers, ranges, decoded, stored)
    trained = stored.trained_on.get("data", {}).get("value_range")
    is_declared = all(header.declared[0].scale != 1 for header in headers)
    is_wide = all(header.dtype != "uint8" for header in headers)
    if is_declared or not is_wide or not (reading.value_range or trained):
        return
    ends, numbers = np.array(ranges[0]), levels.pooled([decoded], ranges)
    first, second = map(levels.dark_level, numbers)
    as_it_is = f"If the ground does look so, give {range_flags(*ranges)}."
    step = levels.find_step(first, second, ends[1])
    # A flood on dry land lowers the dark level too, but leaves most of the ground as it was.
    if step and (np.abs(numbers[1] - numbers[0]) < abs(step) / 4).all(axis=1).mean() <= 0.5:
        raised = pair.after if step > 0 else pair.before
        settled = (ends, ends + step) if step > 0 else (ends - step, ends)
        raise ChangewiseError(
            f"The numbers of {raised} start about {abs(step):g} above the other date's, as "
            "Sentinel-2's do since January 2022, and no file declares that. To remove the step, "
            f"give {range_flags(*settled)}. {as_it_is}"
        )
    if gain := levels.find_gain(*numbers):
        raise ChangewiseError(
            f"The numbers of {pair.after} are about {gain:.3g} times those of {pair.before}, and "
            "no file declares that. Give each date its own range, such as "
            f"{range_flags(ends, ends * float(f'{gain:.2g}'))}. {as_it_is}"
        )
    imagery = stored.blueprint.imagery
    usual = imagery.dark if imagery and not reading.value_range else None
    steps = {levels.find_step(usual, dark, ends[1]) for dark in (first, second)}
    if len(steps) == 1 and (step := steps.pop()):
        raise ChangewiseError(
            f"The numbers of {pair.before} and {pair.after} start about {step:+g} from the "
            "training images', as Sentinel-2's do across January 2022, and no file declares that. "
            f"To remove the step, give {range_flags(ends + step)}. {as_it_is}"
        )


def _check_brightness(
    pair: Pair,
    headers: Sequence[Header],
    ranges: Sequence[Sequence[float]],
    decoded: Sequence[np.ndarray],
    stored: StoredModel,
) -> None:
    usual = np.hypot(stored.blueprint.normalisation.mean, stored.blueprint.normalisation.std).mean()
    ratios = [np.sqrt(np.square(date, dtype=float).mean()) / usual for date in decoded]
    both_are_off = 0 < max(ratios) < 1 / _FAR_BRIGHTNESS or min(ratios) > _FAR_BRIGHTNESS
    paths = pair.before, pair.after
    for path, header, ratio, (dark, bright) in zip(paths, headers, ratios, ranges, strict=True):
        if both_are_off or (header.dtype != "uint8" and not _DARKEST < ratio < _BRIGHTEST):
            raise ChangewiseError(
                f"On the value range {dark:g} to {bright:g}, {path} is {ratio:.3g} times as "
                "bright as the training images. Give the values that are black and white with "
                "--value-range, and any fill with --nodata. If the ground does look so, confirm "
                f"each date's range with {range_flags(*ranges)}."
            )


def _flag(fill: float) -> str:
    return f"--nodata {fill:.10g} (nodata={fill:.10g} in Python)"
