"""Optuna's proposals. The trial folders hold the results, so there is no database to keep."""

import math
from collections.abc import Sequence
from typing import Any

from changewise.errors import ChangewiseError
from changewise.sweeps.plan import Axes, Interval, Plan, combinations, is_swept
from changewise.sweeps.trials import Overrides, Trial, refuse_if_all_invalid

#: Proposals are random until this many have an objective.
_RANDOM_STARTS = 5
#: After this many repeats in a row, the space counts as used up.
_DRAWS = 200
_VALIDATION_DATA = (
    "data.root", "data.seed", "data.val_fraction", "data.test_fraction", "data.labels",
    "data.subject",
)  # fmt: skip


class SearchPlan:
    """What a search varies. `sample` has each choice once, so a mistake fails before training."""

    def __init__(self, plan: Plan) -> None:
        axes = plan.grids[0]
        self.plan = plan
        self.space = {key: axis for key, axis in axes.items() if key != "seed" and is_swept(axis)}
        self._check_space()
        self.seeds = combinations({k: axis for k, axis in axes.items() if k not in self.space})
        choices = {k: [_inside(a)] if isinstance(a, Interval) else a for k, a in self.space.items()}
        first = {key: values[0] for key, values in choices.items()}
        self.sample = self.trials(*(first | {k: v} for k, each in choices.items() for v in each))
        for line in (line for trial in self.sample for line in trial.problem.splitlines()):
            if "fractional part" in line:
                key = line.partition("=")[0]
                raise ChangewiseError(f"{key} is a whole number. Write '{key}=int(interval(A,B))'.")
        refuse_if_all_invalid(self.sample)
        self.alone = plan.alone(self.sample, without=self.space) if plan.config.single_task else []

    def trials(self, *settings: Overrides) -> list[Trial]:
        return self.plan.trials([seed | setting for setting in settings for seed in self.seeds])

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
            if key in ("data", "refit") or key.startswith(_VALIDATION_DATA):
                raise ChangewiseError(
                    f"{key} changes what validation scores, so a search cannot rank its values. "
                    "Give it one value, or remove sweep.search."
                )


def _inside(axis: Interval) -> str:
    """A value of the range, which is no whole number unless all of them are."""
    return repr(axis.low if axis.is_whole else axis.low + (axis.high - axis.low) / math.pi)


class Search:
    def __init__(self, space: Axes) -> None:
        try:
            import optuna
        except ImportError as error:
            raise ChangewiseError(
                'A search needs an extra. In the changewise clone, run: pip install ".[search]"'
            ) from error
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.space = space
        self.distributions = {key: _distribution(axis) for key, axis in space.items()}

    def propose(
        self, taken: Sequence[Overrides], results: Sequence[tuple[Overrides, float]]
    ) -> Overrides | None:
        """A setting that is not `taken`, if one is left.

        It depends on the arguments alone, so a search that was stopped goes the same way.
        """
        import optuna

        sampler = optuna.samplers.TPESampler(seed=len(taken), n_startup_trials=_RANDOM_STARTS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for setting, objective in results:
            params = {key: self._value(key, text) for key, text in setting.items()}
            past = {"params": params, "distributions": self.distributions, "value": objective}
            study.add_trial(optuna.trial.create_trial(**past))
        at_random = optuna.samplers.RandomSampler(seed=len(taken))
        for _ in range(_DRAWS):
            proposed = study.ask(self.distributions).params
            if (setting := {k: self._text(k, proposed[k]) for k in self.space}) not in taken:
                return setting
            study.sampler = at_random  # TPE would keep to its favourite
        return None

    def _value(self, key: str, text: str) -> float | str:
        return float(text) if isinstance(self.space[key], Interval) else text

    def _text(self, key: str, value: Any) -> str:
        """Three digits are enough to paste."""
        axis = self.space[key]
        if not isinstance(axis, Interval) or axis.is_whole:
            return str(value)
        return repr(min(max(float(f"{value:.3g}"), axis.low), axis.high))


def _distribution(axis: list[str] | Interval) -> Any:
    from optuna import distributions

    if not isinstance(axis, Interval):
        return distributions.CategoricalDistribution(axis)
    if axis.is_whole:
        return distributions.IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return distributions.FloatDistribution(axis.low, axis.high, log=axis.log)
