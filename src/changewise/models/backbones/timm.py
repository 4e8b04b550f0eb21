"""Vision transformers from timm."""

from collections.abc import Sequence
from typing import Any

import timm
from torch import Tensor, nn

from changewise.models.backbones import VisionBackbone
from changewise.models.pretrained import Source


def create_timm_model(source: Source, bands: int, **arguments: Any) -> nn.Module:
    name = f"local-dir:{source.folder()}" if source.pretrained else source.name
    return timm.create_model(name, source.pretrained, in_chans=bands, **source.options, **arguments)


class Backbone(VisionBackbone):
    network: Any

    def __init__(self, source: Source, bands: int) -> None:
        super().__init__()
        self.pretrained = source.pretrained
        with source.explain_failure("a timm ViT"):
            self.network = create_timm_model(source, bands, num_classes=0, dynamic_img_size=True)
        self.width = self.network.embed_dim
        self.patch = self.network.patch_embed.patch_size[0]

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return self.network.blocks

    def forward(self, images: Tensor, indices: Sequence[int]) -> list[Tensor]:
        maps = self.network.forward_intermediates(
            images, indices=list(indices), intermediates_only=True, stop_early=True
        )
        return [features.permute(0, 2, 3, 1) for features in maps]
