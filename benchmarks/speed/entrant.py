"""One side of the contest against the release. It runs on whichever source tree it is started in.

Each line of standard input names a job, and each line of standard output is that job's figure.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import PreTrainedModel

from benchmarks.speed.workload import Workload
from changewise.data_modules.mixture import load_mixture
from changewise.models.base import BaseNetwork

IS_RELEASE, DEVICE, PAIRS, IMAGES, *JOINT = sys.argv[1] == "release", *sys.argv[2:]
#: As deep as `base`, and narrow: the number of operations does not depend on the width.
_BASE = (
    "model=base",
    *(f"model.{part}.pretrained=false" for part in ("encoder", "detail", "qa")),
    "model.encoder.name=dinov2",
    "model.encoder.options={hidden_size:48,num_attention_heads:2}",
    "model.detail.name=resnet18",
    "model.qa.name=llama",
    "model.qa.options={hidden_size:64,intermediate_size:256,num_hidden_layers:24,"
    "num_attention_heads:2,num_key_value_heads:2}",
)
#: The release's model has neither.
_NEW_PARTS_OFF = ("model.encoder.text_depths=0", "model.qa.reader=null")
_EQUAL = () if IS_RELEASE else _NEW_PARTS_OFF
_LOADED_STEPS = 10


class _Counter(TorchDispatchMode):
    def __init__(self, with_views: bool) -> None:
        super().__init__()
        self.with_views, self.operations = with_views, 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations += self.with_views or not (op.is_view or "_unsafe_view" in str(op))
        return op(*args, **(kwargs or {}))


@cache
def _trainee(precision: str) -> Any:
    shared = (word for word in JOINT if word not in _NEW_PARTS_OFF)
    return Workload(512, int(PAIRS), DEVICE, (*_EQUAL, *shared)).trainer(precision)


def step(precision: str) -> float:
    """Seconds a pair."""
    trainee, started = _trainee(precision), time.perf_counter()
    trainee.step()
    return (time.perf_counter() - started) / int(PAIRS)


def parameters(precision: str) -> float:
    return sum(x.numel() for x in _trainee(precision).model.parameters())


@cache
def _steps() -> Iterator[Any]:
    words = ["data=folder", f"data.root={IMAGES}", "data.augment.crop_steps=0", "model=tiny"]
    words += ["data.subject=null", "data.num_workers=0", "data.batch_size=4"]
    words += ["loss.weights.caption=0", "loss.weights.qa=0"]
    config = Workload(32, 1, "cpu").trainer("fp32", *words).config
    sources = load_mixture(config.data, config.mix, ["mask"]).sources(["mask"])
    if IS_RELEASE:
        from changewise.data_modules.batches import training_steps

        return training_steps(sources, 4, config.data, 0, 0)
    from changewise.data_modules.sampling.loaders import training_loader
    from changewise.data_modules.sampling.steps import StepPlan, TrainingSteps

    plan = StepPlan(4, steps_per_epoch=10**6)
    return iter(training_loader(TrainingSteps(sources, ["mask"], config.data, 0, plan)))


def load() -> float:
    """Seconds to read, augment and batch a pair."""
    steps, started = _steps(), time.perf_counter()
    for _ in range(_LOADED_STEPS):
        next(steps)
    return (time.perf_counter() - started) / (4 * _LOADED_STEPS)


def operations(which: str) -> float:
    """In a step of `base`, set up as on a GPU: with bf16 weights and fused attention.

    `which` is "all", or "computing" to leave out views, which launch no kernel.
    """
    trainee = Workload(64, 2, DEVICE).trainer("bf16", *_BASE, *_EQUAL)
    for part in trainee.model.modules():
        if isinstance(part, BaseNetwork):
            part.pretrained = True
    move = trainee.model.suit if IS_RELEASE else trainee.model.to_hardware
    for part in move(trainee.hardware).modules():
        if isinstance(part, PreTrainedModel):
            part.set_attn_implementation("sdpa")
    trainee.step()
    with _Counter(with_views=which == "all") as counter:
        trainee.step()
    return counter.operations


if not IS_RELEASE:
    from changewise.models.precision import keep_freed_memory

    keep_freed_memory()  # as `changewise train` does
torch.backends.cudnn.allow_tf32 = False
_JOBS: dict[str, Callable[..., float]] = {
    x.__name__: x for x in (step, parameters, load, operations)
}
for line in sys.stdin:
    job, *words = line.split()
    print(_JOBS[job](*words), flush=True)
