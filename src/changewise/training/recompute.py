"""Gradient checkpointing: a block's activations are computed again in the backward pass."""

from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint


def recompute(blocks: Iterable[nn.Module]) -> None:
    """Replaces each block's `forward`, not the block, so that tensors keep their names."""
    for block in blocks:
        block.forward = partial(_forward, block, block.forward)


def _forward(block: nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    if torch.compiler.is_compiling():  # A graph takes no `context_fn`, nor has it batch norm.
        return checkpoint(forward, *args, use_reentrant=False, **kwargs)
    return checkpoint(
        partial(forward, **kwargs),
        *args,
        use_reentrant=False,
        context_fn=lambda: (nullcontext(), _StatisticsHeld(block)),
    )


class _StatisticsHeld:
    """The second pass must not count towards batch norm's running statistics."""

    def __init__(self, block: nn.Module) -> None:
        self.momenta = {x: x.momentum for x in block.modules() if isinstance(x, _BatchNorm)}

    def __enter__(self) -> None:
        for norm in self.momenta:
            norm.momentum = 0.0

    def __exit__(self, *_: object) -> None:
        for norm, momentum in self.momenta.items():
            norm.momentum = momentum
