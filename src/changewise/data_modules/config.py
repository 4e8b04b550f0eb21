"""The `data` section of the config. A reader subclasses `DataConfig` to add its own keys."""

import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictInt,
    model_validator,
)

from changewise.data_modules.limits import MAX_CLASSES, MAX_WHOLE_SIDE
from changewise.errors import ChangewiseError
from changewise.settings import Settings, find_module
from changewise.targets import Target

#: Absolute, so that a stored config finds its files from any working directory.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]

MAX_SYNTHETIC_PAIRS = 1_000_000


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("Give the dark value first, and a bright one above it")
    return ends


class AugmentConfig(Settings):
    flips: bool
    colour: float = Field(ge=0, le=1)
    unchanged: float = Field(ge=0, lt=1)
    crop_steps: NonNegativeInt
    extra: list[Target] = Field(default_factory=list)


class TextConfig(Settings):
    """Each source's weight among a step's questions. A stored run without them had only its own."""

    own: NonNegativeFloat = 1
    paraphrases: NonNegativeFloat = 0
    masks: NonNegativeFloat = 0
    denials: NonNegativeFloat = 0
    zero_shot: NonNegativeFloat = 0
    labeller: str | None = None
    covers: list[str] = Field(default_factory=list)

    @property
    def weights(self) -> dict[str, float]:
        return {key: x for key, x in self if isinstance(x, float | int) and x}

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        if not self.weights:
            raise ValueError("Give at least one source a weight above 0")
        if self.zero_shot and not (self.labeller and len(self.covers) > 1):
            raise ValueError("zero_shot needs a labeller, and two or more covers")
        return self


class BudgetConfig(Settings):
    epochs: PositiveFloat
    minutes: PositiveFloat | None


#: A mask's value, a colour such as "red" or "#ff0000", or the name of a class of polygons.
Code = StrictInt | str
Codes = Annotated[list[Code], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
#: What gives polygons their class. None means the usual names, and False that nothing does.
Attribute = str | Literal[False] | None


class LabelConfig(Settings):
    classes: Annotated[dict[str, Codes], Field(min_length=2, max_length=MAX_CLASSES)] | None
    ignore: Codes | None
    attribute: Attribute = None


class DownloadConfig(Settings):
    repo: str
    licence: str


Method = Literal["knowledge", "random", "copy_paste", "self_training"]


class SyntheticConfig(Settings):
    """Any further key is one of a `data` section's, and says how to read the set."""

    model_config = ConfigDict(extra="allow")

    root: AbsolutePath | None
    ratio: Annotated[float, Field(ge=0, le=1)] | None
    method: Method
    count: int = Field(ge=1, le=MAX_SYNTHETIC_PAIRS)
    #: A stored run without this key used the set's rule text.
    rule_text: bool = True
    #: A stored run without this key had a set with no teacher.
    teacher: bool = False

    @property
    def is_used(self) -> bool:
        return self.root is not None if self.ratio is None else self.ratio > 0


class DataConfig(Settings):
    reader: str
    name: str
    root: AbsolutePath
    homepage: str | None
    download: DownloadConfig | None
    signature: list[str]
    skip_problems: bool
    bands: Annotated[list[PositiveInt], Field(min_length=1)] | None
    #: A stored run without this key read its bands in the files' order.
    rgb_first: bool = False
    value_range: Annotated[tuple[float, float], AfterValidator(_rising)] | None
    nodata: float | None
    align: bool
    #: A stored run without these keys removed no shift, and looked for no undeclared scale.
    coregister: bool | None = False
    check_values: bool = False
    labels: LabelConfig
    crop: int = Field(ge=32, le=MAX_WHOLE_SIDE)
    #: A stored run without this key cropped them.
    crop_pairs_with_text: bool = True
    test_fraction: float = Field(ge=0, lt=1)
    weight: PositiveFloat | None
    real_fraction: float = Field(gt=0, le=1)
    real_seed: NonNegativeInt
    unlabelled: bool = False
    synthetic: SyntheticConfig
    notice: str | None
    subject: str | None
    val_fraction: float = Field(gt=0, lt=1)
    batch_size: PositiveInt
    eval_batch_size: PositiveInt
    num_workers: NonNegativeInt | None
    max_captions: PositiveInt
    max_questions: PositiveInt
    text: TextConfig = TextConfig()
    augment: AugmentConfig
    budget: BudgetConfig


def as_typed(text: str) -> str:
    """How an override spells a text, for a message to suggest. Hydra reads 01 as a number."""
    is_word = re.fullmatch(r"(?ia)(?!(?:true|false|null|inf|nan)$)[a-z][\w-]*", text)
    return text if is_word else '"' + text.replace('"', '\\"') + '"'


def find_reader(name: object) -> ModuleType:
    return find_module("changewise.data_modules.readers", name, "data.reader", "read")


def parse_data_config(values: Mapping[str, Any], section: str = "data") -> DataConfig:
    return getattr(find_reader(values.get("reader")), "Config", DataConfig).parse(values, section)


def parse_datasets(values: Mapping[str, Any]) -> tuple[DataConfig, dict[str, DataConfig]]:
    """Check a config's `data` and `mix` sections."""
    mix = values["mix"] or {}
    if not isinstance(mix, dict) or not all(isinstance(entry, dict) for entry in mix.values()):
        raise ChangewiseError(f"mix={mix} is not valid. Add a dataset with +data@mix.NAME=CHOICE.")
    others = {key: parse_data_config(entry, f"mix.{key}") for key, entry in mix.items()}
    data = parse_data_config(values["data"])
    for key, config in others.items():
        if config.synthetic.is_used:
            raise ChangewiseError(f"mix.{key}.synthetic has no effect. Set data.synthetic instead.")
        if key == "synthetic":
            raise ChangewiseError(
                "mix.synthetic would give validation and test pairs, as every mixed dataset does. "
                "Name a synthetic set in data.synthetic.root, or call this one something else."
            )
        if key == data.name:
            raise ChangewiseError(
                f"mix.{key} has the main dataset's name, so split=test_{key} could mean either. "
                "Call it something else."
            )
    return data, others
