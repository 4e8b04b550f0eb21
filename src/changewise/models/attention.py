"""Attention as two matrix products, which on a CPU in bf16 is twice as fast as torch's kernel."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import eager_mask

_NAME = "matrix_products"


def choose_attention(model: PreTrainedModel, fused: bool) -> None:
    """A model with a form of attention of its own, such as one with sinks, keeps that."""
    is_usual = model._supports_sdpa and (fused or model._supports_attention_backend)
    model.set_attn_implementation(("sdpa" if fused else _NAME) if is_usual else "eager")


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Map queries (B, heads, L, D), and keys and values (B, groups, S, D), to (B, L, heads, D).

    Unlike transformers' own, it scales the queries and not the scores, and copies no key.
    """
    batch, heads, length, width = query.shape
    grouped = (query * (scaling or width**-0.5)).reshape(batch, key.shape[1], -1, width)
    scores = (grouped @ key.mT).view(batch, heads, length, -1)
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    least = torch.finfo(scores.dtype).min
    for bias in (position_bias, attention_mask):
        scores = scores if bias is None else scores + bias.clamp(min=least).to(scores.dtype)
    weights = F.dropout(scores.softmax(-1), dropout, module.training)
    mixed = weights.view(*grouped.shape[:3], -1) @ value
    return mixed.view(batch, heads, length, -1).transpose(1, 2).contiguous(), None


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, eager_mask)
