"""The plain data that readers yield and models predict."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:  # importing numpy would double the time that --help takes
    import numpy as np

Task = Literal["mask", "caption", "qa"]
Origin = Literal["dataset", "rule", "model", "reviewed"]

TASKS: tuple[Task, ...] = ("mask", "caption", "qa")
#: From least to most held out. A dataset may have further splits, such as test_north.
SPLITS = ("train", "val", "test")

#: The mask value of a pixel with no label. It counts in neither losses nor scores.
IGNORE = 255
#: What a synthetic set with a teacher says, and so do the results of a run on it.
UNLABELLED_NOTE = "The synthetic set uses unlabelled pairs. Any masks of theirs are model-labelled."
#: The `start` of a run with no pretrained part. Its results say so.
RANDOM_START = "random weights"


@dataclass(frozen=True, slots=True)
class Caption:
    text: str
    origin: Origin = "dataset"


@dataclass(frozen=True, slots=True)
class Question:
    """A question with its reference answer.

    `kind` groups questions in scores. JL1's eight are existence, location, description,
    magnitude, temporal, causation, comparison and detail; rules also ask for a count.
    """

    id: str
    text: str
    answer: str
    kind: str = "other"
    origin: Origin = "dataset"


class Window(NamedTuple):
    """A rectangle of an image, in pixels."""

    top: int
    left: int
    height: int
    width: int


@dataclass(frozen=True, slots=True)
class Pair:
    """Two dates of one place, with whatever labels they have.

    `id` is unique within a dataset. Pairs that share a `scene` stay on one side of a split.
    A date is an image file, or a folder with one file a band. `cover` is a land-cover map of each
    date, which can stand in for `mask`. With a `window`, the pair is that part of its files.
    """

    id: str
    scene: str
    before: Path
    after: Path
    mask: Path | None = None
    captions: tuple[Caption, ...] = ()
    questions: tuple[Question, ...] = ()
    cover: tuple[Path, Path] | None = None
    window: Window | None = None

    @property
    def label_files(self) -> tuple[Path, ...]:
        return (*([self.mask] if self.mask else []), *(self.cover or ()))


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong with a dataset. The message names the files, the cause and the fix.

    It is `serious` if it would make training or scores wrong. `pairs` are the ids of the pairs
    to leave out, for whoever chooses to go on regardless.
    """

    kind: str
    message: str
    serious: bool = True
    pairs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Corpus:
    """A dataset's pairs by split (train, val, test), and the caveats its results must carry."""

    name: str
    splits: dict[str, list[Pair]]
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True, slots=True)
class Legend:
    """The classes of a semantic dataset, unchanged first. `per_date` means a map for each date."""

    names: tuple[str, ...]
    per_date: bool

    @property
    def maps(self) -> int:
        return 2 if self.per_date else 1


@dataclass(slots=True)
class Prediction:
    """What a model says about one pair: a boolean (H, W) mask, a caption, an answer a question.

    With a `Legend`, `classes` is (maps, H, W), and 0 wherever the mask is off.
    """

    mask: "np.ndarray | None" = None
    caption: str | None = None
    answers: list[str] = field(default_factory=list)
    classes: "np.ndarray | None" = None
