"""What a user may ask of a prediction, checked alike for Python, the command and the page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from weakref import WeakValueDictionary

from pydantic import Field, TypeAdapter, ValidationError

from changewise.data_modules.files.folders import is_vector
from changewise.data_modules.files.vectors import Layer, read_layer
from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.errors import ChangewiseError
from changewise.inference.reading import Reading

_MIN_TILE, _MAX_BATCH = 32, 1024
#: A context or a question is read whole, and attention grows with its square.
_MAX_CHARACTERS = 2000
_EXPECTED = {
    "bands": "whole numbers, counted from 1",
    "value_range": "numbers: the dark value, then a bright one above it",
    "nodata": "one number",
    "threshold": "a number between 0 and 1",
    "views": "1, 2, 4 or 8",
    "tile": f"a whole number of pixels from {_MIN_TILE} to {MAX_WHOLE_SIDE:,}",
    "batch_size": f"a whole number of tiles from 1 to {_MAX_BATCH:,}",
    "min_area": "a number of square metres, of 0 or more",
    "exclude_values": "a list of whole numbers",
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
    views: Literal[1, 2, 4, 8] | None = None
    tile: Annotated[int, Field(ge=_MIN_TILE, le=MAX_WHOLE_SIDE)] | None = None
    probabilities: bool = False
    decline: bool = True
    batch_size: Annotated[int, Field(ge=1, le=_MAX_BATCH)] | None = None
    aoi: Sequence[Path] = ()
    exclude: Sequence[Path] = ()
    exclude_values: Sequence[int] = ()
    min_area: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None

    @property
    def marks(self) -> list[Path]:
        return [*self.aoi, *self.exclude]

    @cached_property
    def layers(self) -> dict[Path, Layer]:
        """Those of `aoi` and `exclude` that hold polygons, read once for any number of pairs."""
        return {path: _layer(path) for path in self.marks if is_vector(path)}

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
        for path in request.marks:
            if not path.is_file():
                raise ChangewiseError(f"{path} is not a file. Give one with polygons, or a mask.")
        if request.exclude_values and all(map(is_vector, request.exclude)):
            raise ChangewiseError("--exclude-values goes with --exclude and a raster. Remove it.")
        request.layers  # noqa: B018 (a faulty file is named before a model is loaded)
        return request


#: The intervals of a series have a request each, and share the polygons.
_layers = WeakValueDictionary[tuple[Path, int], Layer]()


def _layer(path: Path) -> Layer:
    key = path.absolute(), path.stat().st_mtime_ns
    _layers[key] = layer = _layers.get(key) or read_layer(path)
    return layer
