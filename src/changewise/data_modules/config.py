"""The `data` section of the config. A reader subclasses `DataConfig` to add its own keys."""

from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictInt,
)

from changewise.data_modules.limits import MAX_CLASSES, MAX_WHOLE_SIDE
from changewise.settings import Settings

#: Absolute, so that a stored config finds its files from any working directory.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("Give the dark value first, and a bright one above it")
    return ends


class AugmentConfig(Settings):
    flips: bool
    colour: float = Field(ge=0, le=1)


class BudgetConfig(Settings):
    epochs: PositiveFloat
    minutes: PositiveFloat | None


#: A mask's value, or a colour such as "red" or "#ff0000".
Code = StrictInt | str
Codes = Annotated[list[Code], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]


class LabelConfig(Settings):
    classes: Annotated[dict[str, Codes], Field(min_length=2, max_length=MAX_CLASSES)] | None
    ignore: Codes | None


class DownloadConfig(Settings):
    repo: str
    licence: str


class DataConfig(Settings):
    reader: str
    name: str
    root: AbsolutePath
    homepage: str | None
    download: DownloadConfig | None
    signature: list[str]
    skip_problems: bool
    bands: Annotated[list[PositiveInt], Field(min_length=1)] | None
    value_range: Annotated[tuple[float, float], AfterValidator(_rising)] | None
    nodata: float | None
    align: bool
    labels: LabelConfig
    crop: int = Field(ge=32, le=MAX_WHOLE_SIDE)
    test_fraction: float = Field(ge=0, lt=1)
    weight: PositiveFloat | None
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
