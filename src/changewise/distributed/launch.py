"""Lightning starts a job's processes, or joins those that torchrun or srun began.

- Each task's loss is divided by its count over all ranks, so without dropout the joint model gets
  the gradients of one process. In evaluation each pair counts once.
- A baseline's batch norm is synchronised on GPUs, if all pairs have one size and the passes divide
  the step evenly. Otherwise each rank normalises its own pass, and rank zero's statistics are kept.
  It always depends on `data.batch_size`.
- Only rank zero writes the run folder. To resume on several nodes, it must be on a shared disk.
- Ctrl-C or SIGTERM to any rank makes all of them finish the step, save and stop. If a rank dies,
  the job ends. A rank that hangs in a step is given up after 30 minutes.
- If torch cannot use the GPUs, a job that asked for them stops with the cause. Any other job warns,
  and runs on the CPU.
- With `data.num_workers=null`, each rank takes its share of the cores less one, from 2 to 8. It
  takes fewer if `/dev/shm` could not hold their batches.

For other settings of DDP, apart from its backend and time limit, give
`trainer.strategy={_target_:pytorch_lightning.strategies.DDPStrategy,...}`.
"""

import logging
import math
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning_fabric.strategies import DDPStrategy
from torch import distributed as dist

from changewise.console import console
from changewise.distributed import gpus, ranks
from changewise.distributed.config import HardwareConfig
from changewise.errors import ChangewiseError, SharedError
from changewise.models.precision import TO_SCORE_IN_LESS, out_of_memory

log = logging.getLogger(__name__)


class RankLost(ChangewiseError):
    exit_status = 1


class _SlurmStep(SLURMEnvironment):
    """Lightning's, for any srun: with no --ntasks-per-node, or with one GPU shown to each task."""

    def __init__(self, devices: int) -> None:
        self.devices, found = devices, os.environ
        # Meet on the step's first node, at a port that no other step of the job takes.
        first = self.resolve_root_node_address(found["SLURM_STEP_NODELIST"])
        port = 15000 + (100 * int(found["SLURM_JOB_ID"]) + int(found["SLURM_STEP_ID"])) % 10007
        found.setdefault("MASTER_ADDR", first)
        found.setdefault("MASTER_PORT", str(port))
        found.setdefault("SLURM_NTASKS_PER_NODE", str(devices))
        super().__init__(auto_requeue=False)

    def local_rank(self) -> int:
        return super().local_rank() % self.devices

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """`placement` has checked them against the step's size."""


def placement(config: HardwareConfig) -> dict[str, Any]:
    """The arguments of a Trainer or a Fabric that say where it runs."""
    accelerator, found = config.hardware().device.type, os.environ
    visible = torch.cuda.device_count() if accelerator == "cuda" else None
    environment: Any
    if (size := int(found.get("WORLD_SIZE", 1))) > 1 and "RANK" in found:
        found.setdefault("LOCAL_RANK", "0")
        devices = int(found.get("LOCAL_WORLD_SIZE", math.gcd(size, visible or size)))
        environment = TorchElasticEnvironment()
    elif (size := int(found.get("SLURM_STEP_NUM_TASKS", 1))) > 1:  # A batch script has no step.
        devices = min(size, visible or size)
        environment = _SlurmStep(devices)
    else:
        size = devices = _own_devices(config, accelerator)
        environment = LightningEnvironment()
    if config.devices not in (1, "auto") and int(config.devices) * config.num_nodes != size:
        raise ChangewiseError(
            f"The launcher started {size} processes, but trainer.devices={config.devices} and "
            f"trainer.num_nodes={config.num_nodes}. Make them agree, or set trainer.devices=auto."
        )
    where = {"devices": devices, "num_nodes": math.ceil(size / devices), "plugins": [environment]}
    return {"accelerator": accelerator, **where}


def count_devices(config: HardwareConfig) -> int:
    where = placement(config)
    return where["devices"] * where["num_nodes"]


