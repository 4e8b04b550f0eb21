"""The forms of the pipelines' replies."""

from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, Field, create_model

from changewise.tools.chat import Structured

Words = Annotated[str, AfterValidator(lambda text: " ".join(text.split()))]


class Exchange(Structured):
    question: Words
    answer: Words


def mark(highest: int) -> Any:
    return Annotated[int, Field(ge=1, le=highest)]


@cache
def keyed(names: tuple[str, ...], value: Any) -> type[Structured]:
    """A value under each name. Unlike a list's items, none can be skipped or taken for another."""
    fields: dict[str, Any] = dict.fromkeys(names, (value, ...))
    return create_model("Reply", __base__=Structured, **fields)


def numbered(word: str, count: int) -> tuple[str, ...]:
    return tuple(f"{word}_{number}" for number in range(1, count + 1))
