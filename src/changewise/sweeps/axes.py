"""The values that each key takes, in Hydra's grammar: a,b,c, choice, range, glob and interval."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from changewise.config.catalogue import choices, group_of
from changewise.config.overrides import is_verbatim, parse_override
from changewise.errors import ChangewiseError
from changewise.sweeps.keys import Overrides, absolute

_MAX_TRIALS = 2000


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool

    @property
    def is_whole(self) -> bool:
        """Hydra reads the ends as real numbers, unless they are cast: `int(interval(1,8))`."""
        return isinstance(self.low, int)


#: A key that is not swept has one value.
Axis = list[str] | Interval
Axes = dict[str, Axis]


def is_swept(axis: Axis) -> bool:
    return isinstance(axis, Interval) or len(axis) > 1


def parse_axes(overrides: Mapping[str, str]) -> Axes:
    return {key: _parse_axis(key, text) for key, text in overrides.items()}


def _parse_axis(key: str, text: str) -> Axis:
    if key.startswith("~"):
        return [text]
    if is_verbatim(key, text):
        is_one = ", " in text or "{" in text or absolute(text[:255]).exists()
        return [text] if is_one else text.split(",")
    override = parse_override(key, text)
    found = override.value()
    if not override.is_sweep_override():
        return [text]
    if override.is_interval_sweep():
        is_log = "log" in found.tags
        if found.start >= found.end or (is_log and found.start <= 0):
            raise ChangewiseError(f"{key}={text} must rise, and from above 0 on a log scale.")
        return Interval(found.start, found.end, is_log)
    if text.startswith("glob("):
        values = found.filter(choices(group_of(key) or key))
    else:
        values = list(itertools.islice(override.sweep_string_iterator(), _MAX_TRIALS + 1))
    if not values:
        raise ChangewiseError(f"{key}={text} has no values. Give at least one.")
    return list(dict.fromkeys(values))


def combinations(axes: Axes) -> list[Overrides]:
    lists = {key: values for key, values in axes.items() if isinstance(values, list)}
    for key in axes.keys() - lists.keys():
        raise ChangewiseError(f"{key} is an interval. List its values, or add sweep.search=N.")
    if (count := math.prod(map(len, lists.values()))) > _MAX_TRIALS:
        raise ChangewiseError(
            f"The grid has {count:,} trials, and the limit is {_MAX_TRIALS:,}. "
            "List fewer values, or sample it with sweep.search=N."
        )
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
