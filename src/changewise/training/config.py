"""A run's whole config, checked before anything is loaded."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
)

from changewise.data_modules.config import BudgetConfig, DataConfig
from changewise.data_modules.mixture import parse_datasets
from changewise.errors import ChangewiseError
from changewise.evaluation.held_out import EvaluationConfig
from changewise.models.base import ModelConfig
from changewise.models.folder import parse_model_config
from changewise.models.precision import Accelerator, Precision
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


def _own_name(value: object) -> object:
    """Accept Lightning's names for a device or a precision too."""
    names = {"gpu": "cuda", "32": "fp32", "32-true": "fp32", "bf16-mixed": "bf16"}
    return names.get(str(value), value)


def _one_device(devices: int) -> int:
    if devices != 1:
        raise ValueError("Training uses one device. Choose which with CUDA_VISIBLE_DEVICES")
    return devices


class Weights(Settings):
    mask: NonNegativeFloat
    caption: NonNegativeFloat
    qa: NonNegativeFloat


class LossConfig(Settings):
    weights: Weights
    dice: NonNegativeFloat


class LearningRates(Settings):
    heads: NonNegativeFloat
    adapters: NonNegativeFloat
    backbones: NonNegativeFloat
    llm: NonNegativeFloat


class OptimizerConfig(Settings):
    algorithm: Literal["adamw", "adam"]
    lr: LearningRates
    betas: tuple[Share, Share]
    weight_decay: NonNegativeFloat
    decay_vectors: bool
    clip_values: PositiveFloat | None
    schedule: Literal["cosine", "linear", "poly", "exponential", "halving"]
    warmup: Share


class HardwareConfig(Settings):
    accelerator: Annotated[Accelerator, BeforeValidator(_own_name)]
    precision: Annotated[Precision, BeforeValidator(_own_name)]


class TrainerConfig(HardwareConfig):
    devices: Annotated[int, AfterValidator(_one_device)]
    max_steps: PositiveInt | None
    max_epochs: PositiveFloat | None
    max_time: Duration | None
    accumulate_grad_batches: PositiveInt
    gradient_clip_val: PositiveFloat | None
    val_every_n_steps: PositiveInt | None
    val_pairs: PositiveInt
    patience: PositiveInt | None
    checkpoint_minutes: NonNegativeFloat
    log_every_n_steps: PositiveInt

    def with_limits(self, budget: BudgetConfig) -> Self:
        """Take the dataset's budget if no limit is set, so that a run records its own."""
        if self.max_steps or self.max_epochs or self.max_time:
            return self
        minutes, seconds = divmod(math.ceil(60 * (budget.minutes or 0)), 60)
        max_time = f"00:00:{minutes:02d}:{seconds:02d}" if budget.minutes else None
        return self.model_copy(update={"max_epochs": budget.epochs, "max_time": max_time})


class WandbConfig(Settings):
    project: str
    entity: str | None
    group: str | None
    mode: Literal["auto", "online", "offline"]


class LoggerConfig(Settings):
    wandb: WandbConfig | None


class RunConfig(Settings):
    seed: int = Field(ge=0, lt=2**32)
    data: SerializeAsAny[DataConfig]
    mix: dict[str, SerializeAsAny[DataConfig]]
    model: SerializeAsAny[ModelConfig]
    loss: LossConfig
    optimizer: OptimizerConfig
    trainer: TrainerConfig
    evaluation: EvaluationConfig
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
        return config.model_copy(update={"trainer": config.trainer.with_limits(data.budget)})

    @property
    def pairs_per_step(self) -> int:
        return self.data.batch_size * self.trainer.accumulate_grad_batches
