"""The `data` section of the config. A reader subclasses `DataConfig` to add its own keys."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from changewise.settings import Settings

#: Absolute, so that a stored config finds its files from any working directory.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class AugmentConfig(Settings):
    flips: bool
    colour: float = Field(ge=0, le=1)


class BudgetConfig(Settings):
    epochs: PositiveFloat
    minutes: PositiveFloat | None


class DataConfig(Settings):
    reader: str
    root: AbsolutePath
    notice: str | None
    subject: str | None
    val_fraction: float = Field(gt=0, lt=1)
    batch_size: PositiveInt
    eval_batch_size: PositiveInt
    num_workers: NonNegativeInt | None
    max_captions: PositiveInt
    max_questions: PositiveInt
    augment: AugmentConfig
    budget: BudgetConfig
