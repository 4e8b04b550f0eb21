"""Reporting the training losses: to the loggers, and as a bar or as plain lines."""

import logging
import time
from collections import defaultdict
from statistics import fmean
from typing import Any

from pytorch_lightning import Callback, Trainer
from rich import progress

from changewise.console import console
from changewise.records import TASKS

log = logging.getLogger(__name__)

#: Where there is no terminal, as in a job's log file, a line is printed this often.
_LINE_SECONDS = 30


class Progress(Callback):
    """The bar follows the budget, which Lightning's own bars cannot do for a time limit."""

    def __init__(self, log_every: int) -> None:
        self.log_every = log_every
        self._recent: dict[str, list[float]] = defaultdict(list)
        self._status, self._printed_at = "", time.monotonic()
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}"),
            console=console,
            disable=not console.shows_bars,
            refresh_per_second=2,
            speed_estimate_period=300,
        )

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._task = self._bar.add_task("", total=1, completed=module.progress)
        self._bar.start()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        step = trainer.global_step
        for name, value in outputs.items():
            self._recent[name].append(value)
        if step == 1 or step % self.log_every == 0 or module.progress >= 1:
            self._log(trainer, module.elapsed)
        self._bar.update(
            self._task, completed=module.progress, description=f"step {step}{self._status}"
        )
        if self._bar.disable and time.monotonic() - self._printed_at >= _LINE_SECONDS:
            log.info("step %d  %.0f%%%s", step, 100 * module.progress, self._status)
            self._printed_at = time.monotonic()

    def _log(self, trainer: Trainer, elapsed: float) -> None:
        means = {name: fmean(values) for name, values in self._recent.items()}
        self._recent.clear()
        for logger in trainer.loggers:
            logger.log_metrics({**means, "seconds": round(elapsed, 1)}, trainer.global_step)
            logger.save()
        losses = ((task, means.get(f"train/{task}")) for task in TASKS)
        self._status = "".join(f"  {task} {loss:.3f}" for task, loss in losses if loss is not None)

    def on_train_end(self, *_: Any) -> None:
        self._bar.stop()

    def on_exception(self, *_: Any) -> None:
        self._bar.stop()
