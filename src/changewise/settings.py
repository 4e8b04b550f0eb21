"""Checked settings, and the lookup that turns a name in a config into a module."""

import importlib
import importlib.util
import pkgutil
from collections.abc import Mapping
from types import ModuleType
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from changewise.errors import ChangewiseError, suggest


class Settings(BaseModel):
    """A section of the config. Defaults live in `conf/`; the classes hold types and ranges."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Check `values`, naming each wrong one by the key that overrides it."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = [_describe(problem, section) for problem in error.errors()]
            raise ChangewiseError("\n".join(problems)) from error


def _describe(problem: Mapping[str, Any], section: str) -> str:
    key = ".".join(str(part) for part in (section, *problem["loc"]) if part != "")
    if problem["type"] == "missing":
        return f"{key} is not set. Add +{key}=VALUE."
    if problem["type"] == "extra_forbidden":
        return f"{key} is not a setting. Remove it."
    if problem["type"] == "model_type":
        return f"{key} is a section. Set its keys, as in {key}.KEY=VALUE; --cfg job lists them."
    reason = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], dict):  # A whole section would fill the screen.
        return f"{key} is not valid. {reason}."
    return f"{key}={problem['input']} is not valid. {reason}."


def find_module(package: str, name: object, key: str, *needs: str) -> ModuleType:
    """Import `package.name`, or else the user's own `changewise_name`, which defines `needs`.

    Stored configs name modules this way, never by import path, so that opening someone
    else's run cannot run code of their choosing.
    """
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    names = [module.name for module in found if not module.name.startswith("_")]
    if name in names:
        return importlib.import_module(f"{package}.{name}")
    own, unknown = f"changewise_{name}", f"{key}={name} is unknown. {suggest(str(name), names)}"
    if not (name and own.isidentifier()):
        raise ChangewiseError(unknown)
    if not importlib.util.find_spec(own):
        if (bare := str(name).removeprefix("changewise_")) != name:
            raise ChangewiseError(f"{key}={name} is unknown. Leave out the prefix: {key}={bare}")
        raise ChangewiseError(f"{unknown} One of your own needs {own}.py on PYTHONPATH.")
    module = importlib.import_module(own)
    if missing := [need for need in needs if not hasattr(module, need)]:
        raise ChangewiseError(f"{key}={name} needs {' and '.join(missing)} in {own}.py. Add that.")
    return module
