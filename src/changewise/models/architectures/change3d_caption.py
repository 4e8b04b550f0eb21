"""Change3D for captions (Zhu and others, 2025, arXiv 2503.18803).

It uses the shared subword vocabulary and up to 80 tokens, where the paper has up to 52 whole words.
Its loss is a mean over captions, and not over tokens. Images without three bands are normalised by
the dataset's statistics.

The paper halves the rate every 10 of 200 epochs, which would leave most of a short run idle.
`optimizer.schedule=halving trainer.max_epochs=200` gives that schedule.

`model.weights` takes `X3D_L.pyth`, or the encoder of the authors' `.pth.tar`. Their decoder is tied
to their own list of words.
"""

from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.base import ChangeModel, Normalisation, Outputs
from changewise.models.baselines.published import PublishedWeights, load_published
from changewise.models.baselines.x3d import X3D
from changewise.models.configs.baselines import CaptionDecoderConfig, Change3DCaptionConfig
from changewise.models.text.head import Captioner
from changewise.models.text.packing import Places
from changewise.models.text.vocabulary import USUAL_TOKENS, Vocabulary
from changewise.models.visual_tokens import Visual
from changewise.records import Legend

#: Each attention layer's keys and values so far, joined: (B, S, 2D).
Cache = dict[nn.Module, Tensor]


class Attention(nn.Module):
    """Attends, adds the input, and normalises."""

    def __init__(self, width: int, config: CaptionDecoderConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out, self.norm = nn.Linear(width, width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, keys_and_values: Tensor, visible: Tensor | None) -> Tensor:
        queries, keys, values = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(x), *keys_and_values.chunk(2, dim=-1))
        )
        dropout = self.dropout.p if self.training else 0.0
        mixed = F.scaled_dot_product_attention(queries, keys, values, visible, dropout)
        return self.norm(x + self.dropout(self.out(mixed.transpose(1, 2).flatten(2))))


class Layer(nn.Module):
    """A post-norm decoder layer with no feed-forward part."""

    def __init__(self, width: int, config: CaptionDecoderConfig) -> None:
        super().__init__()
        self.text, self.scene = Attention(width, config), Attention(width, config)

    def forward(self, x: Tensor, scene: Tensor, visible: Tensor, cache: Cache) -> Tensor:
        new = self.text.key_value(x)
        if self.text in cache:
            cache[self.text] = torch.cat([cache[self.text], new], dim=1)
        else:
            cache[self.text], cache[self.scene] = new, self.scene.key_value(scene)
        return self.scene(self.text(x, cache[self.text], visible[:, None]), cache[self.scene], None)


def _sinusoids(length: int, width: int) -> Tensor:
    angles = torch.arange(length)[:, None] * 10000 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


def _change_tokens(visual: Visual) -> Tensor:
    return visual.change


class Decoder(Captioner):
    positions: Tensor
    visual_prompt: Any

    def __init__(self, width: int, config: CaptionDecoderConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.codec, self.max_tokens = vocabulary, config.max_tokens or USUAL_TOKENS
        self.visual_prompt = _change_tokens
        self.words = nn.Embedding(vocabulary.size, width)
        self.register_buffer("positions", _sinusoids(self.max_tokens, width), persistent=False)
        self.layers = nn.ModuleList(Layer(width, config) for _ in range(config.layers))
        self.dropout = nn.Dropout(config.dropout)
        self.to_logits = nn.Linear(width, vocabulary.size)
        nn.init.uniform_(self.words.weight, -0.1, 0.1)
        nn.init.uniform_(self.to_logits.weight, -0.1, 0.1)

    def new_cache(self) -> Cache:
        return {}

    def next_logits(
        self,
        scene: Tensor,
        ids: Tensor,
        positions: Tensor,
        visible: Tensor,
        wanted: Places,
        cache: Cache | None = None,
    ) -> Tensor:
        x = self.dropout(self.words(ids) + self.positions[positions])
        for layer in self.layers:
            x = layer(x, scene, visible, {} if cache is None else cache)
        return self.to_logits(self.dropout(x[wanted]))


class Model(ChangeModel):
    def __init__(
        self,
        config: Change3DCaptionConfig,
        normalisation: Normalisation,
        vocabulary: Vocabulary | None,
        legend: Legend | None,
    ) -> None:
        bands = len(normalisation.mean)
        imagenet = Normalisation(mean=list(IMAGENET_DEFAULT_MEAN), std=list(IMAGENET_DEFAULT_STD))
        super().__init__(config, imagenet if bands == 3 else normalisation, legend)
        assert config.caption
        assert vocabulary
        self.config = config
        self.encoder = X3D(config.encoder, bands, frames=1)
        self.caption_head = Decoder(config.encoder.widths[-1], config.caption, vocabulary)

    def encode(
        self, before: Tensor, after: Tensor, for_text: bool = True
    ) -> tuple[Outputs, Visual]:
        clip = self.encoder.clip(self.stack_dates(before, after))
        for stage in self.encoder.stages:
            clip = stage(clip)
        return Outputs(), Visual(clip[:, :, 1].flatten(2).mT, None)

    def blocks(self) -> list[nn.Module]:
        return self.encoder.blocks()

    def load_starting_weights(self) -> None:
        # A checkpoint's decoder is of no use without its authors' list of words.
        x3d, title = self.encoder.published("x3d."), "a Change3D captioner's checkpoint"
        layers = {**x3d.layers, "encoder.perception": "perception_frames"}
        trained = PublishedWeights(title, "encoder_image", layers, (*x3d.unused, "fc."))
        load_published(self, self.config, self.encoder.published(), trained)
