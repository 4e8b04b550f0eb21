"""A score over seeds, and whether two of them differ by more than the seeds do."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Spread:
    """One value a seed."""

    values: tuple[float, ...]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def deviation(self) -> float | None:
        """The sample standard deviation."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None


@dataclass(frozen=True)
class Gap:
    """A difference of means. `noise` is half of Welch's 95% interval.

    It is None with one seed, or with seeds that all tie, as a coarse score's can by chance.
    """

    difference: float
    noise: float | None

    @classmethod
    def between(cls, one: Spread, other: Spread) -> Self:
        from scipy.special import stdtrit

        difference, sides = one.mean - other.mean, (one.values, other.values)
        if min(map(len, sides)) < 2:
            return cls(difference, None)
        errors = [statistics.variance(side) / len(side) for side in sides]
        if not (total := sum(errors)):
            return cls(difference, None)
        shares = ((e / total) ** 2 / (len(side) - 1) for e, side in zip(errors, sides, strict=True))
        return cls(difference, float(stdtrit(1 / sum(shares), 0.975)) * math.sqrt(total))

    @property
    def is_clear(self) -> bool | None:
        # Equal scores can differ by rounding.
        return None if self.noise is None else abs(self.difference) > self.noise + 1e-9


def pareto_front(points: Sequence[Sequence[float]]) -> list[int]:
    """The indices of the points that no other matches everywhere and beats somewhere."""

    def beats(a: Sequence[float], b: Sequence[float]) -> bool:
        return all(x >= y for x, y in zip(a, b, strict=True)) and tuple(a) != tuple(b)

    return [i for i, point in enumerate(points) if not any(beats(o, point) for o in points)]
