"""What is asked of a chat model, and what comes back."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
import PIL.Image
from pydantic import BaseModel, ConfigDict


class Structured(BaseModel):
    """The form of a reply. It is strict, so that `true` or 7.5 is never read as a whole mark."""

    # Hosted APIs want a closed schema, but a reply that adds a key is still readable.
    model_config = ConfigDict(
        strict=True, frozen=True, json_schema_extra={"additionalProperties": False}
    )


S = TypeVar("S", bound=Structured)
Status = Literal["ok", "unreadable", "failed"]


class NoReply(Exception):
    """One request failed. Others may still succeed."""


class Declined(NoReply):
    """The model or its provider's filter will not answer. It counts as an unreadable reply."""


class CutOff(NoReply):
    """What was written so far may be a draft, so none of it is used."""

    def __init__(self) -> None:
        super().__init__("the reply was cut off at the limit on its tokens, --max-tokens")


@dataclass(frozen=True)
class Image:
    png: bytes

    @classmethod
    def from_array(cls, pixels: np.ndarray) -> Self:
        """From 8-bit (H, W, 3) or (H, W) values."""
        buffer = io.BytesIO()
        PIL.Image.fromarray(pixels).save(buffer, "PNG")
        return cls(buffer.getvalue())

    def open(self) -> PIL.Image.Image:
        return PIL.Image.open(io.BytesIO(self.png)).convert("RGB")


@dataclass(frozen=True)
class Request(Generic[S]):
    """One user turn, whose reply is JSON of that `form`.

    Requests that differ only in `repeat` are asked and cached separately. `frames` help
    a small local model with a form's strings: {"item.question": "Where {}?"} leaves it only the
    gap to fill. An endpoint never sees them.
    """

    parts: tuple[str | Image, ...]
    form: type[S]
    temperature: float = 0
    repeat: int = 0
    frames: Mapping[str, str] = field(default_factory=dict)

    @property
    def schema(self) -> dict[str, Any]:
        return self.form.model_json_schema()

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]


@dataclass(frozen=True)
class Reply(Generic[S]):
    """`text` is what the model wrote, or else why it "failed". Only "ok" has a `value`."""

    status: Status
    text: str
    value: S | None = None


def quote(text: str) -> str:
    """Untrusted text as a one-line JSON string, with no brackets that could open a tag or turn."""
    quoted = json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)
    return re.sub(r"[<>\[\]{}\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", quoted)


def read_reply(text: str, form: type[S]) -> Reply[S]:
    """Find the answer amid any prose. Two answers that disagree are as unreadable as none."""
    answer = text.rpartition("</think>")[2].partition("<think>")[0].strip()
    values = list(_values(answer, form))
    if values and all(value == values[0] for value in values):
        return Reply("ok", text, values[0])
    return Reply("unreadable", text)


def _values(text: str, form: type[S]) -> Iterator[S]:
    decoder, end = json.JSONDecoder(strict=False), 0
    for start in re.finditer(r'\{\s*"', text):
        if start.start() >= end:
            with suppress(ValueError, RecursionError):
                found, end = decoder.raw_decode(text, start.start())
                yield form.model_validate_json(json.dumps(found))
