"""The device and the number format are chosen to suit the machine.

In fp16, training scales the loss. A step whose gradient overflows is skipped and halves
`train/loss_scale`, which is usual in the first steps. The run stops if the loss is not finite, or
if the gradient is not finite at a scale of 1.

Nothing would notice an overflow in `evaluate` or `predict`, so they use fp16 only if you name it.
TF32 stays as torch sets it, since every GPU that has TF32 also has bf16.
"""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import torch

from changewise.console import counted
from changewise.errors import ChangewiseError

Accelerator = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "bf16", "fp16", "fp32"]
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
TO_SCORE_IN_LESS = "Lower data.eval_batch_size, or evaluation.beams."

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(
        cls, accelerator: Accelerator = "auto", precision: Precision = "auto", trains: bool = False
    ) -> Self:
        if accelerator == "auto":
            accelerator = "cuda" if torch.cuda.is_available() else "cpu"
        if not getattr(torch, accelerator).is_available():
            raise ChangewiseError(
                f"trainer.accelerator={accelerator}, but torch finds no such device. "
                "Use trainer.accelerator=auto."
            )
        device = torch.device(accelerator)
        return cls(device, DTYPES[_fastest(device, trains) if precision == "auto" else precision])

    @property
    def precision(self) -> str:
        return next(name for name, dtype in DTYPES.items() if dtype == self.dtype)

    @property
    def mixed(self) -> bool:
        return self.dtype != torch.float32

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype if self.mixed else None, self.mixed)

    def __str__(self) -> str:
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        elif self.device.type == "cpu":
            name = f"{cpu_name()}, {counted(torch.get_num_threads(), 'thread')}"
        else:
            name = self.device.type
        return f"{name}, {self.precision}"


def cpu_name() -> str:
    with suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor() or "CPU"


def _fastest(device: torch.device, trains: bool) -> str:
    """A 16-bit format only where it is native. Emulated, it is slower than fp32."""
    if device.type != "cuda":
        is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return "bf16" if device.type == "cpu" and is_native else "fp32"
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return "bf16"
    # Some models overflow in fp16. That stops a training, and would go unnoticed in a prediction.
    return "fp16" if trains and torch.cuda.get_device_capability() >= (7, 0) else "fp32"


class OutOfMemory(ChangewiseError):
    """Of its own class, since it can come within a step, where a run must not save."""


@contextmanager
def out_of_memory(fix: str) -> Iterator[None]:
    """Say which key to lower. Only CUDA's allocator has an exception of its own."""
    try:
        yield
    except RuntimeError as error:
        if not re.search(
            r"out of memory|(can't allocate|not enough) memory|ALLOC_FAILED", str(error)
        ):
            raise
        cause = ". ".join(str(error).partition("\n")[0].split(". ")[:3]).rstrip(".")
        raise OutOfMemory(f"The device ran out of memory. {fix}\ntorch says: {cause}.") from error


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, and not hand each back and fault it in again page by page.

    Every step frees and takes the same gigabytes, which on a CPU is time lost.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
