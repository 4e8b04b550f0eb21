"""Time the default model against the plain way and the baselines. See docs/results.md.

Contenders run in turn, and ratios are of medians. The machine drifts between contests, so compare
times only within one. The benchmark stops if a stage changes the loss or, in fp32, the first pair's
texts. The reader and the ban on repetition are off. In `bench.json`, `ratios.train_step` and
`ratios.generation` include bf16 where it is native, and the `_equal_precision` ones never do.
"""

import argparse
import os
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("KINETO_LOG_LEVEL", "6")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

import torch

from benchmarks.speed.contests import Bench
from benchmarks.speed.workload import RANDOM_WEIGHTS
from changewise.files import write_json
from changewise.models.precision import Hardware, keep_freed_memory

CONTESTS = {
    "train": lambda bench: bench.train_step(256, in_stages=True),
    "generation": lambda bench: bench.generation(256, in_stages=True),
    "masks": lambda bench: bench.masks(256),
    "cache": lambda bench: bench.cache(256),
    "train_512": lambda bench: bench.train_step(512, in_stages=False),
    "generation_512": lambda bench: bench.generation(512, in_stages=False),
    "release": lambda bench: bench.release(),
    "real_runs": lambda bench: bench.real_runs(256),
    "start_up": lambda bench: bench.start_up(),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for the joint model")
    parser.add_argument("--only", nargs="+", choices=CONTESTS, default=list(CONTESTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--out", type=Path, default=Path("runs/bench.json"))
    parser.add_argument("--scale", type=int, help="multiplies each batch; 4 on a GPU, else 1")
    arguments, hardware = parser.parse_args(), Hardware.choose()
    torch.backends.cudnn.allow_tf32 = False  # so that fp32 is fp32
    keep_freed_memory()  # as `changewise train` does
    joint = (*(RANDOM_WEIGHTS if arguments.random_weights else ()), *arguments.overrides)
    scale = arguments.scale or (1 if hardware.device.type == "cpu" else 4)
    bench = Bench(hardware, max(1, arguments.rounds), joint, scale)
    about = {"hardware": str(hardware), "torch": torch.__version__, "overrides": joint}
    about |= {"rounds": bench.rounds, "scale": scale}
    print(f"{hardware}; medians of {bench.rounds} rounds on made-up pairs")
    print("Peak memory is the whole process's, which holds every model of a contest.")
    if arguments.random_weights:
        print("Random weights: these ratios do not compare with the pretrained model's.")
    for name in arguments.only:
        CONTESTS[name](bench)
        write_json(arguments.out, {"format_version": 1, **about, **bench.report})
    for section in ("gains", "ratios", "figures"):
        print(f"\n{section.capitalize()}")
        for name, value in bench.report[section].items():
            print(f"  {name:50}{f'{value:9.3f}' if isinstance(value, float) else f' {value}'}")
    print(f"\nWritten to {arguments.out}")


main()
