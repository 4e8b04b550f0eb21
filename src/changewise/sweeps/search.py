"""Optuna's proposals. The trial folders hold the results, so there is no database to keep."""

from collections.abc import Sequence
from typing import Any

from changewise.errors import ChangewiseError
from changewise.sweeps.plan import Axes, Interval
from changewise.sweeps.trials import Overrides

#: Proposals are random until this many have an objective.
_RANDOM_STARTS = 5


class Search:
    def __init__(self, space: Axes) -> None:
        try:
            import optuna
        except ImportError as error:
            raise ChangewiseError(
                'A search needs an extra. In the changewise clone, run: pip install ".[search]"'
            ) from error
        if not space:
            raise ChangewiseError(
                "sweep.search has nothing to search. Add a key such as "
                "'optimizer.lr.heads=tag(log,interval(1e-4,1e-2))'."
            )
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.space = space
        self.distributions: dict[str, Any] = {
            key: optuna.distributions.FloatDistribution(axis.low, axis.high, log=axis.log)
            if isinstance(axis, Interval)
            else optuna.distributions.CategoricalDistribution(axis)
            for key, axis in space.items()
        }

    def propose(self, number: int, results: Sequence[tuple[Overrides, float]]) -> Overrides:
        """Depends on its arguments alone, so a search that was stopped goes the same way."""
        import optuna

        sampler = optuna.samplers.TPESampler(seed=number, n_startup_trials=_RANDOM_STARTS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for setting, objective in results:
            params = {key: self._value(key, text) for key, text in setting.items()}
            past = {"params": params, "distributions": self.distributions, "value": objective}
            study.add_trial(optuna.trial.create_trial(**past))
        proposed = study.ask(self.distributions).params
        return {key: self._text(key, proposed[key]) for key in self.space}

    def _value(self, key: str, text: str) -> float | str:
        return float(text) if isinstance(self.space[key], Interval) else text

    def _text(self, key: str, value: Any) -> str:
        """Three digits are enough to paste."""
        axis = self.space[key]
        if not isinstance(axis, Interval):
            return value
        return repr(min(max(float(f"{value:.3g}"), axis.low), axis.high))
