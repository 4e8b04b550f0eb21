"""Layout tokens: a predicted mask's extent, place and shape, as weights over plain words.

A token is a weighted sum of word embeddings, so a pretrained language model can read it from
the first step. The embeddings then train, and the words only say where they start.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

#: The changed shares of the scene that the extent token interpolates between.
_EXTENTS = (
    (0.0, "no"), (0.001, "no"), (0.004, "tiny"), (0.016, "tiny"), (0.025, "small"),
    (0.085, "small"), (0.115, "moderate"), (0.27, "moderate"), (0.33, "large"),
    (0.56, "large"), (0.64, "most"), (1.0, "most"),
)  # fmt: skip
_ROWS, _COLUMNS = ("top", "middle", "bottom"), ("left", "centre", "right")
_MIN_SHARE = 0.002
_REGION_GRID = 32

#: Each token's words, in the order of the weights that `layout_weights` gives.
TOKEN_WORDS: tuple[tuple[str, ...], ...] = (
    *((f"{row} {column}", "no") for row in _ROWS for column in _COLUMNS),
    ("no", "one", "two", "three", "several"),
    ("left", "right"),
    ("top", "bottom"),
    tuple(word for _, word in _EXTENTS),
    (*_ROWS, "nowhere"),
    (*_COLUMNS, "nowhere"),
)


@torch.no_grad()
def layout_weights(mask_logits: Tensor) -> Tensor:
    """Map logits (B, H, W) to (B, words). Each token's weights sum to 1.

    No gradient flows back, so a text loss cannot bend the mask to suit its wording.
    """
    with torch.autocast(mask_logits.device.type, enabled=False):
        # Sharpened, so that faint doubt over a whole scene does not add up to an extent.
        mask = (4 * mask_logits.float()).sigmoid()[:, None]
        share = mask.mean((1, 2, 3))
        changed = (share / _MIN_SHARE).clamp(max=1)[:, None]
        cells = F.adaptive_avg_pool2d(mask, 3).flatten(1)
        busiest = _sharpen(cells, 8).view(-1, 3, 3) * changed[..., None]
        quarters = F.adaptive_avg_pool2d(mask, 2)[:, 0]
        present = cells / (cells + 0.02)
        weights = [
            torch.stack([present, 1 - present], dim=-1).flatten(1),
            F.one_hot(_count_regions(mask).clamp(max=4), 5),
            _sharpen(quarters.sum(1), 4),
            _sharpen(quarters.sum(2), 4),
            _interpolate(share, share.new_tensor([knot for knot, _ in _EXTENTS])),
            torch.cat([busiest.sum(2), 1 - changed], dim=1),
            torch.cat([busiest.sum(1), 1 - changed], dim=1),
        ]
        return torch.cat(weights, dim=1)


def _sharpen(shares: Tensor, power: float) -> Tensor:
    return (power * (shares + 1e-6).log()).softmax(-1)


def _interpolate(values: Tensor, knots: Tensor) -> Tensor:
    """Split each of (B,) values between its two nearest knots: (B, knots)."""
    rise = ((values[:, None] - knots[:-1]) / knots.diff()).clamp(0, 1)
    return F.pad(rise, (1, 0), value=1.0) - F.pad(rise, (0, 1))


def _count_regions(mask: Tensor) -> Tensor:
    """Count the patches of (B, 1, H, W) that hold a tenth of the change or more: (B,)."""
    coarse = F.adaptive_avg_pool2d(mask, _REGION_GRID)
    inside = coarse > 0.4
    cells = _REGION_GRID**2
    labels = torch.arange(1.0, cells + 1, device=mask.device).view_as(coarse[0]) * inside
    for _ in range(2 * _REGION_GRID):  # each patch floods with its highest label
        labels = F.max_pool2d(labels, 3, stride=1, padding=1) * inside
    areas = coarse.new_zeros(len(mask), cells + 1)
    areas = areas.scatter_add(1, labels.flatten(1).long(), coarse.flatten(1))[:, 1:]
    return (areas > 0.1 * areas.sum(1, keepdim=True)).sum(1)
