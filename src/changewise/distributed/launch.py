"""Joining a job that torchrun or srun began, or starting one on this machine."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Self

import torch
from torch import distributed as dist

from changewise.console import console
from changewise.distributed import ranks
from changewise.distributed.config import HardwareConfig
from changewise.errors import ChangewiseError

#: The longest that a rank waits for the others, as while rank zero downloads a model.
_PATIENCE = timedelta(minutes=30)
#: After one rank has ended, the others get this many seconds to notice by themselves.
_GRACE = 10
_RENDEZVOUS = "CHANGEWISE_RENDEZVOUS"
_ADVICE = "Any message of its own is above. A run continues from its last checkpoint with resume=."


class RankLost(ChangewiseError):
    exit_status = 1


@dataclass(frozen=True)
class Place:
    """A process's place in its job, and where the ranks first meet."""

    rank: int
    size: int
    local_rank: int
    meeting: str

    @classmethod
    def from_environment(cls) -> Self | None:
        found = os.environ
        if "RANK" in found and "WORLD_SIZE" in found:
            numbers = found["RANK"], found["WORLD_SIZE"], found.get("LOCAL_RANK", "0")
            meeting = found.get(_RENDEZVOUS, "env://")
        elif "SLURM_STEP_NUM_TASKS" in found:  # srun sets it, and a bare batch script does not
            from pytorch_lightning.plugins.environments import SLURMEnvironment

            numbers = found["SLURM_PROCID"], found["SLURM_STEP_NUM_TASKS"], found["SLURM_LOCALID"]
            slurm = SLURMEnvironment(auto_requeue=False)
            meeting = f"tcp://{slurm.main_address}:{slurm.main_port}"
        else:
            return None
        rank, size, local_rank = map(int, numbers)
        return cls(rank, size, local_rank, meeting) if size > 1 else None


@contextmanager
def job(config: HardwareConfig, command: Sequence[str], task: object) -> Iterator[None]:
    """Run the block on every rank. `command` starts another, and `task` must be equal on all."""
    place, devices = Place.from_environment(), config.local_devices()
    _check_size(config, place, devices)
    with ExitStack() as stack:
        if place is None and devices > 1:
            place = stack.enter_context(_started_here(command, devices))
        if place is not None:
            stack.enter_context(_joined(place, config))
            tasks = ranks.gather(task)
            if odd := [rank for rank, its in enumerate(tasks) if its != tasks[0]]:
                raise ranks.SharedError(
                    f"Rank {odd[0]} was given another config than rank 0. Start every node with "
                    "the same command, code and $CHANGEWISE_DATA."
                )
        yield


def _check_size(config: HardwareConfig, place: Place | None, devices: int) -> None:
    if place is None and config.num_nodes > 1:
        raise ChangewiseError(
            f"trainer.num_nodes={config.num_nodes} needs torchrun or srun to start each node. "
            "Use one of them, or set trainer.num_nodes=1."
        )
    if place is None and config.hardware().device.type == "cuda":
        if devices > (found := torch.cuda.device_count()):
            raise ChangewiseError(f"trainer.devices={devices}, but torch finds {found}. Use fewer.")
    elif place and config.devices not in (1, "auto") and devices * config.num_nodes != place.size:
        raise ChangewiseError(
            f"The launcher started {place.size} processes, but trainer.devices={devices} and "
            f"trainer.num_nodes={config.num_nodes}. Make them agree, or set trainer.devices=auto."
        )


@contextmanager
def _joined(place: Place, config: HardwareConfig) -> Iterator[None]:
    device = config.hardware().device.type
    if device == "mps":
        raise ChangewiseError("trainer.accelerator=mps is one device. Set trainer.devices=1.")
    if device == "cuda":  # Slurm may show each task its own GPU alone
        torch.cuda.set_device(place.local_rank % torch.cuda.device_count())
    if place.rank:
        logging.getLogger("changewise").setLevel(logging.ERROR)
        console.is_silent = True
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    try:
        dist.init_process_group(backend, place.meeting, _PATIENCE, place.size, place.rank)
        yield
    except ranks.SharedError as error:
        if place.rank:
            raise SystemExit(error.exit_status) from None
        raise
    except (RuntimeError, ValueError) as error:
        # gloo reports a closed connection as a bare RuntimeError.
        if dist.is_initialized() and not (
            isinstance(error, dist.DistError) or "gloo" in str(error)
        ):
            raise
        if place.rank and _RENDEZVOUS in os.environ:
            raise SystemExit(1) from None
        if not dist.is_initialized():
            cause = str(error).partition("\n")[0]
            raise RankLost(f"Rank {place.rank} could not join its job: {cause}") from error
        raise RankLost(f"Rank {place.rank} lost contact with another rank. {_ADVICE}") from error
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


@contextmanager
def _started_here(command: Sequence[str], size: int) -> Iterator[Place]:
    """Become rank zero, and start the others."""
    threads, done = torch.get_num_threads(), threading.Event()
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        place = Place(0, size, 0, (Path(folder) / "ranks").as_uri())
        share = max(1, threads // size)
        shared = {
            _RENDEZVOUS: place.meeting,
            "WORLD_SIZE": str(size),
            "OMP_NUM_THREADS": str(share),
        }
        others = {
            rank: subprocess.Popen(
                [sys.executable, "-m", "changewise", *command],
                env={**os.environ, **shared, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                stdout=subprocess.DEVNULL,
            )
            for rank in range(1, size)
        }
        threading.Thread(target=_watch, args=(others, done), daemon=True).start()
        torch.set_num_threads(share)
        try:
            yield place
        except RankLost as error:
            time.sleep(0.5)  # a process closes its connections just before it ends
            raise RankLost(_obituary(others) or str(error)) from error
        finally:
            done.set()
            torch.set_num_threads(threads)
            _end(others)


def _watch(others: dict[int, subprocess.Popen[bytes]], done: threading.Event) -> None:
    """End the job if a rank dies while this one waits where no closed connection can wake it."""
    while not done.wait(0.5):
        if (message := _obituary(others)) and not done.wait(_GRACE):
            console.print(f"Error: {message}", style="red")
            _end(others)
            os._exit(RankLost.exit_status)


def _obituary(others: dict[int, subprocess.Popen[bytes]]) -> str | None:
    ended = {rank: status for rank, other in others.items() if (status := other.poll())}
    if not ended:
        return None
    # Status 1 is also how a rank leaves after losing another.
    rank, status = min(ended.items(), key=lambda found: found[1] == 1)
    how = f"was killed by {signal.Signals(-status).name}" if status < 0 else "failed"
    hint = ", which often means too little memory" if status == -9 else ""
    return f"Rank {rank} {how}{hint}. {_ADVICE}"


def _end(others: dict[int, subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _GRACE
    for other in others.values():
        with suppress(subprocess.TimeoutExpired):
            other.wait(max(0, deadline - time.monotonic()))
        other.kill()
        other.wait()
