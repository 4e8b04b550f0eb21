"""A run's whole config, checked before torch is imported."""

import ast
import math
import re
from collections.abc import Mapping
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
)

from changewise.data_modules.config import AbsolutePath, BudgetConfig, DataConfig, parse_datasets
from changewise.distributed.config import HardwareConfig
from changewise.errors import ChangewiseError, SharedError, require_extra, suggest
from changewise.evaluation.config import EvaluationConfig
from changewise.models.configs import is_built_in, parse_model_config
from changewise.models.configs.base import ModelConfig
from changewise.records import TASKS
from changewise.settings import Settings
from changewise.targets import Target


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


class _Extensible(Settings):
    """A section that takes further keys, with a plus sign."""

    model_config = ConfigDict(extra="allow")

    @property
    def further(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Weights(_Extensible):
    __pydantic_extra__: dict[str, NonNegativeFloat]
    mask: NonNegativeFloat
    caption: NonNegativeFloat
    qa: NonNegativeFloat


class LossConfig(Settings):
    weights: Weights
    dice: NonNegativeFloat
    balance: Literal["fixed", "uncertainty", "dwa"]
    mask_warmup: Share
    log_gradients: bool


class LearningRates(_Extensible):
    __pydantic_extra__: dict[str, NonNegativeFloat]
    heads: NonNegativeFloat
    adapters: NonNegativeFloat
    backbones: NonNegativeFloat
    llm: NonNegativeFloat
    reader: NonNegativeFloat = 0


class OptimizerConfig(Settings):
    algorithm: Literal["muon", "adamw", "adam"]
    muon: list[str] = Field(default_factory=lambda: ["heads", "llm"])
    lr: LearningRates
    betas: tuple[Share, Share]
    weight_decay: NonNegativeFloat
    decay_vectors: bool
    clip_values: PositiveFloat | None
    schedule: Literal["cosine", "linear", "poly", "exponential", "halving"]
    warmup: Share


class TrainerConfig(HardwareConfig, _Extensible):
    """Any further key is an argument of Lightning's Trainer."""

    trains: ClassVar[bool] = True

    max_steps: NonNegativeInt | None
    max_epochs: PositiveFloat | None
    max_time: Duration | None
    global_batch: PositiveInt | None
    accumulate_grad_batches: PositiveInt
    gradient_checkpointing: bool
    compile: bool = False
    gradient_clip_val: PositiveFloat | None
    val_every_n_steps: PositiveInt | None
    val_pairs: PositiveInt
    patience: PositiveInt | None
    checkpoint_minutes: NonNegativeFloat
    log_every_n_steps: PositiveInt

    @property
    def has_own_interval(self) -> bool:
        return bool(self.further.keys() & {"val_check_interval", "check_val_every_n_epoch"})

    def check_arguments(self) -> None:
        if self.has_own_interval and self.val_every_n_steps:
            raise ChangewiseError(
                "trainer.val_every_n_steps and Lightning's own keys both say when to validate. "
                "Remove one of them."
            )
        for name in self.further:
            if name in ("callbacks", "logger"):
                raise ChangewiseError(f"trainer.{name} has a section: +{name}.NAME._target_=CLASS.")
            if name not in (known := _trainer_arguments()):
                hint = suggest(name, {*known, *TrainerConfig.model_fields})
                raise ChangewiseError(f"trainer.{name} is not a setting. {hint}")

    def with_limits(self, budget: BudgetConfig) -> Self:
        """Take the dataset's budget if no limit is set, so that a run records its own."""
        if self.max_steps is not None or self.max_epochs or self.max_time:
            return self
        minutes, seconds = divmod(math.ceil(60 * (budget.minutes or 0)), 60)
        max_time = f"00:00:{minutes:02d}:{seconds:02d}" if budget.minutes else None
        return self.model_copy(update={"max_epochs": budget.epochs, "max_time": max_time})


def _trainer_arguments() -> list[str]:
    """Read off Lightning's source, since importing it takes seconds."""
    package = find_spec("pytorch_lightning")
    source = Path(str(package and package.origin)).with_name("trainer") / "trainer.py"
    functions = (x for x in ast.walk(ast.parse(source.read_bytes())) if type(x) is ast.FunctionDef)
    constructor = next(function for function in functions if function.name == "__init__")
    return [argument.arg for argument in constructor.args.kwonlyargs]


class CacheConfig(Settings):
    enabled: bool | Literal["auto"]
    root: AbsolutePath
    max_gb: PositiveFloat


class WandbConfig(Settings):
    project: str
    entity: str | None
    group: str | None
    mode: Literal["auto", "online", "offline"]


class LoggerConfig(_Extensible):
    __pydantic_extra__: dict[str, Target]
    wandb: WandbConfig | None
    tensorboard: bool = False


class RunConfig(Settings):
    #: Only a record: the sections hold what it set.
    recipe: str | None = None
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
    callbacks: dict[str, Target] = Field(default_factory=dict)

    @classmethod
    def from_plain(cls, values: Mapping[str, Any]) -> Self:
        """Check a composed config, and leave out each head whose loss has no weight."""
        values = {
            k: v for k, v in values.items() if v is not None or k not in ("run_dir", "resume")
        }
        for name in ("data", "model", "loss"):
            if not isinstance(values.get(name), dict):
                raise ChangewiseError(f"{name} is a section. Set its keys, as in {name}.KEY=VALUE.")
        model = _without_unweighted_heads(values["model"], LossConfig.parse(values["loss"], "loss"))
        data, mix = parse_datasets(values)
        if isinstance(scoring := values.get("evaluation"), dict) and scoring.get("views") == "auto":
            # A model that never saw a turned pair may find nothing in one.
            values["evaluation"] = scoring | {"views": 4 if data.augment.flips else 1}
        config = cls.parse({**values, "model": model, "data": data, "mix": mix})
        config._check_across_sections()
        if "mask" not in model.tasks:  # so that one sweep can hold runs with and without the head
            config = config.changed("loss", mask_warmup=0)
        return config.model_copy(update={"trainer": config.trainer.with_limits(data.budget)})

    def _check_across_sections(self) -> None:
        self.trainer.check_arguments()
        if self.logger.tensorboard:
            require_extra("tensorboard", "tensorboard")
        if self.loss.log_gradients and self.trainer.strategy == "fsdp":
            raise ChangewiseError(
                "loss.log_gradients=true needs a backward pass for each task, which "
                "trainer.strategy=fsdp does not allow. Turn one of them off."
            )
        if self.loss.log_gradients and self.trainer.compile:
            raise ChangewiseError(
                "loss.log_gradients=true needs a backward pass for each task, and "
                "trainer.compile=true frees its buffers in the first. Turn one of them off."
            )
        for name in self.loss.weights.further if is_built_in(self.model) else ():
            raise ChangewiseError(
                f"loss.weights.{name} weighs no loss of this model. {suggest(name, TASKS)}"
            )
        groups = dict(self.optimizer.lr)
        for name in self.optimizer.lr.further if is_built_in(self.model) else ():
            hint = suggest(name, LearningRates.model_fields)
            raise ChangewiseError(f"optimizer.lr.{name} is the rate of no part. {hint}")
        for name in set(self.optimizer.muon) - groups.keys():
            raise ChangewiseError(f"optimizer.muon names {name}. {suggest(name, groups)}")

    def changed(self, section: str, **values: Any) -> Self:
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})

    def on_devices(self, count: int) -> Self:
        """Settle the global batch, so that a run resumes with the same steps on other devices."""
        size = self.trainer.global_batch or count * self.pairs_per_step
        if size < count:
            raise SharedError(
                f"trainer.global_batch={size} leaves some of the {count} devices without a pair. "
                f"Use {size} devices or fewer, or start a run with a larger batch."
            )
        return self.changed("trainer", global_batch=size)

    @property
    def pairs_per_step(self) -> int:
        trainer = self.trainer
        return trainer.global_batch or self.data.batch_size * trainer.accumulate_grad_batches


def _without_unweighted_heads(values: Mapping[str, Any], loss: LossConfig) -> ModelConfig:
    heads = [task for task in TASKS if values.get(task) is not None]
    removed: dict[str, None] = {task: None for task in heads if not getattr(loss.weights, task)}
    model = parse_model_config({**values, **removed})
    if not model.tasks:
        keys = " or ".join(f"loss.weights.{task}" for task in heads)
        raise ChangewiseError(
            f"Every head is turned off. Give {keys} a weight above 0."
            if heads
            else "Every head is turned off under model. Leave at least one of them on."
        )
    return model
