"""A leaner backward pass for the gated MLPs of Llama, Qwen, Gemma and their like."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

_KNOWN = {"LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP", "GemmaMLP", "Gemma2MLP"}


def recompute_gates(network: nn.Module) -> None:
    """Compute each gate's activation twice: it is cheap, and a tenth of what a step keeps."""
    for part in network.modules():
        if type(part).__name__ in _KNOWN:
            part.forward = partial(_forward, part)


def _forward(mlp: Any, x: Tensor) -> Tensor:
    def gated(gate: Tensor, up: Tensor) -> Tensor:
        return mlp.act_fn(gate) * up

    if torch.is_grad_enabled():
        gated = partial(checkpoint, gated, use_reentrant=False, preserve_rng_state=False)
    return mlp.down_proj(gated(mlp.gate_proj(x), mlp.up_proj(x)))
