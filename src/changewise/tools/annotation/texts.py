"""What a pipeline makes of a pair: texts and regions, each with how it came to be."""

import hashlib
import json
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field

from changewise.records import Caption, Origin, Question, Window

FORMAT_VERSION = 1
LETTERS = "ABCD"
Event = Literal["appeared", "disappeared", "altered", "unchanged"]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION


class Vetted(Stored):
    """`stages` says, in order, whether it passed each stage that it reached."""

    id: str
    pair: str
    stages: dict[str, bool] = Field(default_factory=dict)
    reason: str | None = None
    detail: str | None = None
    model: str | None = None
    prompt: str | None = None
    judge: str | None = None
    judge_prompt: str | None = None

    @property
    def passed(self) -> bool:
        return all(self.stages.values())

    def after(self, stage: str, reason: str | None = None, **values: object) -> Self:
        """With the outcome of one more stage, which it fails if there is a `reason`."""
        stages = {**self.stages, stage: reason is None}
        return self.model_copy(update={"stages": stages, "reason": reason, **values})


class Decision(Stored):
    """A person's word on a text. `of` is the fingerprint of the wording that they were shown."""

    id: str
    of: str
    action: Literal["accept", "edit", "reject"]
    text: str | None = None
    answer: str | None = None


class Text(Vetted):
    """A caption or, with an `answer`, a question. A `review` never alters the other fields."""

    text: str
    answer: str | None = None
    kind: str = "caption"
    origin: Origin = "model"
    scores: dict[str, int] = Field(default_factory=dict)
    region: str | None = None
    box: Window | None = None
    options: list[str] = Field(default_factory=list)
    topic: str | None = None
    review: Decision | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Literal["kept", "rejected"]:
        is_kept = self.review.action != "reject" if self.review else self.passed
        return "kept" if is_kept else "rejected"

    @property
    def score(self) -> float | None:
        return sum(self.scores.values()) / len(self.scores) if self.scores else None

    @property
    def fingerprint(self) -> str:
        """Of a choice, without the letters, which move when an earlier pair is finished late."""
        if not self.options:
            return digest([self.text, self.answer])
        right = self.options[LETTERS.index(self.answer or "")]
        return digest([self.text.partition(" A) ")[0], sorted(self.options), right])

    def record(self) -> Caption | Question:
        """As it enters the dataset, once kept."""
        origin = "reviewed" if self.review else self.origin
        words = self.review if self.review and self.review.action == "edit" else self
        if self.answer is None:
            return Caption(words.text or "", origin)
        return Question(self.id, words.text or "", words.answer or "", self.kind, origin)


class Finding(Vetted):
    """What happened in one region. `ranks` and `gain` are those of its `Screening`."""

    box: Window
    area: int
    place: str
    thing: str | None
    event: Event | None
    screener: str | None = None
    ranks: tuple[int, int] | None = None
    gain: float | None = None
    readings: list[dict[str, str | int | None]] = Field(default_factory=list)


class Outcome(Stored):
    """A finished pair. `stamp` tells whether its files have changed since."""

    stamp: str = ""
    skipped: bool = False
    texts: list[Text] = Field(default_factory=list)
    regions: list[Finding] = Field(default_factory=list)


def digest(content: object) -> str:
    """The same in every process, so it also serves to shuffle."""
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()[:16]
