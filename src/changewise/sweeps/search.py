"""Optuna proposes the settings. The trial folders hold the results, so there is no database.

The TPE sampler maximises a setting's mean objective over the seeds. Lists are choices,
`interval(a,b)` is a range of real numbers, and `int(interval(a,b))` one of whole numbers. The first
five proposals are random, and none is repeated. An invalid proposal, or one with a failed seed,
counts as 0. A larger `sweep.search` extends a search. A key that changes the validation pairs or
their labels cannot be searched.

`hydra/sweeper=optuna` asks for the same search, where `hydra.sweeper.n_trials` (20) stands for
`sweep.search` and `hydra.sweeper.n_jobs` for `sweep.parallel`. Hydra's own plug-in is not used,
because it needs Optuna 2 and adds new trials each time that it is run.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from changewise.errors import ChangewiseError
from changewise.sweeps.axes import Axes, Axis, Interval, combinations, is_swept
from changewise.sweeps.keys import Overrides, is_under
from changewise.sweeps.plan import Plan
from changewise.sweeps.trials import Trial

#: Proposals are random until this many have an objective.
_RANDOM_STARTS = 5
#: After this many repeats in a row, the space counts as used up.
_DRAWS = 200
_VALIDATION_DATA = (
    "refit", "data.root", "data.seed", "data.val_fraction", "data.test_fraction", "data.labels",
    "data.subject",
)  # fmt: skip


class SearchPlan:
    """What a search varies. `sample` has each choice once, so a mistake fails before training."""

    def __init__(self, plan: Plan) -> None:
        self.plan, axes = plan, plan.grids[0]
        self.space = {key: axis for key, axis in axes.items() if key != "seed" and is_swept(axis)}
        self._check_space()
        self.seeds = combinations({k: axis for k, axis in axes.items() if k not in self.space})
        choices = {k: [_inside(a)] if isinstance(a, Interval) else a for k, a in self.space.items()}
        first = {key: values[0] for key, values in choices.items()}
        try:
            self.sample = self.trials(*(first | {k: v} for k in choices for v in choices[k]))
        except ChangewiseError as error:
            if "fractional part" in (line := str(error).splitlines()[0]):
                error.add_note(f"Write '{line.partition('=')[0]}=int(interval(A,B))'.")
            raise
        singles = self.sample if plan.config.single_task else []
        self.single_tasks = plan.single_tasks(singles, without=self.space)

    def trials(self, *settings: Overrides) -> list[Trial]:
        return self.plan.trials([seed | setting for setting in settings for seed in self.seeds])

    def holds(self, setting: Overrides) -> bool:
        """A proposal that is read from a file may take only the values that the command lists."""
        same_keys = setting.keys() == self.space.keys()
        return same_keys and all(_is_in(self.space[key], text) for key, text in setting.items())

    def _check_space(self) -> None:
        if len(self.plan.grids) > 1:
            raise ChangewiseError(
                "sweep.search needs ranges, and this sweep lists its settings. "
                "Use sweep=loss_search, or remove sweep.search."
            )
        if not self.space:
            raise ChangewiseError(
                "sweep.search has nothing to search. Add a key such as "
                "'optimizer.lr.heads=tag(log,interval(1e-4,1e-2))'."
            )
        for key in self.space:
            if key == "data" or is_under(key, *_VALIDATION_DATA):
                raise ChangewiseError(
                    f"{key} changes what validation scores, so a search cannot rank its values. "
                    "Give it one value, or remove sweep.search."
                )


def _inside(axis: Interval) -> str:
    """A value of the range, which is no whole number unless all of them are."""
    return repr(axis.low if axis.is_whole else axis.low + (axis.high - axis.low) / math.pi)


def _is_in(axis: Axis, text: str) -> bool:
    with suppress(ValueError):
        return axis.low <= float(text) <= axis.high if isinstance(axis, Interval) else text in axis
    return False


def propose(
    space: Axes, taken: Sequence[Overrides], results: Sequence[tuple[Overrides, float]]
) -> Overrides | None:
    """A setting that is not `taken`, if one is left.

    It depends on the arguments alone, so a search that was stopped goes the same way.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {key: _distribution(axis) for key, axis in space.items()}
    sampler = optuna.samplers.TPESampler(seed=len(taken), n_startup_trials=_RANDOM_STARTS)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for setting, objective in results:
        params = {k: float(x) if isinstance(space[k], Interval) else x for k, x in setting.items()}
        past = {"params": params, "distributions": distributions, "value": objective}
        study.add_trial(optuna.trial.create_trial(**past))
    at_random = optuna.samplers.RandomSampler(seed=len(taken))
    for _ in range(_DRAWS):
        proposed = study.ask(distributions).params
        if (setting := {key: _as_text(space[key], proposed[key]) for key in space}) not in taken:
            return setting
        study.sampler = at_random  # TPE would keep to its favourite
    return None


def _distribution(axis: Axis) -> Any:
    from optuna import distributions

    if not isinstance(axis, Interval):
        return distributions.CategoricalDistribution(axis)
    if axis.is_whole:
        return distributions.IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return distributions.FloatDistribution(axis.low, axis.high, log=axis.log)


def _as_text(axis: Axis, value: Any) -> str:
    """Three digits are enough to paste."""
    if not isinstance(axis, Interval) or axis.is_whole:
        return str(value)
    return repr(min(max(float(f"{value:.3g}"), axis.low), axis.high))
