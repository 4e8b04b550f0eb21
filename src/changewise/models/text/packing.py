"""All of a pair's texts in one sequence, each seeing only itself and the pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

NO_TARGET = -1


class Example(NamedTuple):
    """Token ids: a prompt of at least one, and the target that should follow it."""

    prompt: list[int]
    target: list[int]


@dataclass
class Packed:
    """One row a pair. All but `targets` are (B, L).

    `positions` restart at each text. `texts` numbers a row's texts from 0, with -1 for padding.
    `wanted` marks where a token is to be predicted, and `targets` lists those tokens. `wanted`
    stays on the CPU, so that selecting by it never waits for a GPU.
    """

    ids: Tensor
    positions: Tensor
    texts: Tensor
    wanted: Tensor
    targets: Tensor

    def visible(self) -> Tensor:
        """(B, L, L): whether a token may attend to another, which is earlier in the same text."""
        return (self.texts[:, :, None] == self.texts[:, None, :]).tril()


def pack(rows: Sequence[Sequence[Example]], device: torch.device) -> Packed:
    packed_rows = [
        [token for text, example in enumerate(row) for token in _tokens(text, example)]
        for row in rows
    ]
    length = max(map(len, packed_rows))
    padding = (0, 0, -1, NO_TARGET)
    padded = [row + [padding] * (length - len(row)) for row in packed_rows]
    table = torch.tensor(padded)
    wanted = table[..., 3] != NO_TARGET
    ids, positions, texts, _ = table.to(device, non_blocking=True).unbind(-1)
    targets = table[..., 3][wanted].to(device, non_blocking=True)
    return Packed(ids, positions, texts, wanted, targets)


def _tokens(text: int, example: Example) -> list[tuple[int, int, int, int]]:
    ids = example.prompt + example.target[:-1]
    targets = [NO_TARGET] * (len(example.prompt) - 1) + example.target
    pairs = zip(ids, targets, strict=True)
    return [(token, position, text, target) for position, (token, target) in enumerate(pairs)]
