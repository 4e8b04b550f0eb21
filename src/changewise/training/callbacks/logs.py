"""Reporting a run as it goes: to the loggers, and as a bar or as plain lines."""

import logging
import time
from collections import defaultdict
from statistics import fmean
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import WandbLogger
from rich import progress

from changewise.console import console
from changewise.data_modules.sampling.windows import spread
from changewise.evaluation.samples import to_sample
from changewise.reports.run import overlay

log = logging.getLogger(__name__)

#: Where there is no terminal, as in a job's log file, a line is printed this often.
_LINE_SECONDS = 30
_LOGGED_PAIRS = 8


class MeanLosses(Callback):
    """Gives the loggers each loss's mean since they last had it.

    Lightning would give them only every n-th step's values, and repeat a text loss through the
    steps that have none.
    """

    def __init__(self) -> None:
        self._recent: dict[str, list[float]] = defaultdict(list)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if not (module.has_stepped and trainer.log_every_n_steps):
            return
        for name, value in module.step_values.items():
            self._recent[name].append(value)
        step = trainer.global_step
        if step == 1 or step % trainer.log_every_n_steps == 0 or trainer.should_stop:
            means = {name: fmean(values) for name, values in self._recent.items()}
            self._recent.clear()
            # The mean of the steps' totals would follow how many of them were crop steps.
            weighted = [
                means.get(f"train/weight/{name}", weight) * means[f"train/{name}"]
                for name, weight in module.balance.weights.items()
                if f"train/{name}" in means
            ]
            means |= {"train/loss": sum(weighted)} if weighted else {}
            for logger in trainer.loggers:
                logger.log_metrics({**means, "seconds": round(module.schedule.elapsed, 1)}, step)
                logger.save()


class WandbSamples(Callback):
    """A table of a few validation pairs, with the model's masks and texts."""

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger) and trainer.is_global_zero:
                results = spread(module.scores.results, _LOGGED_PAIRS)
                samples = (to_sample(module.predictor, module.tiles[x.id], x) for x in results)
                columns = ["pair", "before", "after", "mask", "caption", "reference", "answers"]
                logger.log_table(
                    "val/samples", columns, [*map(_row, samples)], step=trainer.global_step
                )


def _row(sample: Any) -> list[Any]:
    import wandb

    answers = (f"{a.question} {a.answer} (reference: {a.reference})" for a in sample.answers)
    return [
        sample.id,
        *map(wandb.Image, (sample.before, sample.after, overlay(sample))),
        sample.caption or "",
        next(iter(sample.references), ""),
        "\n".join(answers),
    ]


class BudgetBar(ProgressBar):
    """Follows the whole budget, where Lightning's own bars follow one epoch."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_at = time.monotonic()
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            disable=not console.shows_bars,
            refresh_per_second=2,
            speed_estimate_period=300,
        )
        self._task = self._bar.add_task("", total=1)

    def disable(self) -> None:
        self._bar.disable = True

    def on_train_start(self, *_: Any) -> None:
        self._bar.start()

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        losses = trainer.progress_bar_metrics.items()
        status = "".join(f"  {name.removeprefix('train/')} {loss:.3f}" for name, loss in losses)
        step, done = trainer.global_step, module.schedule.progress
        self._bar.update(self._task, completed=done, description=f"step {step}{status}")
        if self._bar.disable and time.monotonic() - self._printed_at >= _LINE_SECONDS:
            log.info("step %d  %.0f%%%s", step, 100 * done, status)
            self._printed_at = time.monotonic()

    def on_train_end(self, *_: Any) -> None:
        self._bar.stop()

    def on_exception(self, *_: Any) -> None:
        self._bar.stop()
