"""Comparing the two dates' features."""

import torch
from torch import Tensor, nn


class Fusion(nn.Module):
    """Mixes a, b and |b - a| at each position. The signed difference is linear in a and b."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(features)
        self.mix = nn.Sequential(nn.Linear(3 * features, width), nn.GELU())

    def forward(self, dates: Tensor) -> Tensor:
        """Map both dates (2B, h, w, features), the earlier first, to (B, width, h, w)."""
        before, after = self.norm(dates).chunk(2)
        fused = self.mix(torch.cat([before, after, (after - before).abs()], dim=-1))
        return fused.permute(0, 3, 1, 2)


class Neck(nn.Module):
    """Fuses each depth and merges them into the one map that all three heads read."""

    def __init__(self, features: int, depths: int, width: int) -> None:
        super().__init__()
        self.fusions = nn.ModuleList(Fusion(features, width) for _ in range(depths))
        self.merge = nn.Sequential(conv_block(depths * width, width, 1), conv_block(width, width))

    def forward(self, depths: list[Tensor]) -> Tensor:
        """Map one (2B, h, w, features) a depth to (B, width, h, w)."""
        fused = [fuse(dates) for fuse, dates in zip(self.fusions, depths, strict=True)]
        return self.merge(torch.cat(fused, dim=1))


class PixelNorm(nn.LayerNorm):
    """Layer norm over the channels of (B, C, h, w).

    Batch norm would tie a pair's result to its batch, and group norm a pixel's to how much else
    has changed, and so to how the scene was cropped.
    """

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def conv_block(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, PixelNorm(outputs), nn.GELU())
