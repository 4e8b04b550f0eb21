"""The device and number format that suit this machine."""

import ctypes
import platform
from dataclasses import dataclass
from typing import Literal, Self

import torch

from changewise.console import counted
from changewise.errors import ChangewiseError

Accelerator = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "bf16", "fp32"]

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, accelerator: Accelerator = "auto", precision: Precision = "auto") -> Self:
        if accelerator == "auto":
            accelerator = "cuda" if torch.cuda.is_available() else "cpu"
        if not getattr(torch, accelerator).is_available():
            raise ChangewiseError(
                f"trainer.accelerator={accelerator}, but torch finds no such device. "
                "Use trainer.accelerator=auto."
            )
        device = torch.device(accelerator)
        in_bf16 = _has_fast_bf16(device) if precision == "auto" else precision == "bf16"
        return cls(device, torch.bfloat16 if in_bf16 else torch.float32)

    @property
    def mixed(self) -> bool:
        return self.dtype != torch.float32

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed)

    def __str__(self) -> str:
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        elif self.device.type == "cpu":
            name = f"{_cpu().get('cpu_name', 'CPU')}, {counted(torch.get_num_threads(), 'thread')}"
        else:
            name = self.device.type
        return f"{name}, {'bf16' if self.mixed else 'fp32'}"


def _cpu() -> dict[str, object]:
    return dict(torch.cpu.get_capabilities())


def _has_fast_bf16(device: torch.device) -> bool:
    """Whether bf16 is native. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(_cpu().get("avx512_bf16") or _cpu().get("amx_bf16"))


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, and not hand each back and fault it in again page by page.

    Every step frees and takes the same gigabytes, which on a CPU is time lost.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
