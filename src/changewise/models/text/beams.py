"""Beam search over packed rows.

A pair keeps one key-value cache for its scene and all its hypotheses. A hypothesis is the set
of cache positions that it can see, so choosing beams reorders those sets and never the cache.

Axes: B pairs, Q texts a pair, K beams, L new tokens, S tokens in the cache.
"""

import torch
from torch import Tensor


class Beams:
    def __init__(self, texts: Tensor, width: int, end: int, no_repeat: int) -> None:
        """Start one hypothesis a prompt. `texts` (B, S) numbers the prompts as `Packed` does.

        No hypothesis holds a run of `no_repeat` tokens twice, unless that is 0.
        """
        self.end, self.no_repeat = end, no_repeat
        numbers = torch.arange(int(texts.max()) + 1, device=texts.device)
        own_prompt = texts[:, None, :] == numbers[None, :, None]
        self.visible = own_prompt[:, :, None].repeat(1, 1, width, 1)  # (B, Q, K, S)
        self.live = self.visible.any(-1)  # (B, Q, K)
        self.live[..., 1:] = False
        self.scores = torch.where(self.live, 0.0, -torch.inf)
        self.tokens = texts.new_zeros(*self.live.shape, 0)  # (B, Q, K, length)

    @property
    def length(self) -> int:
        return self.tokens.shape[-1]

    def extend(self, logits: Tensor) -> None:
        """Keep each text's K likeliest continuations, given the live hypotheses' logits."""
        width = self.live.shape[-1]
        # A finished hypothesis has one continuation: the end token again, at no cost.
        gains = self.scores.new_full((*self.live.shape, width), -torch.inf)
        gains[..., 0] = 0
        choices = torch.full_like(gains, self.end, dtype=torch.long)
        allowed = self._without_repeats(logits.float().log_softmax(-1))
        gains[self.live], choices[self.live] = allowed.topk(width)

        self.scores, kept = (self.scores[..., None] + gains).flatten(2).topk(width)
        parents, chosen = (kept // width)[..., None], choices.flatten(2).gather(2, kept)
        self.visible = self.visible.take_along_dim(parents, 2)
        self.tokens = torch.cat([self.tokens.take_along_dim(parents, 2), chosen[..., None]], -1)
        self.live = (chosen != self.end) & self.scores.isfinite()

    def _without_repeats(self, gains: Tensor) -> Tensor:
        if not 0 < self.no_repeat <= self.length:
            return gains
        tokens = self.tokens[self.live]
        runs = tokens.unfold(1, self.no_repeat, 1)
        begun = (runs[..., :-1] == tokens[:, None, self.length + 1 - self.no_repeat :]).all(-1)
        return gains.scatter_add(1, runs[..., -1], torch.where(begun, -torch.inf, 0.0))

    def next_inputs(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The live hypotheses' last tokens, as `ids`, `positions`, `visible` and `wanted`.

        Finished hypotheses are dropped, so L is the most that any pair still has live.
        """
        live, seen = self.live.flatten(1), self.visible.flatten(1, 2)
        fed = (~live).to(torch.uint8).argsort(dim=1, stable=True)[:, : int(live.sum(1).max())]
        own_token = fed[:, None, :] == torch.arange(live.shape[1], device=fed.device)[:, None]
        visible = torch.cat([seen, own_token], dim=-1)
        self.visible = visible.unflatten(1, self.live.shape[1:])
        return (
            self.tokens[..., -1].flatten(1).gather(1, fed),
            (seen.sum(-1) * live).gather(1, fed),
            visible.take_along_dim(fed[..., None], 1),
            live.gather(1, fed),
        )

    def best(self) -> list[list[list[int]]]:
        """Each text's hypothesis with the highest mean log-probability, without its end token."""
        lengths = ((self.tokens != self.end).sum(-1) + 1).clamp(max=self.length)
        winners = (self.scores / lengths).argmax(-1)[..., None, None]
        rows = self.tokens.take_along_dim(winners, 2)[:, :, 0].tolist()
        return [[[token for token in ids if token != self.end] for ids in row] for row in rows]
