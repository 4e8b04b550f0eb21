"""`make gpu-check` tests and times a GPU, with no download and no data.

It first runs `tests/test_gpu.py`, which compares steps, resuming, prediction and, with two cards,
DDP and FSDP against the CPU. It then runs this benchmark, and writes `runs/gpu-check.json`. It is
meant to take under eight minutes. With no GPU, miniatures run on the CPU.

The benchmark times `small`, `base`, ChangeFormer and Change3D on pairs of 512 pixels.
`trained a second` counts pairs in whole steps, without the loader. `share of peak` compares their
FLOP/s with a large matrix product's. `masks a second` counts pairs from pixels to mask logits. The
weights are random and the reader gets no question, so use `--trial-run` to time a real job.

The check uses `.venv` if `make install` made one, or else `python3` or `PYTHON=`. On a node with no
network, a usual deep-learning image with pytest and hypothesis is enough. Run `make gpu-wheels` on
a machine with a network, and copy `.wheels` with the clone. Those wheels are for Python 3.12 on
x86-64 Linux, unless you set `GPU_PYTHON_VERSION`, and nothing is installed from them.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.timing import Contender, release_memory
from benchmarks.speed.workload import Trainee, Workload
from changewise.data_modules.generated.scene import make_scene
from changewise.data_modules.sampling.batches import Batch
from changewise.distributed import gpus
from changewise.errors import ChangewiseError
from changewise.files import write_json
from changewise.models.base import BaseNetwork
from changewise.models.precision import Hardware, OutOfMemory, out_of_memory
from changewise.training.compiling import CannotCompile, compile_parts

_WARM_UPS, _COUNTED_PAIRS, _SCENES = 2, 2, 4
#: On a slow machine, compiling would take the whole check past its eight minutes.
_SECONDS_TO_START_COMPILING = 150
_HEADINGS = {
    "pairs": "pairs a step",
    "training_pairs_per_second": "trained a second",
    "share_of_peak": "share of peak",
    "masks_per_second": "masks a second",
    "peak_gb": "peak GB",
}


def _joint(preset: str, vit: int, llm: int, mlp: int, layers: int, groups: int) -> list[str]:
    """A preset's own architectures at these widths, with random weights. A head is 64 wide."""
    parts = {
        "encoder": ("dinov2", f"hidden_size:{vit},num_attention_heads:{vit // 64},image_size:518"),
        "detail": ("resnet18", ""),
        "qa": (
            "llama",
            f"hidden_size:{llm},intermediate_size:{mlp},num_hidden_layers:{layers},"
            f"num_attention_heads:{llm // 64},num_key_value_heads:{groups}",
        ),
        # No answer here is a verdict, so the reader's encoder never runs.
        "qa.reader": ("bert", "hidden_size:384,num_hidden_layers:1"),
    }
    return [f"model={preset}"] + [
        f"model.{part}={{name:{name},pretrained:false,options:{{{options}}}}}"
        for part, (name, options) in parts.items()
    ]


class Plan(NamedTuple):
    side: int
    #: Each is tried in turn, until one does not fit.
    batches: tuple[int, ...]
    rounds: int
    matrix: int
    models: dict[str, list[str]]
    compiled: str | None


FULL = Plan(
    side=512,
    batches=(4, 16, 32),
    rounds=5,
    matrix=8192,
    models={
        "small": _joint("small", vit=384, llm=576, mlp=1536, layers=30, groups=3),
        "ChangeFormer": ["model=changeformer", "model.encoder.pretrained=false"],
        "Change3D": ["model=change3d", "model.encoder.pretrained=false"],
        "base": _joint("base", vit=768, llm=2048, mlp=8192, layers=24, groups=32),
    },
    compiled="base",
)
MINIATURE = Plan(
    side=64,
    batches=(2,),
    rounds=1,
    matrix=256,
    models={
        "small": _joint("small", vit=64, llm=64, mlp=64, layers=1, groups=1),
        "ChangeFormer": ["model=changeformer_tiny"],
        "Change3D": ["model=change3d_tiny"],
        "base": _joint("base", vit=64, llm=64, mlp=64, layers=1, groups=1),
    },
    compiled=None,
)


