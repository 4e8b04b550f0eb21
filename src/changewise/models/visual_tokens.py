"""What the language heads see of a pair.

There is no token for each changed region, and the default grid is coarse. Such tokens and an 8 x 8
grid gave no gain beyond noise on frozen features.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.layout import TOKEN_WORDS
from changewise.models.pooling import average_pool
from changewise.models.scene import Scene

LAYOUT_WORDS = [word for words in TOKEN_WORDS for word in words]


@dataclass
class Visual:
    """Change tokens (B, T, D), and layout weights (B, words) if there is a mask.

    `scene` is for a reader, and `patches` (2B, h, w, D) for a vision-language model's connector.
    """

    change: Tensor
    layout: Tensor | None = None
    scene: Scene | None = None
    patches: Tensor | None = None


class ChangeTokens(nn.Module):
    """A grid pooled from the fused features, and what the changed ground looks like.

    The mask loss teaches the fused features that something changed and lets them forget what, and
    a small change is lost in a cell's mean. So each date's own features, `appearance` wide in all,
    are pooled under the predicted mask. That is one more token, and is added to the others.
    A scene adds what each part of the grid shows at both dates, and its summary as a token.
    """

    def __init__(
        self, width: int, grid: int, appearance: int | None, layout: bool, with_scene: bool
    ) -> None:
        super().__init__()
        self.width, self.grid, self.with_scene = width, grid, with_scene
        self.count = grid**2 + (appearance is not None) + with_scene
        # The last layout token, the number of regions, goes with the scene.
        tokens = TOKEN_WORDS if with_scene else TOKEN_WORDS[:-1]
        self.layout_words = tokens if layout and appearance is not None else ()
        self.embed = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.norm = nn.LayerNorm(width)
        if appearance:
            self.appearance = nn.Sequential(
                nn.Linear(2 * appearance, width, bias=False), nn.LayerNorm(width)
            )

    def forward(
        self, fused: Tensor, dates: list[Tensor], mask_logits: Tensor | None, scene: Scene | None
    ) -> Visual:
        """Pool fused (B, D, h, w) and, given logits (B, H, W), maps of both dates (2B, h, w, D)."""
        tokens, more = self.norm(self._pool(self.embed(fused.permute(0, 2, 3, 1)))), []
        if mask_logits is not None:
            chance = mask_logits.detach().sigmoid()[:, None]
            looks = self.appearance(torch.cat([_under(chance, x) for x in dates], -1))[:, None]
            tokens, more = tokens + looks, [looks]
        if scene is not None:
            tokens, more = tokens + self._pool(scene.cells), [*more, scene.summary[:, None]]
        return Visual(torch.cat([tokens, *more], dim=1))

    def _pool(self, features: Tensor) -> Tensor:
        """Map (B, h, w, D) to (B, grid * grid, D)."""
        return average_pool(features.permute(0, 3, 1, 2), [self.grid] * 2).flatten(2).mT


def _under(chance: Tensor, dates: Tensor) -> Tensor:
    """How each date (2B, h, w, D) differs from the scene where change is likely: (B, 2D)."""
    focus = average_pool(chance, dates.shape[1:3]).flatten(1) ** 2 + 1e-6
    features = F.layer_norm(dates.float(), dates.shape[-1:]).flatten(1, 2).unflatten(0, (2, -1))
    pooled = (features * (focus / focus.sum(1, keepdim=True))[..., None]).sum(2)
    return (pooled - features.mean((0, 2))).transpose(0, 1).flatten(1)


class VisualPrompt(nn.Module):
    """Puts a pair's change and layout tokens into one language head's embedding space."""

    scale: Tensor
    token_of_word: Tensor

    def __init__(self, tokens: ChangeTokens, word_embeddings: Tensor) -> None:
        """`word_embeddings` (words, D) are the head's own embeddings of `LAYOUT_WORDS`."""
        super().__init__()
        width = word_embeddings.shape[1]
        # Parameters are kept at unit scale, so that one learning rate suits any language model.
        self.register_buffer("scale", word_embeddings.std())
        self.project = nn.Linear(tokens.width, width)
        self.change_slots = nn.Parameter(0.3 * torch.randn(tokens.count, width))
        self.with_layout = bool(tokens.layout_words)
        if self.with_layout:
            owners = torch.tensor([i for i, words in enumerate(tokens.layout_words) for _ in words])
            self.words = nn.Parameter(word_embeddings[: len(owners)] / self.scale)
            self.layout_slots = nn.Parameter(0.1 * torch.randn(len(tokens.layout_words), width))
            self.register_buffer("token_of_word", F.one_hot(owners).T.float(), persistent=False)

    def forward(self, visual: Visual) -> Tensor:
        """Give (B, T, D): the change tokens, then the layout tokens."""
        tokens = self.project(visual.change) + self.change_slots
        if self.with_layout:
            assert visual.layout is not None
            weights = visual.layout[:, None, : len(self.words)] * self.token_of_word
            layout = weights @ self.words + self.layout_slots
            tokens = torch.cat([tokens, layout], dim=1)
        return self.scale * tokens
