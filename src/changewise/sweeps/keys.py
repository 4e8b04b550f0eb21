"""Which keys decide a result. Each function takes a plain config, or the overrides that made it."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from changewise.config.catalogue import flatten
from changewise.files import hash_whole
from changewise.records import TASKS, Task

Overrides = dict[str, str]
Config = dict[str, Any]

#: Keys that say how tasks combine, which a task that trains alone has no use for.
JOINT = ("loss.weights", "loss.balance", "loss.mask_warmup")
#: Keys that cannot change a result.
INCIDENTAL = (
    "logger", "data.num_workers", "trainer.checkpoint_minutes", "trainer.log_every_n_steps",
    "cache.root", "cache.max_gb",
)  # fmt: skip
_DATA_PATH = re.compile(r"\+*(data|mix)(\..+)?\.(root|images|annotations)(\..+)?")


def digest(content: object) -> str:
    """A short hash of plain data, in which 1 and 1.0 are the same."""
    plain = json.loads(json.dumps(content, default=str), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:10]


def is_under(key: str, *sections: str) -> bool:
    """Whether `key` is one of `sections` or lies in one, as `+a.b` and `a/b` lie in `a`."""
    path = key.lstrip("+~").replace("/", ".")
    return any(path == section or path.startswith(f"{section}.") for section in sections)


def is_data_path(key: str) -> bool:
    return bool(_DATA_PATH.fullmatch(key))


def under(values: Mapping[str, Any], *sections: str) -> dict[str, Any]:
    """The values in `sections`, by their dotted keys."""
    return {key: value for key, value in flatten(values) if is_under(key, *sections)}


def without(values: Mapping[str, Any], *sections: str) -> dict[str, Any]:
    """The values outside `sections`, by their dotted keys."""
    return {key: value for key, value in flatten(values) if not is_under(key, *sections)}


def portable(values: Mapping[str, Any]) -> dict[str, Any]:
    """What decides a result, with no path in it. Starting weights stand as their hash."""
    found = {k: v for k, v in without(values, *INCIDENTAL).items() if not is_data_path(k)}
    starts = under(found, "init_from", "model.weights")
    return found | {key: _hash_weights(path) for key, path in starts.items() if path}


def _hash_weights(text: str) -> list[str] | str:
    path = absolute(text)
    in_folder = sorted([*path.glob("*.safetensors"), *path.glob("model/*.safetensors")])
    return [hash_whole(file) for file in ([path] if path.is_file() else in_folder)] or str(path)


def absolute(path: str) -> Path:
    # Unlike Path's methods, these leave a bad path for the config's check to refuse.
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def heads_of(config: Config) -> list[Task]:
    """The heads that are on. A weight of 0 removes its head."""
    model, values = config.get("model", {}), dict(flatten(config))
    return [x for x in TASKS if model.get(x) is not None and values.get(f"loss.weights.{x}") != 0]


def as_words(overrides: Overrides) -> list[str]:
    return [key if key.startswith("~") else f"{key}={text}" for key, text in overrides.items()]
