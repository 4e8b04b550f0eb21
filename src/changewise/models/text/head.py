"""Loss and generation for any head that can score the next token of packed texts.

Axes: B pairs, Q texts a pair, K beams, L new tokens, S tokens so far (cached and new).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.text.beams import Beams
from changewise.models.text.packing import Example, Places, pack
from changewise.models.text.vocabulary import Codec
from changewise.models.transfers import upload, without_cudnn_attention
from changewise.models.visual_tokens import LAYOUT_WORDS, Visual, VisualPrompt

#: Attention over a packed row grows with its square, so longer lists are answered in turns.
TEXTS_PER_ROW = 16


class TextHead(nn.Module, ABC):
    codec: Codec
    max_tokens: int
    visual_prompt: VisualPrompt
    #: No text holds a run of so many tokens twice. 0 lets it.
    no_repeat = 0
    #: What a text starts with, so that its first word is spelt as the head expects.
    space = " "
    #: Joins a first token's logits with a reader's.
    vote: Callable[[Tensor, Tensor], Tensor]

    def scene_tokens(self, visual: Visual) -> Tensor:
        """All that the head reads of each pair: (B, T, D)."""
        return self.visual_prompt(visual)

    @abstractmethod
    def new_cache(self) -> Any:
        """An empty store of keys and values for `next_logits` to fill."""

    @abstractmethod
    def next_logits(
        self,
        scene: Tensor,
        ids: Tensor,
        positions: Tensor,
        visible: Tensor,
        wanted: Places,
        cache: Any = None,
    ) -> Tensor:
        """Score the token that follows each `wanted` one: (wanted, vocabulary).

        `scene` is (B, T, D), from `scene_tokens`. `ids` and `positions` are (B, L), which `wanted`
        indexes. The boolean `visible` is (B, L, S) and covers text tokens only.
        """

    def embed_layout_words(self, embedding: nn.Module) -> Tensor:
        """The mean embedding of each layout word's tokens: (words, D)."""
        spelt = (torch.tensor(self.codec.encode(f" {word}")) for word in LAYOUT_WORDS)
        return torch.stack([embedding(ids).detach().float().mean(0) for ids in spelt])

    def target(self, text: str) -> list[int]:
        """A text's ids. One cut short at `max_tokens` gets no end token, since it did not end."""
        return [*self.codec.encode(self.space + text.strip()), self.codec.end][: self.max_tokens]

    def losses(self, visual: Visual, rows: Sequence[Sequence[Example]]) -> Tensor:
        """Each example's mean loss over its target tokens, pair by pair: (examples,)."""
        scene = self.scene_tokens(visual)
        with_text = [i for i, row in enumerate(rows) if row]
        packed = pack([rows[i] for i in with_text], scene.device)
        scene = scene if len(with_text) == len(rows) else scene[upload(with_text, scene.device)]
        logits = self.next_logits(
            scene, packed.ids, packed.positions, packed.visible(), packed.wanted
        )
        losses = F.cross_entropy(logits.float(), packed.targets, reduction="none")
        lengths = [len(example.target) for row in rows for example in row]
        owners = upload([i for i, n in enumerate(lengths) for _ in range(n)], losses.device)
        is_own = owners == torch.arange(len(lengths), device=losses.device)[:, None]
        return torch.where(is_own, losses, 0).sum(1) / is_own.sum(1)

    @torch.no_grad()
    def generate(
        self,
        visual: Visual,
        prompts: Sequence[Sequence[list[int]]],
        beams: int,
        first: Sequence[Tensor] = (),
    ) -> list[list[str]]:
        """Continue each pair's prompts. One beam is greedy decoding.

        `first` has a (Q, vocabulary) for each pair, a reader's logits for the first tokens.
        """
        scene = self.scene_tokens(visual)
        texts: list[list[str]] = [[] for _ in prompts]
        for start in range(0, max(map(len, prompts)), TEXTS_PER_ROW):
            pairs = [i for i, row in enumerate(prompts) if len(row) > start]
            turn = slice(start, start + TEXTS_PER_ROW)
            rows = [prompts[i][turn] for i in pairs]
            read = torch.cat([first[i][turn] for i in pairs]) if first else None
            own = scene[upload(pairs, scene.device)]
            with without_cudnn_attention():
                written = self._search(own, rows, beams, read)
            for i, found in zip(pairs, written, strict=True):
                texts[i] += [self.codec.decode(ids) for ids in found]
        return texts

    def _search(
        self,
        scene: Tensor,
        prompts: Sequence[Sequence[list[int]]],
        width: int,
        read: Tensor | None,
    ) -> list[list[list[int]]]:
        packed = pack(
            [[Example(p, [self.codec.end]) for p in row] for row in prompts], scene.device
        )
        cache = self.new_cache()
        logits = self.next_logits(
            scene, packed.ids, packed.positions, packed.visible(), packed.wanted, cache
        )
        beams = Beams(packed.texts, [*map(len, prompts)], width, self.codec.end, self.no_repeat)
        beams.extend(logits if read is None else self.vote(logits, read))
        while beams.length < self.max_tokens and not beams.has_ended():
            beams.extend(self.next_logits(scene, *beams.next_inputs(), cache))
        return [found[: len(row)] for found, row in zip(beams.best(), prompts, strict=True)]


class Captioner(TextHead):
    """A text head whose only prompt is the start token."""

    def forward(self, visual: Visual, captions: Sequence[Sequence[str]]) -> Tensor:
        """Each caption's mean token loss: (captions,)."""
        start = [self.codec.start]
        rows = [[Example(start, self.target(text)) for text in row] for row in captions]
        return self.losses(visual, rows)

    def describe(self, visual: Visual, beams: int) -> list[str]:
        prompts = [[[self.codec.start]]] * len(visual.change)
        return [texts[0] for texts in self.generate(visual, prompts, beams)]
