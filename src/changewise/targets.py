"""Hydra's `_target_`: a class that the user names, in a config that this command has composed."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from changewise.errors import ChangewiseError


def _names_a_class(values: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(values.get("_target_"), str):
        raise ValueError("Name its class in _target_, and give its arguments beside that")
    return values


Target = Annotated[dict[str, Any], AfterValidator(_names_a_class)]


def find_targets(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each part of a plain config that would run code, by its key."""
    if isinstance(value, list):
        if any(any(find_targets(item)) for item in value):
            yield key, value
    elif isinstance(value, Mapping):
        if "_target_" in value:
            yield key, value
        else:
            for name, inner in value.items():
                yield from find_targets(inner, f"{key}.{name}".lstrip("."))


def instantiate(value: Any, key: str, kind: type | tuple[type, ...] = object) -> Any:
    """Build the targets in `value`. Never give this what was read from a stored file."""
    import hydra

    if not any(find_targets(value)):
        return value
    try:
        made = hydra.utils.instantiate(value, _convert_="all")
    except hydra.errors.InstantiationException as error:
        cause = " ".join(str(error).splitlines()[:2])
        raise ChangewiseError(f"{key}: {cause}\nCheck its _target_ and its arguments.") from error
    if not isinstance(made, kind):
        needed = (kind if isinstance(kind, tuple) else (kind,))[0].__name__
        raise ChangewiseError(f"{key} gives a {type(made).__name__}. Name a {needed} in _target_.")
    return made
