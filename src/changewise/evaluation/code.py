"""Which code made a result."""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

PACKAGES = (
    "torch", "pytorch-lightning", "timm", "transformers", "peft", "tokenizers", "albumentations",
    "numpy", "hydra-core",
)  # fmt: skip
#: The keys that can name a module of the user's own.
_PLUG_INS = ("architecture", "backend", "reader")
#: A `_target_` in one of these is not the user's own module.
_LIBRARIES = {
    "changewise", "hydra", "__main__", *sys.stdlib_module_names,
    *(name.replace("-", "_") for name in PACKAGES),
}  # fmt: skip


def code_id(config: Mapping[str, Any]) -> str:
    """A hash of changewise's source, the user's modules that `config` names, and `PACKAGES`.

    A logger cannot change a result. No module is imported, so the config may be a stored one.
    """
    sections = {key: value for key, value in config.items() if key != "logger"}
    names = sorted(set(_named_modules(sections)) - _LIBRARIES)
    sources = [_own_source(), *(_source(name) for name in names if name.isidentifier())]
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


def _named_modules(value: Any, key: object = None) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named_modules(inner, name)
    elif key in _PLUG_INS:
        yield f"changewise_{value}"
    elif key == "_target_":
        yield str(value).partition(".")[0]


@cache
def _own_source() -> bytes:
    return _source("changewise") + repr([metadata.version(name) for name in PACKAGES]).encode()


def _source(module: str) -> bytes:
    if not (spec := util.find_spec(module)):
        return b""
    folders = map(Path, spec.submodule_search_locations or ())
    files = sorted(file for folder in folders for file in folder.rglob("[!.]*.py"))
    if not files and spec.has_location:
        files = [Path(str(spec.origin))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()
