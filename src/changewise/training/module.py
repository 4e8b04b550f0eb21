"""The LightningModule: each optimiser step in as many passes and ranks as there are."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, cast

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor, nn

from changewise.config.schema import RunConfig
from changewise.data_modules.contents import Contents
from changewise.data_modules.mixture import WeightedTiles
from changewise.data_modules.sampling.batches import Batch, training_steps
from changewise.distributed import batch_norm, ranks
from changewise.distributed.sharding import in_lockstep
from changewise.models.base import ChangeModel
from changewise.records import Task
from changewise.training import balance
from changewise.training.budget import Budget, rate_factor
from changewise.training.conflict import TaskGradients
from changewise.training.losses import count_units, task_losses
from changewise.training.optimizer import make_optimizer, set_rates


class Diverged(ranks.SharedError):
    exit_status = 1


class JointTraining(LightningModule):
    """Optimises by hand, so that all passes on all ranks share the whole step's denominators.

    `clock` is `elapsed` as the ranks last agreed on it. Every decision follows that one.
    `waited` is the part of it spent waiting for data.
    """

    def __init__(
        self,
        model: ChangeModel,
        config: RunConfig,
        sources: Sequence[WeightedTiles],
        epoch_size: int,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.config, self.sources = model.train(), config, sources
        weights = {task: getattr(config.loss.weights, task) for task in model.tasks}
        self.balance = balance.METHODS[config.loss.balance](weights)
        self.trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.epoch_size = epoch_size
        self.budget = Budget.of(config, self.epoch_size)
        self._first_step, self._earlier_seconds, self._started = 0, 0.0, time.monotonic()
        self.clock = self.waited = 0.0
        self._owes_gradients = False
        #: This run's splits and synthetic set. A resumed run must find them again.
        self.contents: dict[str, Contents] = {}

    @property
    def elapsed(self) -> float:
        """Seconds of training and validation, across resumptions."""
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def progress(self) -> float:
        return self.budget.progress(self.global_step, self.clock)

    def train_dataloader(self) -> Iterator[list[Batch]]:
        config, size = self.config, self.config.pairs_per_step
        own = range(ranks.rank(), size, ranks.count())
        first, tasks = self._first_step, self.model.tasks
        steps = training_steps(self.sources, size, config.data, config.seed, first, own, tasks)
        yield next(steps)  # starting the workers is no part of a step
        while True:
            asked = time.monotonic()
            step = next(steps)
            self.waited += time.monotonic() - asked
            yield step

    def transfer_batch_to_device(self, step: list[Batch], device: torch.device, _: int) -> Any:
        return [batch.to(device) for batch in step]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return make_optimizer(self.model, self.balance, self.config.optimizer)

    def training_step(self, step: list[Batch], batch_idx: int) -> dict[str, float]:
        # Dropout then depends on the step alone, not on where the run was resumed.
        seeds = np.random.SeedSequence([self.config.seed, self.global_step, ranks.rank()])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        if self.progress < self.config.loss.mask_warmup:
            step = [batch.without_text() for batch in step]
        optimizer = cast(LightningOptimizer, self.optimizers())
        optimizer.zero_grad()
        losses, report = self._accumulate_gradients(step)
        values = self._check(losses, self._clip(), step)
        rates = self.config.optimizer
        factor = rate_factor(self.progress, rates.warmup, rates.schedule)
        set_rates(optimizer.param_groups, rates.lr, factor)
        self.balance.observe({t: values[t] for t in self.model.tasks if t in values}, self.progress)
        optimizer.step()
        batch_norm.average_statistics(self.model)
        (self.clock,) = ranks.highest([self.elapsed])
        values = values if step else {}  # a crop step, in a run with no mask head
        values |= {"lr": factor * rates.lr.heads, **report}
        return {f"train/{name}": value for name, value in values.items()}

    def _accumulate_gradients(
        self, step: list[Batch]
    ) -> tuple[dict[str, Tensor], dict[str, float]]:
        """This rank's share of each loss, and whatever else there is to log."""
        config, own = self.config.loss, count_units(step)
        units = dict(zip(own, map(int, ranks.total(own.values())), strict=True))
        tasks = [task for task in self.model.tasks if units[task]]
        totals = {name: torch.zeros((), device=self.device) for name in (*tasks, "loss")}
        gradients = self._task_gradients(tasks)
        with in_lockstep(self.model):
            for batch, counts in self._passes(step):
                if losses := task_losses(self.model, batch, units, config.dice):
                    losses = losses if counts else {task: 0 * x for task, x in losses.items()}
                    if gradients:
                        gradients.add(losses)
                    joint = torch.stack([self.balance.weight(t) * x for t, x in losses.items()])
                    self.manual_backward(joint.sum())
                    for name, loss in (*losses.items(), ("loss", joint.sum())):
                        totals[name] += loss.detach()
        if ranks.is_leader() and (penalty := self.balance.penalty(tasks)) is not None:
            self.manual_backward(penalty)
        ranks.sum_gradients(self.trained)
        report = gradients.report() if gradients else {}
        if config.balance != "fixed":
            with torch.no_grad():
                report |= {f"weight/{task}": float(self.balance.weight(task)) for task in tasks}
        return totals, report

    def _passes(self, step: list[Batch]) -> list[tuple[Batch, bool]]:
        """Each batch, and whether it counts: synchronised batch norm needs equally many."""
        needed = len(step)
        if ranks.count() > 1 and batch_norm.is_synchronised(self.model):
            needed = int(ranks.highest([needed])[0])
        return [(step[i % len(step)], i < len(step)) for i in range(needed)]

    def _task_gradients(self, tasks: list[Task]) -> TaskGradients | None:
        # A crop step has the mask loss alone, so a report waits for the next joint one.
        self._owes_gradients |= (self.global_step + 1) % self.config.trainer.log_every_n_steps == 0
        due = self._owes_gradients and len(tasks) >= min(2, len(self.model.tasks))
        self._owes_gradients &= not due
        shared = self.model.shared_parameters() if due and self.config.loss.log_gradients else []
        return TaskGradients(shared, tasks) if shared else None

    def _clip(self) -> Tensor:
        """Limit the gradient, and give its norm from before that."""
        norm = nn.utils.get_total_norm([p.grad for p in self.trained if p.grad is not None])
        if limit := self.config.trainer.gradient_clip_val:
            nn.utils.clip_grads_with_norm_(self.trained, limit, norm)
        if limit := self.config.optimizer.clip_values:
            nn.utils.clip_grad_value_(self.trained, limit)
        return norm

    def _check(
        self, shares: dict[str, Tensor], norm: Tensor, step: list[Batch]
    ) -> dict[str, float]:
        """The whole step's losses, if they are finite, read from the device in one go."""
        *own, size = torch.stack([*shares.values(), norm.to(self.device)]).tolist()
        values = {**dict(zip(shares, ranks.total(own), strict=True)), "grad_norm": size}
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            self._stop_diverged(broken[0], step)
        return values

    def _stop_diverged(self, culprit: str, step: list[Batch]) -> NoReturn:
        cause = {"grad_norm": "gradient", "loss": "joint loss"}.get(culprit, f"{culprit} loss")
        own = [key for batch in step for key in batch.ids]
        ids = [key for keys in ranks.gather(own) for key in keys]
        raise Diverged(
            f"The {cause} is not finite at step {self.global_step + 1}, on the pairs "
            f"{', '.join(ids)}. That step was not applied, and checkpoints/last.ckpt is "
            "from before it. Check those files, or resume with lower rates under optimizer.lr "
            "or with trainer.precision=fp32."
        )

    def on_train_start(self) -> None:
        self._started = time.monotonic()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(
            elapsed=self.elapsed, waited=self.waited, balance=self.balance.state_dict()
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._first_step = checkpoint["global_step"]
        self.clock = self._earlier_seconds = checkpoint["elapsed"]
        self.waited = checkpoint["waited"]
        self.balance.load_state_dict(checkpoint["balance"])

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.model.trained_state()

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> None:
        self.model.load_trained_state(state_dict, "The checkpoint")
