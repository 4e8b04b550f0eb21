"""All of a pair's texts in one sequence, each seeing only itself and the pair."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from changewise.models.transfers import upload

NO_TARGET = -1
#: A GPU's attention kernels are planned for each new shape, so rows grow by so many tokens at once.
_LENGTH_STEP, _CPU_LENGTH_STEP = 64, 1

#: Rows and columns on the device. A boolean index would have the host wait for their number.
Places = tuple[Tensor, Tensor]


def places(marks: Tensor, device: torch.device) -> Places:
    """Where `marks` (B, ...), on the CPU, is true, with its further axes as one."""
    rows, columns = upload(marks.flatten(1).nonzero(), device).unbind(1)
    return rows, columns


def additive(visible: Tensor) -> Tensor:
    """Some attention kernels misread a boolean mask. This one is finite in bf16 too."""
    return torch.where(visible, 0.0, torch.finfo(torch.bfloat16).min)[:, None]


class Example(NamedTuple):
    """Token ids: a prompt of at least one, and the target that should follow it."""

    prompt: list[int]
    target: list[int]


@dataclass
class Packed:
    """One row a pair. The first three are (B, L).

    `positions` restart at each text. `texts` numbers a row's texts from 0, with -1 for padding.
    `wanted` is where a token is to be predicted, and `targets` lists those tokens.
    """

    ids: Tensor
    positions: Tensor
    texts: Tensor
    wanted: Places
    targets: Tensor

    def visible(self) -> Tensor:
        """(B, L, L): whether a token may attend to another, which is earlier in the same text."""
        return (self.texts[:, :, None] == self.texts[:, None, :]).tril()


def pack(rows: Sequence[Sequence[Example]], device: torch.device) -> Packed:
    packed_rows = [
        [token for text, example in enumerate(row) for token in _tokens(text, example)]
        for row in rows
    ]
    step = _CPU_LENGTH_STEP if device.type == "cpu" else _LENGTH_STEP
    length = step * math.ceil(max(map(len, packed_rows)) / step)
    padding = (0, 0, -1, NO_TARGET)
    padded = [row + [padding] * (length - len(row)) for row in packed_rows]
    table = torch.tensor(padded)
    wanted = table[..., 3] != NO_TARGET
    ids, positions, texts, _ = upload(table, device).unbind(-1)
    targets = upload(table[..., 3][wanted], device)
    return Packed(ids, positions, texts, places(wanted, device), targets)


def _tokens(text: int, example: Example) -> list[tuple[int, int, int, int]]:
    ids = example.prompt + example.target[:-1]
    targets = [NO_TARGET] * (len(example.prompt) - 1) + example.target
    pairs = zip(ids, targets, strict=True)
    return [(token, position, text, target) for position, (token, target) in enumerate(pairs)]
