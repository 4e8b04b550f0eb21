"""Vision transformers from Hugging Face transformers."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from timm.models import adapt_input_conv
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from changewise.models.backbones import VisionBackbone
from changewise.models.pretrained import SAFE_LOADING, Source


class Backbone(VisionBackbone):
    network: Any

    def __init__(self, source: Source, bands: int) -> None:
        super().__init__()
        self.pretrained = source.pretrained
        with source.explain_failure("a transformers ViT"):
            self.network = _load(source)
            if not hasattr(self.network.config, "patch_size") or not self.blocks:
                raise ValueError("it is not a plain vision transformer")
        self.width, self.patch = self.network.config.hidden_size, self.network.config.patch_size
        _accept_bands(self.network, bands)
        # Some ViTs refuse other image sizes unless asked; the rest always interpolate.
        must_ask = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self._arguments = {"interpolate_pos_encoding": True} if must_ask else {}

    def forward(self, images: Tensor, indices: Sequence[int]) -> list[Tensor]:
        rows, columns = (side // self.patch for side in images.shape[-2:])
        states = self.network(images, output_hidden_states=True, **self._arguments).hidden_states
        # State 0 is the embedding, and class and register tokens come before the patches.
        return [states[i + 1][:, -rows * columns :].unflatten(1, (rows, columns)) for i in indices]


def _load(source: Source) -> Any:
    if source.pretrained:
        network = AutoModel.from_pretrained(
            source.folder(), dtype=torch.float32, **source.options, **SAFE_LOADING
        )
    else:
        network = AutoModel.from_config(AutoConfig.for_model(source.name, **source.options))
    return getattr(network, "vision_model", network)  # CLIP and SigLIP also hold a text tower


def _accept_bands(network: nn.Module, bands: int) -> None:
    """Spread the patch embedding's colour filters over another number of bands, as timm does."""
    patches = next(part for part in network.modules() if isinstance(part, nn.Conv2d))
    if patches.in_channels == bands:
        return
    patches.weight = nn.Parameter(adapt_input_conv(bands, patches.weight.detach()))
    patches.in_channels = bands
    for part in network.modules():
        if hasattr(part, "num_channels"):
            part.num_channels = bands  # type: ignore[assignment]