class Check:
    def __init__(self, plan: Plan, hardware: Hardware) -> None:
        self.plan, self.hardware, self.started = plan, hardware, time.monotonic()
        matrix = torch.randn(plan.matrix, plan.matrix, device=hardware.device, dtype=hardware.dtype)
        products = self._time(lambda: [(matrix @ matrix).shape for _ in range(10)], 10)
        #: In FLOP/s.
        self.peak = 2 * plan.matrix**3 / products.median

    def rows(self, name: str) -> Iterator[dict[str, Any]]:
        """One for each batch that fits, and then the last of them compiled."""
        pairs = flops = None
        try:
            with out_of_memory(""):
                trainee = self._build(name)
                flops = _flops_a_pair(trainee) if trainee.model.qa_head else None
                for size in self.plan.batches:
                    yield self._row(name, trainee, size, flops)
                    pairs = size
        except OutOfMemory:
            yield {"model": name, "note": f"More than {pairs or 0} pairs a step did not fit."}
        if name != self.plan.compiled or not pairs:
            return
        name += ", compiled"
        if time.monotonic() - self.started > _SECONDS_TO_START_COMPILING:
            yield {"model": name, "note": "There was no time left."}
            return
        compile_parts(trainee.model)
        try:
            with out_of_memory(""):
                yield self._row(name, trainee, pairs, flops)
        except (OutOfMemory, CannotCompile) as error:
            yield {"model": name, "note": " ".join(str(error).split())}

    def _build(self, name: str) -> Trainee:
        release_memory()
        work = Workload(self.plan.side, _COUNTED_PAIRS, self.hardware.device.type)
        trainee = work.trainer(self.hardware.precision, *self.plan.models[name])
        for part in trainee.model.modules():
            if isinstance(part, BaseNetwork):  # Only then do its frozen weights take 16 bits.
                part.pretrained = True
        trainee.model.to_hardware(self.hardware)
        return trainee

    def _row(self, name: str, trainee: Trainee, pairs: int, flops: float | None) -> dict[str, Any]:
        release_memory()
        trainee.batch = batch = _batch(self.plan.side, pairs).to(self.hardware.device)

        @torch.no_grad()
        def predict() -> None:
            with self.hardware.autocast():
                trainee.model.eval().encode(batch.before, batch.after, for_text=False)

        step, masks = self._time(trainee.step, pairs), self._time(predict, pairs)
        return {
            "model": name,
            "pairs": pairs,
            "training_pairs_per_second": round(1 / step.median, 1),
            "share_of_peak": flops and round(flops / step.median / self.peak, 3),
            "masks_per_second": round(1 / masks.median, 1),
            "peak_gb": step.peak_gb,
        }

    def _time(self, work: Callable[[], Any], count: int) -> Contender:
        timed = Contender(work, count)
        run = partial(timed.run, self.hardware.device)
        timed.seconds = [run() for _ in range(_WARM_UPS + self.plan.rounds)][_WARM_UPS:]
        return timed


@cache
def _scene(side: int, number: int) -> list[np.ndarray]:
    scene = make_scene(0, "train", number, side)
    return [*scene.images(), scene.mask.astype(np.uint8)]


def _batch(side: int, pairs: int) -> Batch:
    """Generated scenes, with texts as long as JL1's."""
    scenes = [_scene(side, number % _SCENES) for number in range(pairs)]
    *dates, masks = (torch.from_numpy(np.stack(part)) for part in zip(*scenes, strict=True))
    before, after = (date.permute(0, 3, 1, 2) for date in dates)
    texts = Workload(1, pairs, "cpu").batch
    return replace(texts, stored_before=before, stored_after=after, masks=masks)


def _flops_a_pair(trainee: Trainee) -> float:
    """Of the forward and backward passes. The counter lacks some fused attention kernels."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        trainee.backward()
    return counter.get_total_flops() / _COUNTED_PAIRS


def _line(model: str, cells: Any) -> str:
    columns = zip(cells, _HEADINGS.values(), strict=True)
    return f"{model:15}" + "".join(f"{cell:>{len(title) + 2}}" for cell, title in columns)


def _shown(row: dict[str, Any]) -> str:
    if "note" in row:
        return f"{row['model']:17}{row['note']}"
    share = "" if row["share_of_peak"] is None else f"{row['share_of_peak']:.1%}"
    return _line(row["model"], [(row | {"share_of_peak": share})[key] for key in _HEADINGS])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.devices", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check.json"))
    out = parser.parse_args().out
    try:  # A card that torch cannot use must not pass for a machine that has none.
        gpus.check("auto", wants_several=True)
    except ChangewiseError as error:
        raise SystemExit(str(error)) from error
    hardware = Hardware.choose(trains=True)
    check = Check(MINIATURE if hardware.device.type == "cpu" else FULL, hardware)
    about = {"hardware": str(hardware), "torch": torch.__version__, "side": check.plan.side}
    about |= {"miniature": check.plan is MINIATURE, "peak_tflops": round(check.peak / 1e12, 2)}
    print(f"{hardware}; torch {torch.__version__}")
    print(f"The peak, by a large matrix product: {about['peak_tflops']} TFLOP/s")
    if check.plan is MINIATURE:
        print("torch finds no GPU. These models are miniatures, and their speeds mean nothing.")
    print(f"\n{_line(f'{check.plan.side} px', _HEADINGS.values())}")
    rows = []
    for name in check.plan.models:
        for row in check.rows(name):
            print(_shown(row), flush=True)
            rows.append(row)
            write_json(out, {"format_version": 1, **about, "rows": rows})
    print(f"\nWritten to {out}")


if __name__ == "__main__":
    main()
