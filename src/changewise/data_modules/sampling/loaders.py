"""The DataLoaders. Each divides its pairs among the ranks, and counts none of them twice."""

import logging
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from changewise.data_modules.config import DataConfig
from changewise.data_modules.sampling.augment import Sample
from changewise.data_modules.sampling.batches import Batch, Pass, batched
from changewise.data_modules.sampling.steps import TrainingSteps
from changewise.data_modules.sampling.tiles import Tile
from changewise.distributed import ranks
from changewise.errors import ChangewiseError

log = logging.getLogger(__name__)

#: At most, for two colour images with gaps. A worker has two steps ready and one being read.
_BYTES_A_PIXEL, _STEPS_A_WORKER = 25, 3


class _EvaluationSteps:
    """Ranks take the batches of one process in turn, so padding and rounding are the same.

    In the last round some ranks have none.
    """

    def __init__(self, tiles: Sequence[Tile], size: int, rank: int, devices: int) -> None:
        self.tiles, self.size = tiles, size
        self.starts = [first + size * rank for first in range(0, len(tiles), size * devices)]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, step: int) -> list[Batch]:
        tiles = self.tiles[self.starts[step] : self.starts[step] + self.size]
        return batched((Sample(x.id, x.read(as_bytes=True), [], []) for x in tiles), self.size)


class _CatchingErrors(Dataset[Any]):
    """Bad input is returned, since raising it in a worker would bury its message."""

    def __init__(self, steps: TrainingSteps | _EvaluationSteps) -> None:
        self.steps = steps

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, step: int) -> Any:
        try:
            return self.steps[step]
        except ChangewiseError as error:
            return error


class _StepSampler(DistributedSampler[int]):
    """An epoch's step numbers, from `first` on. Its base tells Lightning not to divide them."""

    def __init__(self, steps: int, runs_on: bool) -> None:
        self.steps, self.runs_on = steps, runs_on
        self.epoch = self.first = 0

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[int]:
        start = max(self.first, self.epoch * self.steps) if self.runs_on else 0
        return iter(range(start, (start // self.steps + 1) * self.steps))


class _Loader(DataLoader[Any]):
    def __iter__(self) -> Any:
        for step in super().__iter__():
            if isinstance(step, ChangewiseError):
                raise step
            yield step


class TrainingLoader(_Loader):
    """Yields each step's passes in turn. Its whole state is the number of the next step."""

    dataset: Any
    sampler: Any
    next_step = 0
    #: The seconds that were spent waiting for data, once the workers had started.
    waited: float | None = None

    def __len__(self) -> int:
        return len(self.dataset) * self.dataset.steps.plan.passes

    def __iter__(self) -> Iterator[Pass]:  # type: ignore[override]
        asked = time.monotonic()
        for number, passes in zip(self.sampler, super().__iter__(), strict=True):
            self.waited = 0 if self.waited is None else self.waited + time.monotonic() - asked
            yield from passes[:-1]
            self.next_step = number + 1
            yield passes[-1]
            asked = time.monotonic()

    def state_dict(self) -> dict[str, Any]:
        return {"next_step": self.next_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sampler.first = self.next_step = state["next_step"]


def training_loader(steps: TrainingSteps) -> TrainingLoader:
    options = _options(steps.config, -(-steps.plan.pairs // steps.plan.devices))
    sampler = _StepSampler(len(steps), runs_on=True)
    stays = options["num_workers"] > 0
    return TrainingLoader(
        _CatchingErrors(steps), sampler=sampler, persistent_workers=stays, **options
    )


def evaluation_loader(
    tiles: Sequence[Tile], config: DataConfig, rank: int = 0, devices: int = 1
) -> DataLoader[list[Batch]]:
    """`eval_batch_size` tiles at a time, in order, as a batch for each size of pair."""
    steps = _EvaluationSteps(tiles, config.eval_batch_size, rank, devices)
    sampler = _StepSampler(len(steps), runs_on=False) if tiles else None
    return _Loader(_CatchingErrors(steps), sampler=sampler, **_options(config, steps.size))


def _options(config: DataConfig, pairs: int) -> dict[str, Any]:
    workers, size = config.num_workers, pairs * config.crop**2 * _BYTES_A_PIXEL
    return {
        "batch_size": None,
        "num_workers": _default_workers(size) if workers is None else workers,
        "collate_fn": _as_is,
        "pin_memory": torch.cuda.is_initialized(),
        # A worker's parent may be a fork server, and it is this process that ends it.
        "worker_init_fn": partial(_leave_signals_to, os.getpid()),
    }


def _as_is(step: Any) -> Any:
    return step


def _leave_signals_to(owner: int, _: int) -> None:
    """A terminal or a scheduler signals every process, and a dead worker would crash the save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_when_told_by, args=[owner], daemon=True).start()


def _exit_when_told_by(owner: int) -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != owner:
        pass
    os._exit(0)


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def shared_memory() -> int | None:
    """The free bytes through which workers hand over their batches, where there is a limit."""
    return shutil.disk_usage("/dev/shm").free if os.access("/dev/shm", os.R_OK) else None


def _default_workers(step_bytes: int) -> int:
    if torch.cuda.is_initialized():
        # torch's thread count says nothing here: torchrun sets it to 1. And srun may have narrowed
        # this process's cores to its own share, which must not be divided again.
        on_node = min(ranks.count(), torch.cuda.device_count())
        of_job = int(os.environ.get("SLURM_CPUS_ON_NODE", count_cores()))
        wanted = min(8, max(2, min(count_cores(), of_job // on_node) - 1))
    else:
        # With few cores, a worker takes more from the model than it saves.
        on_node, wanted = ranks.count(), min(8, torch.get_num_threads() // 4)
    room, each = shared_memory(), on_node * _STEPS_A_WORKER * step_bytes
    if room is None or room >= wanted * each:
        return wanted
    _warn_of_shared_memory()
    return room // each


@cache
def _warn_of_shared_memory() -> None:
    log.warning(
        "/dev/shm is small, so data is loaded by fewer workers than the cores allow. In Docker, "
        "add --shm-size=16g. data.num_workers overrules this."
    )
