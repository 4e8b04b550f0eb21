"""The pixels are searched for shifts, margins and scales that the files do not declare.

Before a run, this looks at up to nine windows of 32 pairs. `data check` searches every pair. It
finds a fill such as -9999, a blank margin in one date, and images in very different units. It also
finds the step of 1000 that Sentinel-2 has added since January 2022. Each error gives the fix, and
`data.check_values=false` accepts the data as it is.

Plain 8-bit pictures and published datasets are not searched, except that a fill is sought in any
dataset that is not 8-bit.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from changewise.console import track
from changewise.data_modules.checks.faults import Faults
from changewise.data_modules.files import levels
from changewise.data_modules.files.ground import FAR_RESOLUTION, resolution
from changewise.data_modules.files.images import Decoder, shared_ground
from changewise.data_modules.files.rasters import Header, Raster
from changewise.data_modules.files.registration import Dates, sample
from changewise.data_modules.sampling.windows import spread
from changewise.errors import ChangewiseError
from changewise.records import Pair, Window

#: The scan before a run looks at this many pairs.
SAMPLED_PAIRS = 32
#: An image whose numbers are this many times larger or smaller than most is in other units.
_FAR_LEVEL = 50
#: Each of two groups of images needs this many, before the gap between them means anything.
_GROUP = 4


class _Level(NamedTuple):
    pair: Pair
    path: Path
    dark: float | None
    bright: float


def check_shifts(
    pairs: Sequence[Pair], decoder: Decoder, asked: bool | None, thorough: bool, faults: Faults
) -> bool:
    """Whether shifts are removed: as `asked`, or else if any of the sampled pairs has one."""
    some, shifts = spread(pairs, SAMPLED_PAIRS), {}
    for pair in track(pairs if thorough else some, "Measuring shifts"):
        with suppress(ChangewiseError):  # A file that does not decode is a problem of another kind.
            if shift := decoder.shift(pair):
                shifts[pair] = shift
    is_removed = any(pair in shifts for pair in some) if asked is None else asked
    for pair, shift in shifts.items():
        faults.add("shift_removed" if is_removed else "shift_kept", pair, f"{pair.id} by {shift}")
        if is_removed and not asked and pair.label_files:
            faults.add("shifted_labels", pair, pair.id)
    return is_removed


def check_sizes(pairs: Sequence[Pair], headers: Mapping[str, Header], faults: Faults) -> None:
    """A model learns things at their size in pixels, and records only the usual one."""
    sizes = {pair: size for pair in pairs if (size := resolution(headers[pair.id]))}
    usual = median_low(sizes.values()) if sizes else 0
    for pair, size in sizes.items():
        if not 1 / FAR_RESOLUTION <= size / usual <= FAR_RESOLUTION:
            faults.add(
                "other_resolution", pair, f"{pair.id} has {size:.3g} m, and most {usual:.3g}"
            )


def check_values(
    pairs: Sequence[Pair], headers: Mapping[str, Header], decoder: Decoder, faults: Faults
) -> None:
    """8-bit images have one scale, and are searched only for margins."""
    found = _check_pairs(pairs, headers, decoder, faults)
    usual = np.median([level.bright for level in found]) if found else 0
    for pair, path, _, bright in found:
        if usual and bright and not 1 / _FAR_LEVEL < bright / usual < _FAR_LEVEL:
            far = f"{path} reaches about {bright:.3g}, and most reach {usual:.3g}"
            faults.add("undeclared_scale", pair, far)
    # The ground's own dark levels vary by degrees. Two processing baselines leave a gap.
    darks = sorted(level.dark for level in found if level.dark is not None)
    if len(darks) >= 2 * _GROUP and all(x.declared[0].scale == 1 for x in headers.values()):
        at = int(np.diff(darks).argmax()) + 1
        low, high = (float(np.median(group)) for group in (darks[:at], darks[at:]))
        step = levels.find_step(low, high, decoder.value_range[1])
        is_apart = darks[at] - darks[at - 1] > step / 2 and darks[at] > 0.9 * step
        if step and is_apart and _GROUP <= at <= len(darks) - _GROUP:
            for pair, path, dark, _ in found:
                if dark is not None and dark >= darks[at]:
                    raised = f"{path} starts at {dark:.4g}, about {step:g} above other images"
                    faults.add("undeclared_scale", pair, raised)


def typical_dark(
    pairs: Sequence[Pair], headers: Mapping[str, Header], decoder: Decoder
) -> float | None:
    """The dark level of most images, in the numbers of the decoder's value range."""
    some = [pair for pair in spread(pairs, SAMPLED_PAIRS) if headers[pair.id].dtype != "uint8"]
    found = _check_pairs(some, headers, decoder, Faults())
    darks = [level.dark for level in found if level.dark is not None]
    return float(f"{np.median(darks):.4g}") if darks else None


def _check_pairs(
    pairs: Sequence[Pair], headers: Mapping[str, Header], decoder: Decoder, faults: Faults
) -> list[_Level]:
    found = []
    for pair in track(pairs, "Checking values") if pairs else ():
        with suppress(ChangewiseError):
            found += _check_pair(pair, headers[pair.id], decoder, faults)
    return found


def _check_pair(pair: Pair, header: Header, decoder: Decoder, faults: Faults) -> list[_Level]:
    paths = pair.before, pair.after

    @cache
    def rasters(window: Window) -> tuple[Raster, Raster]:
        return decoder.rasters(pair, window)

    def read(window: Window) -> Dates:
        return shared_ground(*map(decoder.decode, rasters(window)))

    samples = sample(read, pair.window or header.window)
    for window, dates in samples.items():
        for path, raster in zip(paths, rasters(window), strict=True):
            if decoder.nodata is None and raster.nodata is None:
                fill = levels.find_margin(raster.colours(), dates)
                if fill is not None:
                    faults.add("undeclared_margin", pair, f"{path} needs data.nodata={fill:g}")
    if header.dtype == "uint8" or not samples:
        return []
    both = levels.pooled(samples.values(), [decoder.value_range] * 2)
    darks = [levels.dark_level(values) for values in both]
    # Haze can lift one pair's shadows, so a single pair counts only if its middle rose with them.
    step = levels.find_step(darks[0], darks[1], decoder.value_range[1])
    rise = np.median(both[1] - both[0], axis=0)
    if step and header.declared[0].scale == 1 and (abs(rise / step - 1) < 0.35).all():
        faults.add("undeclared_scale", pair, f"{pair.after} lies about {step:+g} from its partner")
    elif gain := levels.find_gain(*both):
        faults.add("undeclared_scale", pair, f"{pair.after} is about {gain:.3g} times its partner")
    brights = [float(np.percentile(np.abs(values), 90)) for values in both]
    return [_Level(pair, *x) for x in zip(paths, darks, brights, strict=True)]
