"""A run can start from another project's weight file. Nothing in that file is executed.

`model.weights=FILE` replaces the download of ChangeFormer's or Change3D's backbone. The file is
read only when a run starts, and keeps its own licence. For other numbers of bands, its colour
filters are reused. Pixels are scaled as in the papers: from -1 to 1 for masks, and by ImageNet's
statistics for captions. `model.encoder.pretrained=false` starts at random instead, and every result
then says so.

To score a published checkpoint as it is, train for no steps and then evaluate:

    changewise train model=changeformer model.weights=best_ckpt.pt trainer.max_steps=0 data=levir_cd
"""

import logging
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from timm.models import adapt_input_conv
from torch import Tensor, nn
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from changewise.errors import ChangewiseError
from changewise.models.base import Normalisation
from changewise.models.baselines.downloads import OR_AT_RANDOM
from changewise.models.configs.baselines import PublishedConfig

log = logging.getLogger(__name__)

Tensors = dict[str, Tensor]

#: Named outright, because torch cannot list what a file from before its version 1.6 holds.
_NUMPY = {"numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"}


def signed_range(bands: int) -> Normalisation:
    """Pixels from -1 to 1, as ChangeFormer and Change3D take them."""
    return Normalisation(mean=[0.5] * bands, std=[0.5] * bands)


class _Misfit(Exception):
    """Why a file's tensors are not a model's."""


@dataclass(frozen=True)
class PublishedWeights:
    """A kind of file: what to call it, the key of its tensors, and its name for each layer.

    The first of `layers` reads the image. Names that start with one of `unused` are passed over.
    `convert` gives the file's tensors the form of ours.
    """

    description: str
    section: str
    layers: Mapping[str, str]
    unused: tuple[str, ...] = ()
    convert: Callable[[Tensors], Tensors] = dict

    def tensors_in(self, stored: object) -> Tensors:
        """Those under `section`, or at the top level, without `DataParallel`'s prefix."""
        state = stored.get(self.section, stored) if isinstance(stored, Mapping) else None
        items = state.items() if isinstance(state, Mapping) else ()
        return {str(name).removeprefix("module."): x for name, x in items if isinstance(x, Tensor)}

    def describes(self, stored: object) -> bool:
        return f"{next(iter(self.layers.values()))}.weight" in self.tensors_in(stored)

    def state_for(self, own: Tensors, stored: object) -> Tensors:
        """A tensor for each of `own` that lies in `layers`."""
        found, state = self.convert(self.tensors_in(stored)), dict[str, Tensor]()
        for layer, their_layer in self.layers.items():
            for key in (key for key in own if key == layer or key.startswith(f"{layer}.")):
                name, shape = their_layer + key.removeprefix(layer), tuple(own[key].shape)
                tensor = found.pop(name, own[key] if key.endswith("batches_tracked") else None)
                if tensor is None:
                    raise _Misfit(f"it has no tensor {name}")
                state[key] = tensor if state else _for_bands(tensor, shape[1])
                if state[key].shape != shape:
                    raise _Misfit(f"{name} has the shape {tuple(tensor.shape)}, not {shape}")
        if extra := [name for name in found if not name.startswith(self.unused)]:
            raise _Misfit(f"{len(extra)} of its tensors would be left out, such as {extra[0]}")
        return state


def load_published(model: nn.Module, config: PublishedConfig, *kinds: PublishedWeights) -> None:
    """Fill every layer that the starting file's kind has, or refuse and change none."""
    if not (path := config.starting_file()):
        log.info("Starting from random weights, unlike the paper (model.encoder.pretrained=false)")
        return
    stored, own = _read(path), model.state_dict()
    kind = next((kind for kind in kinds if kind.describes(stored)), kinds[0])
    try:
        state = kind.state_for(own, stored)
    except _Misfit as cause:
        source, fix = config.backbone.name, f"Keep the preset's encoder, {OR_AT_RANDOM}"
        if config.weights:
            wanted = " or ".join(dict.fromkeys(kind.description for kind in kinds))
            source, fix = f"model.weights={path}", f"Give {wanted}, and use the full-size preset"
        raise ChangewiseError(f"{source} does not fit this model: {cause}. {fix}.") from cause
    model.load_state_dict(state, strict=False)
    log.info("Starting from %s: %d of %d tensors", path, len(state), len(own))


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


def _read(path: Path) -> object:
    try:
        named = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        stand_ins: list[Any] = [
            (_SkippedNumber if name.startswith("numpy.") else _SkippedObject, name)
            for name in _NUMPY.union(named)
        ]
        with safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ChangewiseError(
            f"{path} cannot be read as a PyTorch weight file. It is damaged, is of another kind, "
            "or cannot be opened without running code. Unpack it if it is an archive, or else "
            "delete it and download it again."
        ) from error
