"""Adaptive pooling of (..., H, W). On MPS, torch's own takes only sizes that divide each other."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor


def average_pool(x: Tensor, size: Sequence[int]) -> Tensor:
    """As `adaptive_avg_pool2d`, in float32."""
    rows, columns = (
        _averaging_matrix(side, cells, x.device)
        for side, cells in zip(x.shape[-2:], size, strict=True)
    )
    with torch.autocast(x.device.type, enabled=False) if _has_autocast(x) else nullcontext():
        return rows @ x.float() @ columns.T


def max_pool(x: Tensor, size: Sequence[int]) -> Tensor:
    """As `adaptive_max_pool2d`."""
    for cells in reversed(size):
        side = x.shape[-1]
        starts, ends = _windows(side, cells, x.device)
        longest = torch.arange(side // cells + 2 * bool(side % cells), device=x.device)
        x = x[..., torch.minimum(starts + longest, ends - 1)].amax(-1).mT
    return x


def _windows(side: int, cells: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where each cell starts and ends, as (cells, 1). Neighbours may share a pixel."""
    cell = torch.arange(cells, device=device)[:, None]
    return cell * side // cells, ((cell + 1) * side + cells - 1) // cells


def _averaging_matrix(side: int, cells: int, device: torch.device) -> Tensor:
    (starts, ends), pixel = _windows(side, cells, device), torch.arange(side, device=device)
    return ((starts <= pixel) & (pixel < ends)) / (ends - starts)


def _has_autocast(x: Tensor) -> bool:
    return torch.amp.is_autocast_available(x.device.type)
