"""Vision transformers from timm."""

import inspect
from collections.abc import Sequence
from typing import Any

import timm
from timm.models import build_model_with_cfg
from torch import Tensor, nn

from changewise.models.backbones import VisionBackbone
from changewise.models.pretrained import NetworkConfig

#: timm takes these in one list with the architecture's. It drops them from a base's `model_args`.
_LOADER_KEYWORDS = {
    name
    for loader in (timm.create_model, build_model_with_cfg)
    for name in inspect.signature(loader).parameters
}


def create_timm_model(source: NetworkConfig, bands: int, **arguments: Any) -> nn.Module:
    if keywords := sorted(_LOADER_KEYWORDS & source.options.keys()):
        raise ValueError(f"options.{keywords[0]} is no setting of the architecture")
    name = source.name
    if source.pretrained:
        name = f"local-dir:{(folder := source.folder())}"
        pickles = [*folder.glob("*.bin"), *folder.glob("*.pth")]
        if pickles and not (folder / "model.safetensors").is_file():
            raise ValueError(f"it has no model.safetensors, so timm may read {pickles[0].name}")
    elif ":" in name:
        raise ValueError("with pretrained=false, the name must be an architecture's")
    return timm.create_model(name, source.pretrained, in_chans=bands, **source.options, **arguments)


class Backbone(VisionBackbone):
    network: Any

    def __init__(self, source: NetworkConfig, bands: int) -> None:
        super().__init__()
        self.pretrained = source.pretrained
        with source.explain_failure("a timm ViT"):
            try:
                network = create_timm_model(source, bands, num_classes=0, dynamic_img_size=True)
            except TypeError as error:
                if "dynamic_img_size" not in str(error):
                    raise
                raise ValueError("it is not a ViT that takes images of any size") from error
            self.network = network
            self._require_plain()
            self.width = self.network.embed_dim
            self.patch = self.network.patch_embed.patch_size[0]
        # EVA-02 and its kin otherwise read `qkv.weight` themselves, which passes an adapter by.
        for part in self.network.modules():
            if hasattr(part, "qkv_bias_separate"):
                part.qkv_bias_separate = True

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return getattr(self.network, "blocks", [])

    def forward(self, images: Tensor, indices: Sequence[int]) -> list[Tensor]:
        maps = self.network.forward_intermediates(
            images, indices=list(indices), intermediates_only=True, stop_early=True
        )
        return [features.permute(0, 2, 3, 1) for features in maps]
