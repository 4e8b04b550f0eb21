"""A small transformer that writes captions while attending to the visual tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.configs.joint import CaptionConfig
from changewise.models.text.head import Captioner
from changewise.models.text.packing import Places
from changewise.models.text.vocabulary import USUAL_TOKENS, Vocabulary
from changewise.models.visual_tokens import ChangeTokens, VisualPrompt

#: Each attention layer's keys and values so far, (B, heads, S, D / heads).
Cache = dict[nn.Module, tuple[Tensor, Tensor]]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def to_text(self, x: Tensor, visible: Tensor, cache: Cache) -> Tensor:
        x = self.norm(x)
        keys, values = self._keys_and_values(x)
        if self in cache:
            keys = torch.cat([cache[self][0], keys], dim=2)
            values = torch.cat([cache[self][1], values], dim=2)
        cache[self] = keys, values
        return self._attend(x, keys, values, visible[:, None])

    def to_scene(self, x: Tensor, scene: Tensor, cache: Cache) -> Tensor:
        if self not in cache:
            cache[self] = self._keys_and_values(scene)
        return self._attend(self.norm(x), *cache[self], None)

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _keys_and_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self.key_value(x).chunk(2, dim=-1)
        return self._split(keys), self._split(values)

    def _attend(self, x: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None) -> Tensor:
        mixed = F.scaled_dot_product_attention(self._split(self.query(x)), keys, values, visible)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    """A pre-norm decoder layer. torch's own has no key-value cache."""

    def __init__(self, config: CaptionConfig) -> None:
        super().__init__()
        width = config.width
        self.text = Attention(width, config.heads)
        self.scene = Attention(width, config.heads)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, scene: Tensor, visible: Tensor, cache: Cache) -> Tensor:
        x = x + self.dropout(self.text.to_text(x, visible, cache))
        x = x + self.dropout(self.scene.to_scene(x, scene, cache))
        return x + self.dropout(self.mlp(x))


class CaptionHead(Captioner):
    def __init__(self, config: CaptionConfig, tokens: ChangeTokens, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.codec, self.max_tokens = vocabulary, config.max_tokens or USUAL_TOKENS
        self.no_repeat = config.no_repeat
        self.words = nn.Embedding(vocabulary.size, config.width)
        self.positions = nn.Embedding(self.max_tokens, config.width)
        nn.init.normal_(self.positions.weight, std=0.3)
        self.visual_prompt = VisualPrompt(tokens, self.embed_layout_words(self.words))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)
        self.to_logits = nn.Linear(config.width, vocabulary.size)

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
        cache = self.new_cache() if cache is None else cache
        x = self.words(ids) + self.positions(positions)
        for block in self.blocks:
            x = block(x, scene, visible, cache)
        return self.to_logits(self.norm(x[wanted]))
