"""One model for change masks, captions and answers on before/after satellite images."""

from importlib import import_module
from typing import Any

from changewise.errors import ChangewiseError

__version__ = "0.1.0"
__all__ = [
    "ChangewiseError",
    "DataModule",
    "Model",
    "Result",
    "Series",
    "TrainingModule",
    "compose",
    "load",
]

#: These are slow to import, so each is imported at its first use. __init__.pyi has their types.
_LAZY = {
    "compose": "config.api",
    "DataModule": "data_modules.module",
    "TrainingModule": "training.module",
    "load": "inference.model",
    "Model": "inference.model",
    "Result": "inference.result",
    "Series": "inference.series",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
