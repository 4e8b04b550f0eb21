"""From a preset and the command line to the settings that a sweep trains."""

import itertools
import logging
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from changewise.console import counted
from changewise.errors import ChangewiseError
from changewise.records import TASKS
from changewise.settings import Settings
from changewise.sweeps.synthetic import without_unused
from changewise.sweeps.trials import JOINT, Config, Overrides, Trial, digest, heads_of

log = logging.getLogger(__name__)

MAX_TRIALS = 2000
_BUDGET = "trainer.max_"


class SweepConfig(Settings):
    overrides: list[str]
    settings: list[str]
    single_task: bool
    search: PositiveInt | None
    parallel: PositiveInt | None


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool

    @property
    def is_whole(self) -> bool:
        """Hydra reads the ends as real numbers, unless they are cast: `int(interval(1,8))`."""
        return isinstance(self.low, int)


#: Each key's values. A key that is not swept has one.
Axes = dict[str, list[str] | Interval]


#: A dataset's own time limit would give the trials unequal steps.
_NO_CLOCK: Axes = {"data.budget.minutes": ["null"]}


def is_swept(values: list[str] | Interval) -> bool:
    return isinstance(values, Interval) or len(values) > 1


def overrule(preset: Axes, settings: Sequence[Axes], typed: Axes) -> list[Axes]:
    """The axes of each of a preset's settings, once the command line has had its say."""
    if any(key.startswith(_BUDGET) for key in typed):
        preset = {key: values for key, values in preset.items() if not key.startswith(_BUDGET)}
    if swept := [k for k in typed if is_swept(typed[k]) and any(k in line for line in settings)]:
        log.info(
            "The values of %s replace all %d lines of sweep.settings.", swept[0], len(settings)
        )
        settings = []
    return [_NO_CLOCK | preset | setting | typed for setting in settings or [{}]]


@dataclass(frozen=True)
class Plan:
    """`compose` makes the config of each set of overrides, and says which of them it used."""

    folder: Path
    config: SweepConfig
    grids: list[Axes]
    typed: Collection[str]
    compose: Callable[[Sequence[Overrides]], list[tuple[Overrides, Config]]]

    @property
    def varied(self) -> set[str]:
        keys = {key for grid in self.grids for key in grid}
        first = self.grids[0]
        return {f"loss.weights.{task}" for task in TASKS if self.config.single_task} | {
            key
            for key in keys
            if any(grid.get(key) != first.get(key) for grid in self.grids) or is_swept(first[key])
        }

    def grid(self) -> list[Trial]:
        """Every combination. One seed's trials come first, so an early stop has every setting."""
        trials = self.trials([setting for grid in self.grids for setting in combinations(grid)])
        if self.config.single_task:
            trials = _unlike_in_ratio([*self.alone(trials), *trials])
        seeds = list(dict.fromkeys(trial.config["seed"] for trial in trials))
        return sorted(trials, key=lambda trial: seeds.index(trial.config["seed"]))

    def trials(self, settings: Sequence[Overrides]) -> list[Trial]:
        """One trial for each distinct config. In a grid of weights, the zero corner is left out."""
        varied, settings = self.varied, list(map(without_unused, settings))
        placed = [Trial.place(self.folder, *found, varied) for found in self.compose(settings)]
        _refuse_shared_model_keys(self.typed, placed)
        return distinct([trial for trial in placed if _weights(trial)] or placed)

    def alone(self, trials: Iterable[Trial], without: Iterable[str] = ()) -> list[Trial]:
        """Each task of each trial, trained by itself."""
        dropped = (*JOINT, *without)
        settings = [
            {key: value for key, value in trial.overrides.items() if not key.startswith(dropped)}
            | {f"loss.weights.{other}": str(int(other == task)) for other in TASKS}
            for trial in trials
            for task in _weights(trial)
        ]
        return self.trials(list({digest(setting): setting for setting in settings}.values()))


def combinations(axes: Axes) -> list[Overrides]:
    lists = {key: values for key, values in axes.items() if isinstance(values, list)}
    for key in axes.keys() - lists.keys():
        raise ChangewiseError(f"{key} is an interval. List its values, or add sweep.search=N.")
    if (count := math.prod(map(len, lists.values()))) > MAX_TRIALS:
        raise ChangewiseError(
            f"The grid has {count:,} trials, and the limit is {MAX_TRIALS:,}. "
            "List fewer values, or sample it with sweep.search=N."
        )
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]


def distinct(trials: Iterable[Trial]) -> list[Trial]:
    first: dict[str, Trial] = {}
    for trial in trials:
        first.setdefault(trial.key, trial)
    return list(first.values())


def _refuse_shared_model_keys(typed: Iterable[str], trials: Sequence[Trial]) -> None:
    """`model.width` or `model.weights` means something else to each architecture that has it."""
    for key in (key for key in typed if key.lstrip("+~").startswith("model.")):
        takers = {str(t.config["model"].get("architecture")) for t in trials if key in t.overrides}
        if len(takers) > 1:
            raise ChangewiseError(
                f"{key} would change several architectures: {', '.join(sorted(takers))}. Give "
                f'each model a line: \'sweep.settings=["model=A {key}=VALUE","model=B"]\'.'
            )


def _weights(trial: Trial) -> dict[str, float]:
    return {task: trial.config["loss"]["weights"][task] for task in heads_of(trial.config)}


def _unlike_in_ratio(trials: Iterable[Trial]) -> list[Trial]:
    """The optimiser cancels a common factor, but for clipping, so 2:2:2 would only repeat 1:1:1."""
    trials = distinct(trials)
    first: dict[str, Trial] = {}
    for trial in trials:
        weights = _weights(trial)
        if all(isinstance(weight, int | float) and weight > 0 for weight in weights.values()):
            weights = {task: round(w / sum(weights.values()), 9) for task, w in weights.items()}
        loss = {**trial.config["loss"], "weights": weights}
        first.setdefault(digest({**trial.config, "loss": loss}), trial)
    if repeats := len(trials) - len(first):
        log.info("Leaving out %s with a multiple of another's weights.", counted(repeats, "trial"))
    return list(first.values())
