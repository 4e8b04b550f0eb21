"""Keeping a GPU from waiting for the host, or for a new plan of its attention kernels."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


def upload(values: Tensor | Sequence[Any], device: torch.device) -> Tensor:
    """Without waiting, but on MPS, which would read the values after they have been freed."""
    return torch.as_tensor(values).to(device, non_blocking=device.type in ("cuda", "meta"))


def without_cudnn_attention() -> AbstractContextManager[Any]:
    """For shapes that change at every call, since cuDNN makes a plan for each."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )
