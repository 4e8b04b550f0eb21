"""Scores as functions of summed counts.

A tally holds a row of counts for each pair. Summing all rows gives a split's scores, summing some
gives a subset's, and summing a random draw gives a bootstrap sample, with nothing scored twice.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

#: Scores by name, with NaN where undefined. Leading axes run over bootstrap samples.
Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Tally:
    """`counts` is (pairs, ...). `finish` maps its sums to scores, which `pattern` then names."""

    pattern: str
    counts: np.ndarray
    finish: Callable[[np.ndarray], Values]

    def score(self, weights: np.ndarray) -> Values:
        """Give each score for (samples, pairs) weights."""
        scores = self.finish(np.tensordot(weights, self.counts, axes=1))
        return {self.pattern.replace("*", name, 1): value for name, value in scores.items()}


def percent(part: Any, whole: Any) -> np.ndarray:
    whole = np.asarray(whole, float)
    return 100 * np.asarray(part, float) / np.where(whole == 0, np.nan, whole)


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    return percent(np.nansum(values, axis=-1), 100 * (~np.isnan(values)).sum(-1))


def plain(values: Mapping[str, Any]) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(value) for name, value in values.items()}


def only(counts: np.ndarray, keep: Iterable[bool]) -> np.ndarray:
    """`counts` with the rows of the other pairs zeroed."""
    return counts * np.fromiter(keep, bool).reshape(-1, *[1] * (counts.ndim - 1))


def gather(rows: np.ndarray, owners: Sequence[int], pairs: int) -> np.ndarray:
    """Sum rows that belong to texts into the rows of their pairs."""
    counts = np.zeros((pairs, *rows.shape[1:]))
    np.add.at(counts, np.array(owners, int), rows)
    return counts


def share(key: str, verdicts: Iterable[Iterable[float | None]]) -> Tally:
    """The mean, times 100, of each pair's verdicts. None is no verdict."""
    given = ([verdict for verdict in pair if verdict is not None] for pair in verdicts)
    return ratio(key, np.array([(sum(pair), len(pair)) for pair in given], float))


def ratio(key: str, counts: np.ndarray) -> Tally:
    """The first column's sum, as a percentage of the second's."""
    return Tally("*", counts, lambda sums: {key: percent(sums[..., 0], sums[..., 1])})
