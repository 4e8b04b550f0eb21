"""Timing contenders in turn, so that a machine's drift falls on all of them alike."""

import ctypes
import gc
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import torch

from changewise.evaluation.cost import peak_memory_gb

#: A first call warms up and is not counted, unless it is so long that warming up is lost in it.
_LONG_SECONDS = 5


@dataclass
class Contender:
    work: Callable[[], Any]
    pairs: int = 1
    seconds: list[float] = field(default_factory=list)
    peak_gb: float = 0.0
    result: Any = None

    @property
    def median(self) -> float:
        return median(self.seconds) / self.pairs

    def run(self, device: torch.device) -> float:
        _forget_peak(device)
        started = time.perf_counter()
        self.result = self.work()
        getattr(torch, device.type).synchronize()
        seconds = time.perf_counter() - started
        self.peak_gb = max(self.peak_gb, peak_memory_gb(device) or 0)
        return seconds


def _forget_peak(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    elif sys.platform == "linux":
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def release_memory() -> None:
    """Or what earlier races have freed would count towards this one's peak."""
    gc.collect()
    torch.cuda.empty_cache()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def race(
    title: str, contenders: Mapping[str, Contender], device: torch.device, rounds: int
) -> dict[str, dict[str, float]]:
    """Run each contender once a round. Prints and gives seconds a pair."""
    release_memory()
    for turn in range(rounds):
        for one in contenders.values():
            seconds = one.run(device)
            one.seconds.append(
                one.run(device) if turn == 0 and seconds < _LONG_SECONDS else seconds
            )
    print(f"\n{title:52}{'s a pair':>9}{'least':>9}{'most':>9}{'peak GB':>9}")
    rows = {}
    for name, one in contenders.items():
        least, most = (end(one.seconds) / one.pairs for end in (min, max))
        rows[name] = {"median": one.median, "least": least, "most": most, "peak_gb": one.peak_gb}
        print(f"  {name:50}{one.median:9.3f}{least:9.3f}{most:9.3f}{one.peak_gb:9.1f}", flush=True)
    return rows
