"""Vision transformers from Hugging Face transformers."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from timm.models import adapt_input_conv
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from changewise.models.backbones import VisionBackbone
from changewise.models.pretrained import NetworkConfig
from changewise.safety import FETCHING_TYPES, SAFE_LOADING


def create_transformers_model(auto: Any, source: NetworkConfig, dtype: Any, **shape: Any) -> Any:
    """`auto` is a class such as AutoModel. `dtype` is for loaded weights, `shape` for random ones.

    Options go into the config. As keywords, they could switch a loader's safeguards off.
    """
    if not source.pretrained:
        if source.name in FETCHING_TYPES:
            raise ValueError("that architecture fetches code or weights as it is built")
        config = AutoConfig.for_model(source.name, **shape, **source.options)
        return auto.from_config(config, trust_remote_code=False)
    folder = source.folder()
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    for key, value in source.options.items():
        if key in SAFE_LOADING or key.startswith("_") or not hasattr(config, key):
            raise ValueError(f"options.{key} is no setting of the architecture")
        setattr(config, key, value)
    return auto.from_pretrained(folder, config=config, dtype=dtype, **SAFE_LOADING)


class Backbone(VisionBackbone):
    network: Any

    def __init__(self, source: NetworkConfig, bands: int) -> None:
        super().__init__()
        self.pretrained = source.pretrained
        with source.explain_failure("a transformers ViT"):
            network = create_transformers_model(AutoModel, source, torch.float32)
            # CLIP and SigLIP also hold a text tower.
            self.network = getattr(network, "vision_model", network)
            self._require_plain()
            config = self.network.config
            if hasattr(config, "mask_ratio"):
                raise ValueError("it hides and shuffles its patches. Take timm's copy of it")
            self.width, self.patch = config.hidden_size, config.patch_size
            _accept_bands(self.network, bands)
        # Some ViTs refuse other image sizes unless asked; the rest always interpolate.
        must_ask = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self._arguments = {"interpolate_pos_encoding": True} if must_ask else {}

    def forward(self, images: Tensor, indices: Sequence[int]) -> list[Tensor]:
        rows, columns = (side // self.patch for side in images.shape[-2:])
        with self.stopping_after(max(indices) + 1):
            output = self.network(images, output_hidden_states=True, **self._arguments)
        states = output.hidden_states
        # State 0 is the embedding, and class and register tokens come before the patches.
        return [states[i + 1][:, -rows * columns :].unflatten(1, (rows, columns)) for i in indices]


def _accept_bands(network: nn.Module, bands: int) -> None:
    """Spread the patch embedding's colour filters over another number of bands, as timm does."""
    patches = next((part for part in network.modules() if isinstance(part, nn.Conv2d)), None)
    if patches is None:
        raise ValueError("it takes ready-cut patches, as NaFlex does. Take a fixed-size variant")
    if patches.in_channels == bands:
        return
    patches.weight = nn.Parameter(adapt_input_conv(bands, patches.weight.detach()))
    patches.in_channels = bands
    for part in network.modules():
        if hasattr(part, "num_channels"):
            part.num_channels = bands  # type: ignore[assignment]
