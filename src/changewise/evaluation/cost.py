"""What a model costs to run: arithmetic, time and memory."""

import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from changewise.data_modules.sampling.loaders import evaluation_loader
from changewise.data_modules.sampling.tiles import Tile
from changewise.evaluation.predict import Predictor
from changewise.models.base import ChangeModel
from changewise.models.encoder import Encoder

#: A CPU is as busy with a few pairs as with many, and slow enough to time in one pass.
_CPU_PAIRS, _GPU_PASSES = 4, 5


@torch.no_grad()
def prediction_cost(predictor: Predictor, tiles: Sequence[Tile]) -> dict[str, float]:
    """GMACs a pair and pairs a second on one device, from pixels to masks: no text is written."""
    model, hardware, config = predictor.model, predictor.hardware, predictor.data
    on_cpu, size = hardware.device.type == "cpu", config.eval_batch_size
    some = tiles[: min(size, _CPU_PAIRS) if on_cpu else size]
    batch = next(iter(evaluation_loader(some, config.model_copy(update={"num_workers": 0}))))[0]
    before, after = batch.before.to(hardware.device), batch.after.to(hardware.device)
    for_text = "mask" not in model.tasks

    def seconds(passes: int) -> float:
        started = time.perf_counter()
        for _ in range(passes):
            model.look(before, after, for_text)
        getattr(torch, hardware.device.type).synchronize()
        return (time.perf_counter() - started) / passes

    with hardware.autocast(), _uncached(model):
        # The counter knows no formula for some fused attention kernels.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model.look(before[:1], after[:1], for_text)
        seconds(1)
        rate = len(before) / seconds(1 if on_cpu else _GPU_PASSES)
    return {"gmacs": round(counter.get_total_flops() / 2e9, 3), "pairs_per_second": round(rate, 2)}


@contextmanager
def _uncached(model: ChangeModel) -> Iterator[None]:
    caches = {part: part.cache for part in model.modules() if isinstance(part, Encoder)}
    for encoder in caches:
        encoder.cache = None
    try:
        yield
    finally:
        for encoder, cache in caches.items():
            encoder.cache = cache


def peak_memory_gb(device: torch.device) -> float | None:
    """The most that this process has held: on its GPU if it has one, else in main memory."""
    if device.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
    elif sys.platform == "linux":  # there, getrusage also counts the process that started this one
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    elif sys.platform == "darwin":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    else:
        return None
    return round(peak / 1e9, 2)
