"""What a user may ask of a prediction, checked alike for Python, the command and the page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError

from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.errors import ChangewiseError
from changewise.inference.reading import Reading

_MIN_TILE = 32
#: A context or a question is read whole, and attention grows with its square.
_MAX_CHARACTERS = 2000
_EXPECTED = {
    "bands": "whole numbers, counted from 1",
    "value_range": "numbers: the dark value, then a bright one above it",
    "nodata": "one number",
    "threshold": "a number between 0 and 1",
    "tile": f"a whole number of pixels from {_MIN_TILE} to {MAX_WHOLE_SIDE:,}",
    "questions": "text",
    "context": "text",
}


@dataclass(frozen=True)
class Request:
    """All that `Model.predict` takes beside the images."""

    questions: Sequence[str] = ()
    context: str | None = None
    reading: Reading = field(default_factory=Reading)
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    tile: Annotated[int, Field(ge=_MIN_TILE, le=MAX_WHOLE_SIDE)] | None = None
    probabilities: bool = False
    decline: bool = True

    @classmethod
    def parse(cls, **options: Any) -> Self:
        """Take the options that name a field here or in `Reading`, and leave the others."""
        try:
            request = TypeAdapter(cls).validate_python({**options, "reading": options})
        except ValidationError as error:
            key = next(str(part) for part in error.errors()[0]["loc"] if part != "reading")
            expected = _EXPECTED.get(key, "True or False")
            raise ChangewiseError(f"{key} is {options[key]!r}. Give {expected}.") from None
        if not all(map(str.strip, request.questions)):
            raise ChangewiseError("A question is empty. Write it out, or leave it out.")
        if (length := max(map(len, [request.context or "", *request.questions]))) > _MAX_CHARACTERS:
            raise ChangewiseError(
                f"A question or context has {length:,} characters. Cut it to {_MAX_CHARACTERS:,}."
            )
        return request
