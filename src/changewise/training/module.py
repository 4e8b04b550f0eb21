"""The LightningModule: each optimiser step in as many passes as memory needs."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, cast

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor, nn

from changewise.data_modules.batches import Batch, training_steps
from changewise.data_modules.mixture import Source
from changewise.errors import ChangewiseError
from changewise.models.base import ChangeModel
from changewise.training.budget import Budget, rate_factor
from changewise.training.config import RunConfig
from changewise.training.losses import count_units, task_losses


class Diverged(ChangewiseError):
    exit_status = 1


class JointTraining(LightningModule):
    """Optimises by hand, so that accumulated passes can share the whole step's denominators."""

    def __init__(self, model: ChangeModel, config: RunConfig, sources: Sequence[Source]) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model, self.config, self.sources = model.train(), config, sources
        self.epoch_size = sum(len(source.tiles) for source in sources)
        self.budget = Budget.of(config, self.epoch_size)
        self._first_step, self._earlier_seconds, self._started = 0, 0.0, time.monotonic()

    @property
    def elapsed(self) -> float:
        """Seconds of training and validation, across resumptions."""
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def progress(self) -> float:
        return self.budget.progress(self.global_step, self.elapsed)

    def train_dataloader(self) -> Iterator[list[Batch]]:
        config = self.config
        return training_steps(
            self.sources, config.pairs_per_step, config.data, config.seed, self._first_step
        )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        config = self.config.optimizer
        groups: dict[tuple[str, bool], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                decays = parameter.ndim > 1 or config.decay_vectors
                groups[self.model.part_of(name), decays].append(parameter)
        return torch.optim.Adam(
            [
                {"params": parameters, "part": part, "weight_decay": decays * config.weight_decay}
                for (part, decays), parameters in groups.items()
            ],
            betas=config.betas,
            decoupled_weight_decay=config.algorithm == "adamw",
            fused=True,
        )

    def training_step(self, step: list[Batch], batch_idx: int) -> dict[str, float]:
        # Dropout then depends on the step alone, not on where the run was resumed.
        seed = np.random.SeedSequence([self.config.seed, self.global_step]).generate_state(1)
        torch.manual_seed(int(seed[0]))
        optimizer = cast(LightningOptimizer, self.optimizers())
        optimizer.zero_grad()
        losses = self._accumulate_gradients(step)
        limit = self.config.trainer.gradient_clip_val or torch.inf
        norm = nn.utils.clip_grad_norm_(self.parameters(), limit)
        values = {name: float(value) for name, value in {**losses, "grad_norm": norm}.items()}
        if broken := [name for name, value in values.items() if not np.isfinite(value)]:
            self._stop_diverged(broken[0], step)
        rates = self.config.optimizer
        if rates.clip_values:
            nn.utils.clip_grad_value_(self.parameters(), rates.clip_values)
        factor = rate_factor(self.progress, rates.warmup, rates.schedule)
        for group in optimizer.param_groups:
            group["lr"] = factor * getattr(rates.lr, group["part"])
        optimizer.step()
        values["lr"] = factor * rates.lr.heads
        return {f"train/{name}": value for name, value in values.items()}

    def _accumulate_gradients(self, step: list[Batch]) -> dict[str, Tensor]:
        units, config = count_units(step), self.config.loss
        totals: dict[str, Tensor] = {}
        for part in step:
            losses = task_losses(self.model, part, units, config.dice)
            if not losses:
                continue
            joint = torch.stack([getattr(config.weights, t) * x for t, x in losses.items()]).sum()
            self.manual_backward(joint)
            for name, loss in (*losses.items(), ("loss", joint)):
                totals[name] = loss.detach() + totals.get(name, 0.0)
        return totals

    def _stop_diverged(self, culprit: str, step: list[Batch]) -> NoReturn:
        cause = {"grad_norm": "gradient", "loss": "joint loss"}.get(culprit, f"{culprit} loss")
        ids = [key for batch in step for key in batch.ids]
        raise Diverged(
            f"The {cause} is not finite at step {self.global_step + 1}, on the pairs "
            f"{', '.join(ids)}. That step was not applied, and checkpoints/last.ckpt is "
            "from before it. Check those files, or resume with lower rates under optimizer.lr "
            "or with trainer.precision=fp32."
        )

    def on_train_start(self) -> None:
        self._started = time.monotonic()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["elapsed"] = self.elapsed

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._first_step, self._earlier_seconds = checkpoint["global_step"], checkpoint["elapsed"]

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.model.trained_state()

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> None:
        self.model.load_trained_state(state_dict, "The checkpoint")