def _own_devices(config: HardwareConfig, accelerator: str) -> int:
    if config.num_nodes > 1:
        raise ChangewiseError(
            f"trainer.num_nodes={config.num_nodes} needs torchrun or srun to start each node. "
            "Use one of them, or set trainer.num_nodes=1."
        )
    found = torch.cuda.device_count() if accelerator == "cuda" else 1
    devices = found if config.devices == "auto" else config.devices
    if accelerator != "cpu" and devices > found:
        raise ChangewiseError(f"trainer.devices={devices}, but torch finds {found}. Use fewer.")
    return devices


@contextmanager
def job(config: HardwareConfig, task: object) -> Iterator[None]:
    """Run the block on every rank. `task` must be equal on all.

    The ranks meet before any Trainer is made, so that one of them can download for the rest and
    report a mistake for all.
    """
    # Of Lightning's messages, only those of callbacks, profilers and dying ranks concern the user.
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for name in ("callbacks", "profilers"):
        logging.getLogger(f"pytorch_lightning.{name}").setLevel(logging.INFO)
    logging.getLogger("lightning_fabric.strategies.launchers").setLevel(logging.INFO)
    launched = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))
    gpus.check(config.accelerator, wants_several=config.devices != 1 or max(launched) > 1)
    if count_devices(config) == 1:
        with out_of_memory(TO_SCORE_IN_LESS):
            yield
        return
    where = placement(config)
    is_own = isinstance(where["plugins"][0], LightningEnvironment)
    if is_own and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    # Counts and signals travel between CPUs, so that agreeing on them never waits for a GPU.
    backend = "cpu:gloo,cuda:nccl" if where["accelerator"] == "cuda" else "gloo"
    strategy = DDPStrategy(process_group_backend=backend)
    if isinstance(where["plugins"][0], _SlurmStep) and "SLURM_GPUS_PER_TASK" in os.environ:
        log.warning("--gpus-per-task can hide the ranks' GPUs from NCCL. Use --gpus-per-node.")
    # Training gives advice of its own, so only scoring is left for this to explain.
    with _one_message(strategy, is_own), out_of_memory(TO_SCORE_IN_LESS):
        Fabric(**where, strategy=strategy).launch()
        if not ranks.is_leader():
            logging.getLogger("changewise").setLevel(logging.ERROR)
            console.is_silent = True
        fix = "Start every node with the same command, code and $CHANGEWISE_DATA."
        ranks.require_same(task, "another config", fix)
        yield


@contextmanager
def _one_message(strategy: DDPStrategy, is_own: bool) -> Iterator[None]:
    """Rank zero reports what all ranks met, and gives the status of a job that it started."""
    try:
        yield
    except SharedError as error:
        if ranks.is_leader():
            raise
        raise SystemExit(0 if is_own else error.exit_status) from None
    except Exception as error:
        # gloo reports a closed connection as a bare RuntimeError.
        is_lost = isinstance(error, RuntimeError) and "gloo" in str(error)
        if is_lost or isinstance(error, dist.DistError):
            if is_own and not ranks.is_leader():
                os._exit(0)
            raise RankLost(
                f"Rank {ranks.rank()} has no contact with another rank. Any message of its own is "
                "above, and one that was killed often had too little memory. If the nodes have "
                "several network interfaces, name the right one in GLOO_SOCKET_IFNAME.\n"
                "A run continues from its last checkpoint with resume=."
            ) from error
        if strategy.process_group_backend == "gloo":
            raise
        # After a fault on this rank alone, NCCL's shutdown would wait for the others.
        is_ours = isinstance(error, ChangewiseError)
        console.print(f"Error: {error}" if is_ours else traceback.format_exc(), style="red")
        for other in getattr(strategy.launcher, "procs", ()):
            other.kill()
        os._exit(getattr(error, "exit_status", 1))
