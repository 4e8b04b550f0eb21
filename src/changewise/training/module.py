"""The LightningModule."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule
from torch import Tensor, nn

from changewise.config.schema import RunConfig
from changewise.data_modules.module import DataModule
from changewise.data_modules.sampling.batches import Batch, Pass
from changewise.data_modules.sampling.tiles import Tile
from changewise.distributed import ranks
from changewise.distributed.sharding import in_lockstep
from changewise.errors import ChangewiseError, SharedError
from changewise.evaluation.predict import Predictor
from changewise.metrics.change_scores import ChangeScores
from changewise.models.precision import TO_SCORE_IN_LESS, Hardware, out_of_memory
from changewise.records import TASKS
from changewise.storage.checkpoint import FORMAT_VERSION
from changewise.training import balance, devices, preparation, resuming
from changewise.training.caching import attach_cache
from changewise.training.callbacks.logs import MeanLosses
from changewise.training.callbacks.schedule import Schedule
from changewise.training.gradient_conflict import GradientConflict
from changewise.training.optimizer import make_optimizer

_NO_SCALER = torch.amp.GradScaler(enabled=False)


class Diverged(SharedError):
    exit_status = 1


class TrainingModule(LightningModule):
    """Trains `model` on the weighted sum of its losses, each a mean over the whole step.

    Build it as `TrainingModule(config, data)`. Your Trainer decides the devices, the precision (32,
    `bf16-mixed` or `16-mixed`), the loggers and the callbacks. The learning rate follows its
    `max_steps`, `max_epochs` or `max_time`, or else the config's budget. Lightning uses 1000 epochs
    to mean no limit, so `max_epochs=1000` counts as no limit. `changewise.load` also opens the
    Trainer's checkpoints.
    """

    #: The command sets this, or Lightning would end by copying every rank's model to the host.
    stays_on_device = False

    def __init__(
        self, config: RunConfig, data: DataModule, checkpoint: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.data, self.schedule = data, Schedule()
        self.start = preparation.prepare(config, data, checkpoint)
        self.config, self.model = self.start.config, self.start.model
        weights = {task: getattr(config.loss.weights, task) for task in self.model.tasks}
        self.balance = balance.METHODS[config.loss.balance](weights | config.loss.weights.further)
        self.conflict = GradientConflict(self.model, config)
        self.scores = ChangeScores(self.model.legend)
        # A rank that has no label in a pass must still join DDP's backward pass.
        self.anchor = nn.Parameter(torch.zeros(()))
        #: Whether the last pass ended a step, and that step's losses and other values.
        self.has_stepped, self.step_values = False, dict[str, float]()

    def forward(self, before: Tensor, after: Tensor, **labels: Any) -> Any:
        return self.model(before, after, **labels)

    @property
    def hardware(self) -> Hardware:
        return devices.hardware_of(self.trainer)

    @property
    def scaler(self) -> torch.amp.GradScaler:
        """It does nothing but in fp16."""
        return getattr(self.trainer.precision_plugin, "scaler", None) or _NO_SCALER

    def cpu(self) -> Self:
        return self if self.stays_on_device else super().cpu()

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.model, self.config.data, self.hardware)

    def trained_parameters(self) -> list[nn.Parameter]:
        return [x for x in self.parameters() if x.requires_grad and x is not self.anchor]

    def configure_model(self) -> None:
        devices.set_up(self.start, self.data, self.trainer, self.hardware)

    def on_fit_start(self) -> None:
        # Only now are the weights final, and the cache is named after them.
        attach_cache(self.model, self.config, self.data.mixture, self.hardware)

    def configure_callbacks(self) -> list[Callback]:
        is_attached = self.schedule in self.trainer.callbacks  # type: ignore[attr-defined]
        return [] if is_attached else [self.schedule, MeanLosses()]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return make_optimizer(self.model, self.balance, self.config.optimizer, self.hardware)

    def training_step(self, batch: Pass, batch_idx: int) -> Tensor:
        if batch.is_first:
            self._begin_step(batch)
        self.has_stepped = False
        loss = 0 * self.anchor
        with in_lockstep(self.model) as zeros:
            for pairs in batch.batches:
                loss = loss + self._weighted_loss(pairs)
        if batch.is_first and ranks.is_leader():
            loss = loss + self.balance.penalty(self._units)
        # Lightning averages over passes and ranks, and each of them holds a share of one mean.
        return (loss + sum(zeros)) * self.trainer.accumulate_grad_batches * ranks.count()

    def _begin_step(self, batch: Pass) -> None:
        # Dropout then depends on the step alone, not on where the run was resumed.
        seeds = np.random.SeedSequence([self.config.seed, self.global_step, ranks.rank()])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        units = dict(zip(batch.units, ranks.total(batch.units.values()), strict=True))
        if self.schedule.progress < self.config.loss.mask_warmup:
            units |= {"caption": 0, "qa": 0}
        counts = {name: units[name if name in TASKS else "pairs"] for name in self.balance.weights}
        self._units = {name: count for name, count in counts.items() if count}
        self._sums: dict[str, Any] = defaultdict(float)
        self._ids: list[str] = []
        self.conflict.begin_step(self.global_step + 1, list(self._units))

    def _weighted_loss(self, batch: Batch) -> Tensor | int:
        """This batch's share of the step's loss."""
        texts = {"captions": "caption", "questions": "qa"}
        unused = {key: () for key, task in texts.items() if task not in self._units}
        losses = self.model(batch.before, batch.after, **batch.labels | unused).losses
        self._check_further_losses(losses, len(batch.ids))
        shares = {k: x.sum() / self._units[k] for k, x in losses.items() if k in self._units}
        self.conflict.add({name: self.scaler.scale(share) for name, share in shares.items()})
        loss = sum(self.balance.weight(name) * share for name, share in shares.items())
        for name, share in {**shares, "loss": loss}.items() if shares else ():
            self._sums[name] += share.detach()
        self._ids += batch.ids
        return loss

    def _check_further_losses(self, losses: Mapping[str, Tensor], pairs: int) -> None:
        weighted = self.config.loss.weights.further
        for name in losses.keys() - {*TASKS, *weighted}:
            fix = f"Add +loss.weights.{name}=WEIGHT."
            raise ChangewiseError(f"The model returns a loss called {name}. {fix}")
        for name in weighted:
            if name not in losses or losses[name].shape != (pairs,):
                raise ChangewiseError(
                    f"loss.weights.{name} needs the model's forward to put one value a pair in "
                    f'outputs.losses["{name}"], with zero for a pair that has no label. '
                    f"It returns: {', '.join(losses)}."
                )

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, closure: Any = None
    ) -> None:
        def passes() -> Tensor | None:
            loss = closure()
            # A step with no labels has no gradients, which the scaler would refuse.
            return loss if self._units else None

        optimizer.step(closure=passes)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        """Stop before a step that is not finite, and log any other."""
        gradients = [x.grad for x in self.trained_parameters() if x.grad is not None]
        self._norm = nn.utils.get_total_norm(gradients).to(self.device)
        names = [*self._units, "loss"] if self._units else []
        sums = [torch.as_tensor(self._sums[name], device=self.device) for name in names]
        *own, norm = torch.stack([*sums, self._norm]).tolist()  # one trip to the device
        losses = dict(zip(names, ranks.total(own), strict=True))
        values = losses | self._gradient_values(norm) if losses else {}
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            self._stop_diverged(broken[0])
        values["lr"] = self.schedule.factor * self.config.optimizer.lr.heads
        values |= self._conflict_values() | self.balance.report(self._units)
        self.balance.observe({name: losses[name] for name in self._units}, self.schedule.progress)
        self.has_stepped, self.step_values = True, {f"train/{k}": x for k, x in values.items()}
        for name, value in values.items():  # `MeanLosses` passes them to the loggers.
            self.log(f"train/{name}", value, prog_bar=name in self._units, logger=False)

    def _gradient_values(self, norm: float) -> dict[str, float]:
        if not self.scaler.is_enabled():
            return {"grad_norm": norm}
        # The scaler skips a step that overflows, and halves the scale. At 1 that is not the cause.
        scale = self.scaler.get_scale()
        is_skipped = not math.isfinite(norm) and scale > 1
        return {"loss_scale": scale} | ({} if is_skipped else {"grad_norm": norm})

    def _conflict_values(self) -> dict[str, float]:
        found, scale = self.conflict.report(), self.scaler.get_scale()
        return {k: x / scale if "norm" in k else x for k, x in found.items() if math.isfinite(x)}

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning's own refuses a fused optimiser under mixed precision."""
        own = self.config.trainer.gradient_clip_val
        limit = own if gradient_clip_val is None else gradient_clip_val
        by_value = gradient_clip_algorithm == "value"
        if limit and not by_value:
            nn.utils.clip_grads_with_norm_(self.trained_parameters(), limit, self._norm)
        if limit := limit if by_value else self.config.optimizer.clip_values:
            nn.utils.clip_grad_value_(self.trained_parameters(), limit)

    def _stop_diverged(self, culprit: str) -> NoReturn:
        cause = {"grad_norm": "gradient", "loss": "joint loss"}.get(culprit, f"{culprit} loss")
        ids = [key for keys in ranks.gather(self._ids) for key in keys]
        raise Diverged(
            f"The {cause} is not finite at step {self.global_step + 1}, on the pairs "
            f"{', '.join(ids)}. That step was not applied, and checkpoints/last.ckpt is "
            "from before it. Check those files, or resume with lower rates under optimizer.lr "
            "or with trainer.precision=fp32."
        )

    def on_validation_epoch_start(self) -> None:
        self.tiles: dict[str, Tile] = {tile.id: tile for tile in self.data.val_tiles}
        self.model.views = 1  # More would take longer, and raise every checkpoint alike.

    def on_test_epoch_start(self) -> None:
        self.tiles = {tile.id: tile for tile in self.data.mixture.split("test")}
        self.model.views = self.config.evaluation.views

    def validation_step(self, batches: list[Batch], batch_idx: int) -> None:
        with out_of_memory(TO_SCORE_IN_LESS):
            self.scores.update(self.predictor.step(batches, self.tiles))

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        self.last_scores = {name: float(x) for name, x in self.scores.compute().items()}
        self.scores.reset()
        main = {f"{split}/{k}": x for k, x in self.last_scores.items() if k.count("/") < 2}
        # Lightning counts steps from 0 unless it is told, and the losses are logged from 1.
        step = {"step": float(self.global_step)} if split == "val" else {}
        self.log_dict(main | step, sync_dist=True)

    def save_model(self, folder: str | Path, state: dict[str, Tensor] | None = None) -> None:
        """Write a model folder, which `changewise.load` opens. Every rank must call this."""
        stored = replace(self.start.stored, state=state or self.model.trained_state())
        ranks.from_leader(lambda: stored.save(Path(folder)))

    def state_dict(self, *, destination: Any = None, prefix: str = "", **_: Any) -> Any:
        """The model's trained tensors. Frozen pretrained weights are named, and not copied."""
        state = {} if destination is None else destination
        state.update({prefix + name: x for name, x in self.model.trained_state().items()})
        return state

    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> None:
        self.model.load_trained_state(state_dict, "The checkpoint")

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *_: Any, **__: Any) -> None:
        """As a part of another module, such as a callback's average, which expects every key."""
        own = [key for key in state_dict if key.startswith(prefix)]
        self.load_state_dict({key.removeprefix(prefix): state_dict.pop(key) for key in own})
        state_dict.update(super().state_dict(prefix=prefix))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(self.start.describe(), format_version=FORMAT_VERSION)
        checkpoint["balance"] = self.balance.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.balance.load_state_dict(checkpoint["balance"])
        if self.trainer.state.fn == "fit":
            if not self.start.is_resumed:
                resuming.refuse_other_pairs(checkpoint, self.start.contents, self.data)
            checkpoint["loops"] = resuming.loops_at(checkpoint["global_step"], self.data.plan)
