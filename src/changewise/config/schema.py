"""A run's whole config, checked before anything is loaded."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
)

from changewise.data_modules.config import AbsolutePath, BudgetConfig, DataConfig
from changewise.data_modules.mixture import parse_datasets
from changewise.distributed.config import HardwareConfig
from changewise.distributed.ranks import SharedError
from changewise.errors import ChangewiseError
from changewise.evaluation.held_out import EvaluationConfig
from changewise.models.base import ModelConfig
from changewise.models.folder import parse_model_config
from changewise.records import TASKS
from changewise.settings import Settings


def seconds_in(duration: str) -> float:
    if not re.fullmatch(r"\d+:\d+:\d+:\d+", duration) or not duration.strip("0:"):
        raise ValueError("Give days:hours:minutes:seconds, such as 00:00:20:00 for 20 minutes")
    days, hours, minutes, seconds = map(int, duration.split(":"))
    return timedelta(days, seconds, hours=hours, minutes=minutes).total_seconds()


def _checked_duration(duration: object) -> str:
    seconds_in(str(duration))
    return str(duration)


Share = Annotated[float, Field(ge=0, lt=1)]
Duration = Annotated[Any, AfterValidator(_checked_duration)]


class Weights(Settings):
    mask: NonNegativeFloat
    caption: NonNegativeFloat
    qa: NonNegativeFloat


class LossConfig(Settings):
    weights: Weights
    dice: NonNegativeFloat
    balance: Literal["fixed", "uncertainty", "dwa"]
    mask_warmup: Share
    log_gradients: bool


class LearningRates(Settings):
    heads: NonNegativeFloat
    adapters: NonNegativeFloat
    backbones: NonNegativeFloat
    llm: NonNegativeFloat
    reader: NonNegativeFloat = 0


class OptimizerConfig(Settings):
    algorithm: Literal["muon", "adamw", "adam"]
    lr: LearningRates
    betas: tuple[Share, Share]
    weight_decay: NonNegativeFloat
    decay_vectors: bool
    clip_values: PositiveFloat | None
    schedule: Literal["cosine", "linear", "poly", "exponential", "halving"]
    warmup: Share


class TrainerConfig(HardwareConfig):
    max_steps: NonNegativeInt | None
    max_epochs: PositiveFloat | None
    max_time: Duration | None
    global_batch: PositiveInt | None
    accumulate_grad_batches: PositiveInt
    gradient_checkpointing: bool
    gradient_clip_val: PositiveFloat | None
    val_every_n_steps: PositiveInt | None
    val_pairs: PositiveInt
    patience: PositiveInt | None
    checkpoint_minutes: NonNegativeFloat
    log_every_n_steps: PositiveInt

    def with_limits(self, budget: BudgetConfig) -> Self:
        """Take the dataset's budget if no limit is set, so that a run records its own."""
        if self.max_steps is not None or self.max_epochs or self.max_time:
            return self
        minutes, seconds = divmod(math.ceil(60 * (budget.minutes or 0)), 60)
        max_time = f"00:00:{minutes:02d}:{seconds:02d}" if budget.minutes else None
        return self.model_copy(update={"max_epochs": budget.epochs, "max_time": max_time})


class CacheConfig(Settings):
    enabled: bool | Literal["auto"]
    root: AbsolutePath
    max_gb: PositiveFloat


class WandbConfig(Settings):
    project: str
    entity: str | None
    group: str | None
    mode: Literal["auto", "online", "offline"]


class LoggerConfig(Settings):
    wandb: WandbConfig | None


class RunConfig(Settings):
    seed: int = Field(ge=0, lt=2**32)
    init_from: AbsolutePath | None
    refit: bool
    data: SerializeAsAny[DataConfig]
    mix: dict[str, SerializeAsAny[DataConfig]]
    model: SerializeAsAny[ModelConfig]
    loss: LossConfig
    optimizer: OptimizerConfig
    trainer: TrainerConfig
    evaluation: EvaluationConfig
    cache: CacheConfig
    logger: LoggerConfig

    @classmethod
    def from_plain(cls, values: Mapping[str, Any]) -> Self:
        """Check a composed config, and leave out each head whose loss has no weight."""
        weights = LossConfig.parse(values["loss"], "loss").weights
        heads = [task for task in TASKS if values["model"].get(task) is not None]
        removed: dict[str, None] = {task: None for task in heads if not getattr(weights, task)}
        model = parse_model_config({**values["model"], **removed})
        if not model.tasks:
            keys = " or ".join(f"loss.weights.{task}" for task in heads)
            raise ChangewiseError(
                f"Every head is turned off. Give {keys} a weight above 0."
                if heads
                else "Every head is turned off under model. Leave at least one of them on."
            )
        data, mix = parse_datasets(values)
        config = cls.parse({**values, "model": model, "data": data, "mix": mix})
        if config.loss.log_gradients and config.trainer.strategy == "fsdp":
            raise ChangewiseError(
                "loss.log_gradients=true needs a backward pass for each task, which "
                "trainer.strategy=fsdp does not allow. Turn one of them off."
            )
        if getattr(model, "llm_captions", False) and config.trainer.strategy == "fsdp":
            raise ChangewiseError(
                "model.caption.writer=llm runs the language model twice in a pass, which "
                "trainer.strategy=fsdp does not allow. Use the caption decoder, or trainer=ddp."
            )
        if "mask" not in model.tasks:  # so that one sweep can hold runs with and without the head
            loss = config.loss.model_copy(update={"mask_warmup": 0})
            config = config.model_copy(update={"loss": loss})
        return config.model_copy(update={"trainer": config.trainer.with_limits(data.budget)})

    def on_devices(self, count: int) -> Self:
        """Settle the global batch, so that a run resumes with the same steps on other devices."""
        size = self.trainer.global_batch or count * self.pairs_per_step
        if size < count:
            raise SharedError(
                f"trainer.global_batch={size} leaves some of the {count} devices without a pair. "
                f"Use {size} devices or fewer, or start a run with a larger batch."
            )
        trainer = self.trainer.model_copy(update={"global_batch": size})
        return self.model_copy(update={"trainer": trainer})

    @property
    def pairs_per_step(self) -> int:
        trainer = self.trainer
        return trainer.global_batch or self.data.batch_size * trainer.accumulate_grad_batches
