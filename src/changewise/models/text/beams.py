"""Beam search over packed rows.

A pair keeps one key-value cache for its scene and all its hypotheses. A hypothesis is the set
of cache positions that it can see, so choosing beams reorders those sets and never the cache.

Axes: B pairs, Q texts a pair, K beams, L new tokens, S tokens in the cache.
"""

import torch
from torch import Tensor

from changewise.models.text.packing import Places, places
from changewise.models.transfers import upload

#: Asking a GPU which texts have ended makes the host wait for it, so that is asked this seldom.
_TOKENS_PER_CHECK, _TOKENS_PER_CPU_CHECK = 8, 1


class Beams:
    def __init__(
        self, texts: Tensor, counts: list[int], width: int, end: int, no_repeat: int
    ) -> None:
        """Start one hypothesis a prompt. `texts` (B, S) numbers the prompts as `Packed` does.

        Each pair has `counts` prompts. No hypothesis holds a run of `no_repeat` tokens twice,
        unless that is 0.
        """
        self.end, self.no_repeat = end, no_repeat
        self.check_every = _TOKENS_PER_CPU_CHECK if texts.is_cpu else _TOKENS_PER_CHECK
        numbers = torch.arange(max(counts), device=texts.device)
        own_prompt = texts[:, None, :] == numbers[None, :, None]
        self.visible = own_prompt[:, :, None].repeat(1, 1, width, 1)  # (B, Q, K, S)
        is_first = torch.arange(width, device=texts.device) == 0
        self.live = self.visible.any(-1) & is_first  # (B, Q, K)
        self.scores = torch.where(self.live, 0.0, -torch.inf)
        self.tokens = texts.new_zeros(*self.live.shape, 0)  # (B, Q, K, length)
        prompted = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
        self._feed(prompted)
        #: Of the B x QK hypotheses, those that the next logits are for.
        self._scored = places(prompted[..., None] & (torch.arange(width) == 0), texts.device)

    @property
    def length(self) -> int:
        return self.tokens.shape[-1]

    def has_ended(self) -> bool:
        """Whether every text is known to have ended. Those that have are fed no longer."""
        if self.length % self.check_every:
            return False
        if (is_open := self.live.any(-1).cpu()).any():
            self._feed(is_open)
        return not is_open.any()

    def _feed(self, is_open: Tensor) -> None:
        """Feed all hypotheses of the texts that `is_open` (B, Q), on the CPU, marks."""
        device, marked = self.live.device, is_open[..., None].expand(self.live.shape).flatten(1)
        order = (~marked).to(torch.uint8).argsort(dim=1, stable=True)[:, : int(marked.sum(1).max())]
        self._order = upload(order, device)
        self._fed, self._wanted = places(marked, device), places(marked.gather(1, order), device)

    def extend(self, logits: Tensor) -> None:
        """Keep each text's K likeliest continuations, given the fed hypotheses' logits."""
        width, at = self.live.shape[-1], self._scored
        best, tokens = self._without_repeats(logits.float().log_softmax(-1)).topk(width)
        gains = self.scores.new_zeros(len(self.live), self.live[0].numel(), width)
        choices = torch.zeros_like(gains, dtype=torch.long)
        gains[at], choices[at] = best, tokens
        # A finished hypothesis has one continuation: the end token again, at no cost.
        live = self.live.flatten(1)[..., None]
        staying = torch.where(torch.arange(width, device=live.device) == 0, 0.0, -torch.inf)
        gains = torch.where(live, gains, staying).view(*self.live.shape, width)
        choices = torch.where(live, choices, self.end).view_as(gains)

        self.scores, kept = (self.scores[..., None] + gains).flatten(2).topk(width)
        parents, chosen = (kept // width)[..., None], choices.flatten(2).gather(2, kept)
        self.visible = self.visible.take_along_dim(parents, 2)
        self.tokens = torch.cat([self.tokens.take_along_dim(parents, 2), chosen[..., None]], -1)
        self.live = (chosen != self.end) & self.scores.isfinite()

    def _without_repeats(self, gains: Tensor) -> Tensor:
        if not 0 < self.no_repeat <= self.length:
            return gains
        tokens = self.tokens.flatten(1, 2)[self._scored]
        runs = tokens.unfold(1, self.no_repeat, 1)
        begun = (runs[..., :-1] == tokens[:, None, self.length + 1 - self.no_repeat :]).all(-1)
        return gains.scatter_add(1, runs[..., -1], torch.where(begun, -torch.inf, 0.0))

    def next_inputs(self) -> tuple[Tensor, Tensor, Tensor, Places]:
        """The fed hypotheses' last tokens, as `ids`, `positions`, `visible` and `wanted`.

        L is the most that any pair has.
        """
        order, seen = self._order, self.visible.flatten(1, 2)
        own_token = order[:, None, :] == torch.arange(seen.shape[1], device=order.device)[:, None]
        visible = torch.cat([seen, own_token], dim=-1)
        self.visible, self._scored = visible.unflatten(1, self.live.shape[1:]), self._fed
        return (
            self.tokens[..., -1].flatten(1).gather(1, order),
            (seen.sum(-1) * self.live.flatten(1)).gather(1, order),
            visible.take_along_dim(order[..., None], 1),
            self._wanted,
        )

    def best(self) -> list[list[list[int]]]:
        """Each text's hypothesis with the highest mean log-probability, without its end token."""
        lengths = ((self.tokens != self.end).sum(-1) + 1).clamp(max=self.length)
        winners = (self.scores / lengths).argmax(-1)[..., None, None]
        rows = self.tokens.take_along_dim(winners, 2)[:, :, 0].tolist()
        return [[[token for token in ids if token != self.end] for ids in row] for row in rows]
