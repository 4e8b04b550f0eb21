"""Lightning starts a job's processes, or joins those that torchrun or srun began."""

import logging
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
from changewise.distributed import ranks
from changewise.distributed.config import HardwareConfig
from changewise.errors import ChangewiseError, SharedError


class RankLost(ChangewiseError):
    exit_status = 1


def placement(config: HardwareConfig) -> dict[str, Any]:
    """The arguments of a Trainer or a Fabric that say where it runs."""
    accelerator, found = config.hardware().device.type, os.environ
    environment: Any
    if int(found.get("WORLD_SIZE", 1)) > 1 and "RANK" in found:
        size = int(found["WORLD_SIZE"])
        environment, nodes = TorchElasticEnvironment(), size // int(found["LOCAL_WORLD_SIZE"])
    elif int(found.get("SLURM_STEP_NUM_TASKS", 1)) > 1:  # A bare batch script has no step.
        size, nodes = int(found["SLURM_STEP_NUM_TASKS"]), int(found["SLURM_STEP_NUM_NODES"])
        environment = _slurm_step()
    else:
        environment, size, nodes = LightningEnvironment(), _own_devices(config, accelerator), 1
    if config.devices not in (1, "auto") and int(config.devices) * config.num_nodes != size:
        raise ChangewiseError(
            f"The launcher started {size} processes, but trainer.devices={config.devices} and "
            f"trainer.num_nodes={config.num_nodes}. Make them agree, or set trainer.devices=auto."
        )
    devices = size // nodes
    return {
        "accelerator": accelerator,
        "devices": devices,
        "num_nodes": nodes,
        "plugins": [environment],
    }


def count_devices(config: HardwareConfig) -> int:
    where = placement(config)
    return where["devices"] * where["num_nodes"]


def _slurm_step() -> SLURMEnvironment:
    """Meet on the step's first node, at a port that no other step of the job takes."""
    found = os.environ
    first = SLURMEnvironment.resolve_root_node_address(found["SLURM_STEP_NODELIST"])
    port = 15000 + (100 * int(found["SLURM_JOB_ID"]) + int(found["SLURM_STEP_ID"])) % 10007
    found.setdefault("MASTER_ADDR", first)
    found.setdefault("MASTER_PORT", str(port))
    return SLURMEnvironment(auto_requeue=False)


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
    if count_devices(config) == 1:
        yield
        return
    where = placement(config)
    is_own = isinstance(where["plugins"][0], LightningEnvironment)
    if is_own and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    # Counts and signals travel between CPUs, so that agreeing on them never waits for a GPU.
    backend = "cpu:gloo,cuda:nccl" if where["accelerator"] == "cuda" else "gloo"
    with _one_message(is_own, backend):
        Fabric(**where, strategy=DDPStrategy(process_group_backend=backend)).launch()
        if not ranks.is_leader():
            logging.getLogger("changewise").setLevel(logging.ERROR)
            console.is_silent = True
        fix = "Start every node with the same command, code and $CHANGEWISE_DATA."
        ranks.require_same(task, "another config", fix)
        yield


@contextmanager
def _one_message(is_own: bool, backend: str) -> Iterator[None]:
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
        if "nccl" not in backend:
            raise
        # After a fault on this rank alone, NCCL's shutdown would wait for the others.
        is_ours = isinstance(error, ChangewiseError)
        console.print(f"Error: {error}" if is_ours else traceback.format_exc(), style="red")
        os._exit(getattr(error, "exit_status", 1))
