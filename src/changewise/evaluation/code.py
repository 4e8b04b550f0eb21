"""Which code made a result."""

import hashlib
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


def code_id(config: Mapping[str, Any]) -> str:
    """A hash of changewise's source, the user's modules that `config` names, and `PACKAGES`."""
    own = (f"changewise_{name}" for name in sorted(set(_named_modules(config))))
    sources = [_own_source(), *(_source(name) for name in own if name.isidentifier())]
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


def _named_modules(section: Mapping[str, Any]) -> Iterator[str]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _named_modules(value)
        elif key in _PLUG_INS and isinstance(value, str):
            yield value


@cache
def _own_source() -> bytes:
    return _source("changewise") + repr([metadata.version(name) for name in PACKAGES]).encode()


def _source(module: str) -> bytes:
    if not (spec := util.find_spec(module)):
        return b""
    folders = map(Path, spec.submodule_search_locations or ())
    files = sorted(file for folder in folders for file in folder.rglob("[!.]*.py"))
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, files or [Path(str(spec.origin))]))
    ).digest()
