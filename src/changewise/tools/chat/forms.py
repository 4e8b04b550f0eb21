"""Filling in a JSON schema piece by piece, so that even a tiny model gives a readable reply.

The punctuation and the keys are written for the model. It only picks and writes the values.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

_MAX_OPTIONS = 101
_MAX_ITEMS = 10


class Writer(Protocol):
    """A model in the middle of its reply."""

    def write(self, text: str) -> None:
        """Add `text` as if the model had written it."""

    def choose(self, options: Sequence[str]) -> int:
        """Let the model write one of `options`, of which none starts another."""

    def free_text(self, stop: str) -> str:
        """Let the model write, up to any of the characters in `stop`."""


def fill(schema: Mapping[str, Any], writer: Writer, frames: Mapping[str, str] | None = None) -> str:
    """JSON text. Only a string's length and pattern are not enforced."""
    form = _Form(schema.get("$defs", {}), writer, frames or {})
    return json.dumps(form.value(schema, ""), ensure_ascii=False)


class _Form:
    def __init__(
        self, definitions: Mapping[str, Any], writer: Writer, frames: Mapping[str, str]
    ) -> None:
        self._definitions, self._writer, self._frames = definitions, writer, frames
        self._path: list[str] = []

    def value(self, schema: Mapping[str, Any], end: str) -> Any:
        """Write a value and then `end`, which is what tells 1 from the start of 10."""
        if "$ref" in schema:
            schema = self._definitions[schema["$ref"].rpartition("/")[2]]
        if options := _options(schema):
            written = [f" {json.dumps(option)}{end or ' '}" for option in options]
            return options[self._writer.choose(written)]
        writers = {"object": self._object, "array": self._array, "string": self._string}
        if schema.get("type") not in writers:
            raise TypeError(f"A local model cannot fill in {schema}. Use a bounded integer.")
        value = writers[schema["type"]](schema)
        self._writer.write(end)
        return value

    def _object(self, schema: Mapping[str, Any]) -> dict[str, Any]:
        fields, values = schema["properties"], {}
        for i, (name, field) in enumerate(fields.items(), 1):
            self._writer.write(f'{"{" if i == 1 else " "}"{name}":')
            self._path.append(name)
            values[name] = self.value(field, "}" if i == len(fields) else ",")
            self._path.pop()
        return values

    def _array(self, schema: Mapping[str, Any]) -> list[Any]:
        least = schema.get("minItems", 1)
        self._writer.write(" [")
        items = [self.value(schema["items"], "")]
        while len(items) < schema.get("maxItems", max(least, _MAX_ITEMS)):
            if self._writer.choose([","] if len(items) < least else [",", "]"]):
                return items
            items.append(self.value(schema["items"], ""))
        self._writer.write("]")
        return items

    def _string(self, schema: Mapping[str, Any]) -> str:
        start, _, end = self._frames.get(".".join(self._path), "").partition("{}")
        # A word's token carries the space before it, so that is the model's to write.
        self._writer.write(f' "{start.rstrip()}')
        text = self._writer.free_text(stop='"\n.?!' if end else '"\n').strip()
        self._writer.write(f'{end}"')
        return f"{start}{text}{end}" if text else ""


def _options(schema: Mapping[str, Any]) -> Sequence[Any]:
    if schema.get("type") == "integer" and {"minimum", "maximum"} <= schema.keys():
        numbers = range(schema["minimum"], schema["maximum"] + 1)
        return numbers if len(numbers) <= _MAX_OPTIONS else ()
    if "const" in schema:
        return [schema["const"]]
    return schema.get("enum", [True, False] if schema.get("type") == "boolean" else ())
