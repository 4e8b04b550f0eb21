"""Validation scores decide the objective, its reference scores and the Pareto front.

Each task has the one score that also chooses a run's best weights. A reference score below 1 counts
as 1. Only settings that do every task on the same validation pairs have an objective, and a refit
has none. A setting with a failed or unfinished seed cannot win beside one that has all its seeds.

A setting is on the Pareto front if no other is as good on every task and better on one. Each panel
of the plot has the front of its own two axes, on the split that is shown.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from changewise.metrics.selection import SELECTION
from changewise.metrics.spread import Spread, pareto_front
from changewise.sweeps.comparison.grouping import Groups, trained_alike
from changewise.sweeps.comparison.splits import other_splits

Scores = Mapping[str, Spread]

#: A reference below this many points counts as this many, or a ratio to it would swamp the rest.
_FLOOR = 1.0


class Objective:
    """Nothing is decided if `is_mixed`: the runs were validated on different pairs or labels."""

    def __init__(self, groups: Groups) -> None:
        summaries = {
            name: [found for entry in runs if (found := entry.validation)]
            for name, runs in groups.items()
        }
        metrics = {name: [found["metrics"] for found in own] for name, own in summaries.items()}
        self.is_mixed = bool(other_splits([(Path(), x) for own in summaries.values() for x in own]))
        self.groups = groups
        self.scores = {} if self.is_mixed else {n: spreads(runs) for n, runs in metrics.items()}
        self.keys = task_keys(self.scores.values())
        #: For each task, the settings that train it alone, the best first.
        self.singles: dict[str, list[str]] = {}
        self.references: dict[str, float] = {}
        for key in self.keys:
            means = {name: found[key].mean for name, found in self.scores.items() if key in found}
            ranked = sorted(means, key=means.__getitem__, reverse=True)
            self.singles[key] = [n for n in ranked if len(self.keys) > 1 and not self.is_joint(n)]
            self.references[key] = max(means[(self.singles[key] or ranked)[0]], _FLOOR)
        self.values = {
            name: Spread(tuple(map(self._of_run, metrics[name])))
            for name, found in self.scores.items()
            if self.keys and found.keys() >= set(self.keys)
        }

    def _of_run(self, metrics: Mapping[str, float]) -> float:
        return fmean(100 * metrics[key] / score for key, score in self.references.items())

    def is_joint(self, name: str) -> bool:
        return len(self.scores.get(name, {}).keys() & self.keys) > 1

    def alone(self, name: str) -> dict[str, str]:
        """For each task of a joint setting, the setting that trains it alone in the same way."""
        found: dict[str, str] = {}
        for key, singles in self.singles.items() if self.is_joint(name) else ():
            for single in singles:
                if trained_alike(self.groups[name][0], self.groups[single][0], key.split("/")[0]):
                    found.setdefault(key, single)
        return found

    def front(self, names: Sequence[str]) -> list[str]:
        points = [[self.scores[name][key].mean for key in self.keys] for name in names]
        return [names[index] for index in pareto_front(points)]

    def _source(self, key: str) -> str:
        if self.references[key] == _FLOOR:
            return "the least divisor"
        return next(iter(self.singles[key]), "the best setting")

    def describe(self) -> str:
        terms = (
            f"{key} divided by {score:.2f} ({self._source(key)})"
            for key, score in self.references.items()
        )
        return f"Objective: on validation, 100 times the mean of {', '.join(terms)}."


def spreads(runs: Iterable[Mapping[str, float | None]]) -> dict[str, Spread]:
    """The values that every run has."""
    runs = list(runs)
    columns = {key: [run.get(key) for run in runs] for run in runs[:1] for key in run}
    return {
        key: Spread(tuple(numbers))
        for key, values in columns.items()
        if len(numbers := [v for v in values if isinstance(v, int | float) and math.isfinite(v)])
        == len(runs)
    }


def task_keys(settings: Iterable[Scores]) -> list[str]:
    """One score a task: the first that all the settings with that task have."""
    settings = list(settings)
    keys = []
    for options in SELECTION.values():
        able = [scores for scores in settings if scores.keys() & options]
        keys += [key for key in options if able and all(key in scores for scores in able)][:1]
    return keys
