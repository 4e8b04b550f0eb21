"""Starting from another project's weight file: its tensors are read, and nothing in it runs."""

import logging
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from timm.models import adapt_input_conv
from torch import Tensor, nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from changewise.errors import ChangewiseError
from changewise.models.base import Normalisation

log = logging.getLogger(__name__)

#: Named outright, because torch cannot list what a file from before its version 1.6 holds.
_NUMPY = {"numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"}


def signed_range(bands: int) -> Normalisation:
    """Pixels from -1 to 1, as ChangeFormer and Change3D take them."""
    return Normalisation(mean=[0.5] * bands, std=[0.5] * bands)


@dataclass(frozen=True)
class PublishedWeights:
    """A kind of file: what to call it, the key of its tensors, and its name for each layer.

    The first of `layers` reads the image. Names that start with one of `unused` are passed over.
    """

    description: str
    section: str
    layers: Mapping[str, str]
    unused: tuple[str, ...] = ()

    def load_into(self, model: nn.Module, file: str) -> None:
        """Fill every layer in `layers`, or refuse and change none."""
        found, state = _read_tensors(Path(file).expanduser(), self.section), {}
        for index, (layer, their_layer) in enumerate(self.layers.items()):
            for key, own in model.get_submodule(layer).state_dict().items():
                name = f"{their_layer}.{key}"
                tensor = found.pop(name, own if key.endswith("batches_tracked") else None)
                if tensor is None:
                    raise self._misfit(file, f"it has no tensor {name}")
                if (index, key) == (0, "weight"):
                    tensor = _for_bands(tensor, own.shape[1])
                if tensor.shape != own.shape:
                    cause = f"{name} has the shape {tuple(tensor.shape)}, not {tuple(own.shape)}"
                    raise self._misfit(file, cause)
                state[f"{layer}.{key}"] = tensor
        if extra := [name for name in found if not name.startswith(self.unused)]:
            cause = f"{len(extra)} of its tensors would be left out, such as {extra[0]}"
            raise self._misfit(file, cause)
        model.load_state_dict(state, strict=False)
        log.info("Starting from %d tensors in %s", len(state), file)

    def _misfit(self, file: str, cause: str) -> ChangewiseError:
        return ChangewiseError(
            f"model.weights={file} does not fit this model: {cause}. Give {self.description}, "
            "and use the full-size preset."
        )


def _for_bands(weight: Tensor, bands: int) -> Tensor:
    """Reuse colour filters (out, 3, ...) for another number of bands."""
    if weight.ndim < 4 or weight.shape[1] != 3:
        return weight
    return adapt_input_conv(bands, weight.flatten(2, -2)).unflatten(2, weight.shape[2:-1])


class _SkippedNumber:
    """Stands in for a numpy value, such as a checkpoint's best score."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


class _SkippedObject:
    """Stands in for any other class or function. torch lets only its own mappings take items."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def _read_tensors(path: Path, section: str) -> dict[str, Tensor]:
    """The tensors under `section`, or at the top level, without `DataParallel`'s prefix."""
    if not path.is_file():
        raise ChangewiseError(f"model.weights={path} is not a file. Give the weight file's path.")
    try:
        named = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        stand_ins: list[Any] = [
            (_SkippedNumber if name.startswith("numpy.") else _SkippedObject, name)
            for name in _NUMPY.union(named)
        ]
        with safe_globals(stand_ins):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ChangewiseError(
            f"model.weights={path} cannot be read as a PyTorch weight file. It is damaged, is of "
            "another kind, or cannot be opened without running code. Download it again."
        ) from error
    state = stored.get(section, stored) if isinstance(stored, Mapping) else None
    items = state.items() if isinstance(state, Mapping) else ()
    return {str(name).removeprefix("module."): x for name, x in items if isinstance(x, Tensor)}
