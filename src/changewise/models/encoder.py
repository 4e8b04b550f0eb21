"""Two networks look at each date alone: a ViT, and a light CNN for fine detail.

The ViT must have blocks that are all alike, and take whole images of any size. ViT, DINOv2, DINOv3,
CLIP, SigLIP and timm's EVA-02 are tested, as small random copies. One small image goes through an
encoder as it is built, and an encoder that fails is refused with the cause. For MAE, use timm's
version. For BEiT, use transformers' version. For SigLIP 2, use a fixed-size one.

Images are resized so that one patch covers `model.encoder.stride` pixels, and no edge pixel is
dropped. Other numbers of bands reuse the colour filters. `model=vlm` takes SmolVLM and Idefics3,
whose tower keeps its own normalisation if the data has as many bands.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.errors import ChangewiseError
from changewise.files import read_json
from changewise.models.backbones import VisionBackbone
from changewise.models.backbones.timm import create_timm_model
from changewise.models.base import BaseNetwork, Normalisation
from changewise.models.configs.joint import EncoderConfig
from changewise.models.lora import add_lora, probing, without_adapters
from changewise.models.pretrained import NetworkConfig
from changewise.settings import find_module

#: Where transformers and timm state a model's pixel statistics: file, section and keys' prefix.
_STATISTICS = (
    ("processor_config.json", "image_processor", "image_"),
    ("preprocessor_config.json", "image_processor", "image_"),
    ("config.json", "pretrained_cfg", ""),
)


def own_normalisation(source: NetworkConfig) -> Normalisation | None:
    """How a pretrained network's pixels were normalised, if its files say so."""
    folder = source.folder()
    with source.explain_failure("an encoder"):
        for file, section, prefix in _STATISTICS:
            whole = read_json(folder / file) if (folder / file).is_file() else {}
            if mean := (stated := whole.get(section, whole)).get(f"{prefix}mean"):
                if stated.get("do_normalize") is False:
                    return Normalisation(mean=[0] * len(mean), std=[1] * len(mean))
                return Normalisation(mean=mean, std=stated[f"{prefix}std"])
    return None


class Encoder(nn.Module):
    """A ViT of any patch size, read at evenly spaced depths.

    All heads share its first blocks, as far as `reach`. The text heads also read the deepest ones,
    with the adapters off: those are tuned to find change, and make the later blocks forget what a
    thing is.
    """

    lr_group = "backbones"

    def __init__(self, config: EncoderConfig, bands: int, for_text: bool) -> None:
        super().__init__()
        backend = find_module(
            "changewise.models.backbones", config.backend, "model.encoder.backend", "Backbone"
        )
        self.backbone: VisionBackbone = backend.Backbone(config, bands)
        with config.explain_failure("a ViT"), probing(self.backbone.network) as idle:
            self.backbone.probe(bands)
        self.stride, self.is_frozen = config.stride, config.tune == "frozen"
        #: Stands in for `compute` where features are stored.
        self.cache: Callable[[Tensor], list[Tensor]] | None = None
        whole = len(self.backbone.blocks)
        depth = math.ceil(config.reach * whole)
        if config.depths > depth:
            raise ChangewiseError(
                f"model.encoder.depths={config.depths}, but model.encoder.reach={config.reach:g} "
                f"keeps {depth} blocks of {config.name}. Use {depth} or fewer."
            )
        self.indices = [depth * (i + 1) // config.depths - 1 for i in range(config.depths)]
        count = config.text_depths * for_text
        self.deep = sorted({whole - 1 - whole * i // (2 * count) for i in range(count)})
        self.backbone.keep_blocks(whole if self.deep else depth)
        self.backbone.requires_grad_(config.tune == "full")
        for block in self.backbone.blocks[depth:]:
            block.requires_grad_(False)
        if config.tune == "lora":
            tuned = self.backbone.blocks[:depth][-config.lora_blocks :]
            targets = [name for name in self._linears_in(tuned) if name not in idle]
            add_lora(self.backbone.network, config.lora, targets, "adapters")

    def _linears_in(self, blocks: Iterable[nn.Module]) -> list[str]:
        tuned = {layer for block in blocks for layer in block.modules()}
        layers = self.backbone.network.named_modules()
        return [name for name, layer in layers if layer in tuned and isinstance(layer, nn.Linear)]

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder has no dropout, so that an image always gives the same features."""
        return super().train(mode and not self.is_frozen)

    def describe(self) -> str:
        """All that decides the features, short of the weights and the image."""
        settings = getattr(self.backbone.network, "config", None)
        options = {k: v for k, v in vars(settings).items() if k[0] != "_"} if settings else None
        heads = [getattr(part, "num_heads", None) for part in self.backbone.modules()]
        return repr([self.stride, self.indices, self.deep, self.backbone, options, heads])

    def forward(self, images: Tensor, for_text: bool = False) -> tuple[list[Tensor], list[Tensor]]:
        """The shared maps, and `for_text` the deep ones."""
        maps = self.cache(images) if self.cache else self.compute(images, for_text)
        return maps[: len(self.indices)], maps[len(self.indices) :]

    def compute(self, images: Tensor, for_text: bool = True) -> list[Tensor]:
        """Map (N, C, H, W) to one (N, h, w, D) a depth, with a patch for every `stride` pixels."""
        # Resizing to whole patches keeps the edge pixels, which a ViT would silently drop.
        patches = (max(1, round(side / self.stride)) for side in images.shape[-2:])
        size = tuple(count * self.backbone.patch for count in patches)
        if size != images.shape[-2:]:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        if not (for_text and self.deep):
            return self.backbone(images, self.indices)
        if self.is_frozen:
            order = sorted({*self.indices, *self.deep})
            maps = dict(zip(order, self.backbone(images, order), strict=True))
            return [maps[index] for index in (*self.indices, *self.deep)]
        with torch.no_grad(), without_adapters(self.backbone):
            deep = self.backbone(images, self.deep)
        return [*self.backbone(images, self.indices), *deep]


class DetailBranch(BaseNetwork):
    """The stem and first stage of a timm CNN: (N, C, H, W) to (N, H/4, W/4, D)."""

    lr_group = "backbones"
    network: Any

    def __init__(self, source: NetworkConfig, bands: int) -> None:
        super().__init__()
        self.pretrained = source.pretrained
        with source.explain_failure("a timm CNN"):
            self.network = create_timm_model(source, bands, features_only=True, out_indices=(1,))
        self.width: int = self.network.feature_info.channels()[0]
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # Frozen batch statistics make a pair's result independent of its batch.
        self.network.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)[0].permute(0, 2, 3, 1)
