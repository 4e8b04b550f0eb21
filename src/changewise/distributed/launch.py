"""Joining a job that torchrun or srun began, or starting one on this machine."""

import logging
import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import torch
from torch import distributed as dist

from changewise.console import console
from changewise.distributed import ranks
from changewise.distributed.config import HardwareConfig
from changewise.distributed.local import ADVICE, RENDEZVOUS, RankLost, start_others
from changewise.errors import ChangewiseError

#: The longest that a rank waits for the others, as while rank zero downloads a model.
_PATIENCE = timedelta(minutes=30)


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
            meeting = found.get(RENDEZVOUS, "env://")
        elif "SLURM_STEP_NUM_TASKS" in found:  # srun sets it, and a bare batch script does not
            numbers = found["SLURM_PROCID"], found["SLURM_STEP_NUM_TASKS"], found["SLURM_LOCALID"]
            meeting = _slurm_meeting(found)
        else:
            return None
        rank, size, local_rank = map(int, numbers)
        return cls(rank, size, local_rank, meeting) if size > 1 else None


def _slurm_meeting(found: Mapping[str, str]) -> str:
    """The step's first node, on a port that no other step of the job takes."""
    from pytorch_lightning.plugins.environments import SLURMEnvironment

    first = SLURMEnvironment.resolve_root_node_address(found["SLURM_STEP_NODELIST"])
    port = 15000 + (100 * int(found["SLURM_JOB_ID"]) + int(found["SLURM_STEP_ID"])) % 10007
    return f"tcp://{found.get('MASTER_ADDR', first)}:{found.get('MASTER_PORT', port)}"


@contextmanager
def job(config: HardwareConfig, command: Sequence[str], task: object) -> Iterator[None]:
    """Run the block on every rank. `command` starts another, and `task` must be equal on all."""
    place, devices = Place.from_environment(), config.local_devices()
    _check_size(config, place, devices)
    if place is None and devices == 1:
        yield
        return
    with _never_waiting_for_nccl(), ExitStack() as stack:
        place = place or Place(0, devices, 0, stack.enter_context(start_others(command, devices)))
        stack.enter_context(_joined(place, config))
        fix = "Start every node with the same command, code and $CHANGEWISE_DATA."
        ranks.require_same(task, "another config", fix)
        yield


@contextmanager
def _never_waiting_for_nccl() -> Iterator[None]:
    """Leave at once after a fault on this rank alone: NCCL's shutdown would wait for the others."""
    try:
        yield
    except BaseException as error:
        if not dist.is_initialized():
            raise
        is_ours = isinstance(error, ChangewiseError)
        console.print(f"Error: {error}" if is_ours else traceback.format_exc(), style="red")
        os._exit(getattr(error, "exit_status", 1))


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
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise RankLost(
            f"Rank {place.rank} could not join its job: {cause}\nIf the nodes have several network "
            "interfaces, name the right one in GLOO_SOCKET_IFNAME."
        ) from error
    is_ours, together = place.rank and RENDEZVOUS in os.environ, False
    try:
        yield
        together = True
    except ranks.SharedError as error:
        together = True
        if place.rank:  # rank zero reports it, and gives the status of a job that it started
            raise SystemExit(0 if is_ours else error.exit_status) from None
        raise
    except RuntimeError as error:
        # gloo reports a closed connection as a bare RuntimeError.
        if not (isinstance(error, dist.DistError) or "gloo" in str(error)):
            raise
        if is_ours:
            os._exit(0)
        raise RankLost(f"Rank {place.rank} lost contact with another rank. {ADVICE}") from error
    finally:
        if together or device == "cpu":
            dist.destroy_process_group()
