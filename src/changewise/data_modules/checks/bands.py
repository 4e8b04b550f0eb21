"""All the files of a dataset are read in one band order and on one scale.

Files are converted to the order, scale and offset that most of them declare, and the results say
so. A mixed dataset follows the main one, and data that a stored model scores follows that model.

Unless `data.bands` is set, bands that are named red, green and blue are read first, in that order.
Pretrained encoders and all pictures take the first three bands for those colours. A run records the
order as its `data.bands`.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from changewise.data_modules.checks.faults import Faults
from changewise.data_modules.config import DataConfig
from changewise.data_modules.files.declared import (
    COLOURS,
    Band,
    are_comparable,
    contradict,
    find_bands,
    is_in_units,
    scaling_in_words,
)
from changewise.data_modules.files.rasters import Header
from changewise.errors import ChangewiseError
from changewise.records import Pair

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """`bands` are those of most files, and `chosen` those that are read, by their `numbers`.

    `names` and `units` are a decoder's, if any file differs.
    """

    bands: tuple[Band, ...]
    chosen: tuple[Band, ...]
    numbers: tuple[int, ...] | None
    dtype: str
    names: tuple[str, ...] | None
    units: tuple[tuple[float, float], ...] | None

    def as_stored(self, ends: tuple[float, float]) -> tuple[float, float]:
        """A value range in most files' own numbers, although it may be given as reflectance."""
        if not is_in_units(ends, self.chosen[0], self.dtype):
            return ends
        if len({band[1:] for band in self.chosen}) > 1:
            raise ChangewiseError(
                f"The bands declare different scales, so data.value_range={list(ends)} is no one "
                "range of their numbers. Give it in those, or choose bands with data.bands."
            )
        _, scale, offset = self.chosen[0]
        dark, bright = (float(f"{(end - offset) / scale:.7g}") for end in ends)
        log.info("data.value_range is %g to %g in the files' own numbers.", dark, bright)
        return dark, bright


def check_bands(
    pairs: Sequence[Pair], dates: Mapping[str, list[Header]], config: DataConfig, faults: Faults
) -> Layout:
    """A pair is at fault if what it declares does not say how to read it as most are read."""
    headers = [both[date] for date in (0, 1) for both in dates.values()]
    counts = Counter(header.bands for header in headers)
    count = 3 if counts.keys() == {1, 3} else counts.most_common(1)[0][0]
    dtype = Counter(header.dtype for header in headers).most_common(1)[0][0]
    usual, orders = _usual([header for header in headers if header.bands == count])
    picked = tuple(config.bands or ()) or (_colours_first(usual) if config.rgb_first else None)
    numbers = picked or range(1, count + 1)
    wanted = [usual[min(number, count) - 1] for number in numbers]
    names, is_reordered, is_converted = tuple(band.name for band in wanted), False, False
    for pair in pairs:
        for path, header in zip((pair.before, pair.after), dates[pair.id], strict=True):
            if _scale(header.dtype) != _scale(dtype):
                faults.add("type_mismatch", pair, f"{path} is {header.dtype}, and most are {dtype}")
            if header.bands == 1 and count == 3 and max(numbers) <= 3:  # grey among colour
                continue
            by_name = find_bands(names, header.names) if max(numbers) <= count else ()
            has_them = header.bands >= max(numbers) if config.bands else header.bands == count
            if not (by_name or has_them):
                asked = f"data.bands={config.bands}" if config.bands else f"most have {count}"
                faults.add("band_mismatch", pair, f"{path} has {header.bands}, and {asked}")
                continue
            own = [header.declared[number - 1] for number in by_name or numbers]
            is_unclear = orders > 1 and not any(header.names)
            if is_unclear or contradict((band.name for band in own), names):
                faults.add("band_mismatch", pair, f"{path} has {_in_words(own, wanted)}")
            elif by_name and (by_name != tuple(numbers) or not has_them):
                is_reordered = True
                faults.add("band_order", pair, f"{path} has {_in_words(header.declared, usual)}")
            if unlike := [(a, b) for a, b in zip(own, wanted, strict=True) if a[1:] != b[1:]]:
                is_converted = True
                kind = "scale_differs" if are_comparable(own, wanted) else "scale_mismatch"
                faults.add(kind, pair, f"{path} declares {_step(*unlike[0])}")
    units = tuple(band[1:] for band in wanted) if is_converted else None
    return Layout(usual, tuple(wanted), picked, dtype, names if is_reordered else None, units)


def _colours_first(bands: Sequence[Band]) -> tuple[int, ...] | None:
    """None if they are first already, or are not all there."""
    colours = find_bands(COLOURS, [band.name for band in bands])
    if not colours or colours == (1, 2, 3):
        return None
    return (*colours, *(number for number in range(1, len(bands) + 1) if number not in colours))


def _usual(headers: Sequence[Header]) -> tuple[tuple[Band, ...], int]:
    """The commonest names, with their commonest scales, and in how many orders they come."""
    kinds = Counter(header.declared for header in headers)
    named = Counter(tuple(header.names) for header in headers if any(header.names))
    names = named.most_common(1)[0][0] if named else ("",) * headers[0].bands
    usual = next(x for x, _ in kinds.most_common() if tuple(band.name for band in x) == names)
    return usual, sum(sorted(other) == sorted(names) for other in named)


def _in_words(own: Sequence[Band], usual: Sequence[Band]) -> str:
    one, other = (" ".join(band.name or "?" for band in bands) for bands in (own, usual))
    return f"[{one}] where others have [{other}]"


def _step(own: Band, usual: Band) -> str:
    if own.scale != usual.scale:
        return f"{scaling_in_words(own)} where others declare {scaling_in_words(usual)}"
    step = (usual.offset - own.offset) / own.scale
    return f"an offset of {own.offset:.6g} (a step of {step:.6g} from the others)"


def _scale(dtype: str) -> str:
    """Number types that cannot be assumed to share a value range differ in this."""
    return dtype if dtype == "uint8" else "float" if dtype.startswith("float") else "integer"
