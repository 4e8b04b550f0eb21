"""How far through its steps or its time a run is, and the learning rate that follows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from changewise.config.schema import RunConfig, seconds_in
from changewise.console import counted

#: Given both limits, the clock steers only once it is this share of the run ahead of the steps.
_CLOCK_LEAD = 0.15
_LOW_RATE = 0.02
#: The baselines' papers count in epochs. Here their whole run is stretched over the budget.
_SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: _LOW_RATE + (1 - _LOW_RATE) * (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "poly": lambda done: (1 - done) ** 0.9,
    "exponential": lambda done: 0.95 ** (50 * done),
    "halving": lambda done: 0.5 ** math.floor(20 * done),
}


@dataclass(frozen=True)
class Budget:
    steps: int | None
    seconds: float | None

    @classmethod
    def of(cls, config: RunConfig, train_pairs: int) -> Self:
        trainer, epochs = config.trainer, config.trainer.max_epochs
        seconds = seconds_in(trainer.max_time) if trainer.max_time else None
        by_epochs = math.ceil(epochs * train_pairs / config.pairs_per_step) if epochs else None
        limits = [steps for steps in (trainer.max_steps, by_epochs) if steps is not None]
        return cls(min(limits, default=None), seconds)

    def progress(self, step: int, elapsed: float) -> float:
        """The share that is spent, from 0 to 1.

        A machine that keeps pace follows the steps alone, so its runs repeat exactly. A slower
        one follows the clock, so its learning rate still decays in full.
        """
        by_steps = step / self.steps if self.steps else float(self.steps == 0)
        by_time = elapsed / self.seconds if self.seconds else 0.0
        if self.steps:
            by_time = (by_time - _CLOCK_LEAD) / (1 - _CLOCK_LEAD)
        return min(1.0, max(by_steps, by_time))

    def __str__(self) -> str:
        steps = counted(self.steps, "step") if self.steps is not None else None
        minutes = f"{self.seconds / 60:.3g} minutes" if self.seconds else None
        return " or ".join(filter(None, [steps, minutes]))


def rate_factor(progress: float, warmup: float, schedule: str = "cosine") -> float:
    """A linear rise over the `warmup` share of the run, then the schedule's fall."""
    if progress < warmup:
        return _LOW_RATE + (1 - _LOW_RATE) * progress / warmup
    return _SCHEDULES[schedule]((progress - warmup) / (1 - warmup))
