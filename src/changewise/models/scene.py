"""What was on the ground at each date, place by place, from the ViT's deepest blocks."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.pooling import average_pool, max_pool

#: Patches a side in one cell.
_CELL = 2
_LEAST_STD = 0.01


@dataclass
class Scene:
    """Cells (B, rows, columns, D) that know their position, and a summary of them (B, D)."""

    cells: Tensor
    summary: Tensor

    def detach(self) -> "Scene":
        return Scene(self.cells.detach(), self.summary.detach())


class SceneEncoder(nn.Module):
    """A cell holds both dates and its part of the predicted mask. A larger pair has more cells."""

    lr_group = "reader"
    mean: Tensor
    std: Tensor

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.dates, self.change = nn.Linear(2 * features, width), nn.Linear(2, width, bias=False)
        self.position = nn.Sequential(nn.Linear(2, width), nn.GELU(), nn.Linear(width, width))
        self.pool, self.extent = nn.Linear(2 * width, width), nn.Linear(2, width, bias=False)
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("std", torch.ones(features))
        self.cell_norm, self.summary_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def measure(self, samples: Iterable[list[Tensor]]) -> None:
        """Standardise each feature. What all cells share would drown what tells them apart."""
        cells = torch.cat([_in_cells(depths).flatten(0, 2) for depths in samples])
        self.mean.copy_(cells.mean(0))
        self.std.copy_(cells.std(0).clamp(min=_LEAST_STD))

    def forward(self, depths: list[Tensor], mask_logits: Tensor | None) -> Scene:
        """Read one (2B, h, w, D) a depth, the earlier date first, and any logits (B, H, W)."""
        dates = (_in_cells(depths) - self.mean) / self.std
        size = dates.shape[1], dates.shape[2]
        chance = dates.new_zeros(1, 1, 1) if mask_logits is None else mask_logits.sigmoid()
        change = _change_in_cells(chance.detach(), size)
        cells = F.gelu(self.dates(torch.cat(dates.chunk(2), -1)) + self.change(change))
        # The mean says what covers the ground, and the maximum whether a thing is there at all.
        summary = self.pool(torch.cat([cells.mean((1, 2)), cells.amax((1, 2))], -1))
        share, peak = change.flatten(1, 2).unbind(-1)
        summary = summary + self.extent(torch.stack([4 * share.mean(1), 2 * peak.amax(1) - 1], -1))
        axes = (torch.linspace(-2, 2, side, device=cells.device) for side in size)
        places = self.position(torch.stack(torch.meshgrid(*axes, indexing="ij"), -1))
        return Scene(self.cell_norm(cells + places), self.summary_norm(summary))


def _in_cells(depths: list[Tensor]) -> Tensor:
    """Map one (N, h, w, D) a depth to (N, rows, columns, depths * D)."""
    patches = torch.cat([F.layer_norm(x.float(), x.shape[-1:]) for x in depths], -1)
    return F.avg_pool2d(patches.permute(0, 3, 1, 2), _CELL, ceil_mode=True).permute(0, 2, 3, 1)


def _change_in_cells(chance: Tensor, size: tuple[int, int]) -> Tensor:
    """Map (B, H, W) to (B, rows, columns, 2). The peak keeps a change that the mean would lose."""
    share, peak = average_pool(chance, size), max_pool(chance, size)
    return torch.stack([share.sqrt(), peak], -1)
