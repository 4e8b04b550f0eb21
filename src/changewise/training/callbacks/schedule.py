"""The learning rates follow a run's progress through its steps or its time.

An epoch has as many samples as there are real training pairs or windows, so synthetic pairs do not
lengthen it. Time includes validation and compiling, but not loading or the final report.

With both a step limit and a time limit, the schedule follows the steps. It follows the clock
instead if the steps fall behind, after an allowance of 15% of the time limit. A fast enough machine
therefore repeats its runs exactly. A slower one takes fewer steps, and its rate still decays in
full.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Timer

from changewise.config.schema import RunConfig, seconds_in
from changewise.console import counted
from changewise.distributed import ranks
from changewise.training.optimizer import set_rates

log = logging.getLogger(__name__)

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
#: What Lightning puts for `max_epochs` in a Trainer that has no limit at all.
_NO_LIMIT = 1000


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

    @classmethod
    def of_trainer(cls, trainer: Trainer) -> Self | None:
        """The limits that a Trainer was given itself, if any."""
        timers = (x for x in trainer.callbacks if isinstance(x, Timer))  # type: ignore[attr-defined]
        seconds = next((x.time_elapsed() + left for x in timers if (left := x.time_remaining())), 0)
        if trainer.max_steps >= 0 or trainer.max_epochs not in (-1, _NO_LIMIT):
            return cls(int(trainer.estimated_stepping_batches), seconds or None)
        return cls(None, seconds) if seconds else None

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


class Schedule(Callback):
    """Sets the learning rates, and ends the run once its budget is spent.

    The rates are a function of the budget and have no state, as a scheduler's would. So a run can
    resume with other rates or limits. `clock` is `elapsed` as the ranks last agreed on it.
    """

    budget: Budget
    #: The command sets this, or a Timer among the user's callbacks would become the budget.
    follows_config = False

    def __init__(self) -> None:
        self.progress = self.factor = self.clock = self._earlier_seconds = 0.0
        self._started = time.monotonic()

    @property
    def elapsed(self) -> float:
        """Seconds of training and validation, across resumptions."""
        return self._earlier_seconds + time.monotonic() - self._started

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        data = module.data
        given = None if self.follows_config else Budget.of_trainer(trainer)
        self.budget = given or Budget.of(data.config, data.epoch_size)
        log.info("Training for %s on %s", self.budget, module.hardware)
        self._started = time.monotonic()
        self._advance(trainer, module)
        if trainer.global_step and self.progress >= 1:
            limits = data.config.trainer.model_dump(include={"max_steps", "max_epochs", "max_time"})
            named = " and ".join(f"trainer.{k}={v}" for k, v in limits.items() if v)
            log.warning("The budget is spent. To train further, raise or set to null %s.", named)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.has_stepped:
            self.clock = ranks.highest(self.elapsed)
            self._advance(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if self.progress < 1:
            log.info("Stopped early at step %d, before the budget was spent.", trainer.global_step)

    def _advance(self, trainer: Trainer, module: Any) -> None:
        config = module.config.optimizer
        self.progress = self.budget.progress(trainer.global_step, self.clock)
        self.factor = rate_factor(self.progress, config.warmup, config.schedule)
        set_rates(trainer.optimizers[0].param_groups, config.lr, self.factor)
        trainer.should_stop |= self.progress >= 1

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["elapsed"] = self.elapsed

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self.clock = self._earlier_seconds = checkpoint["elapsed"]
