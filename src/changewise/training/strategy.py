"""Lightning on a job whose ranks have already met."""

from typing import Any

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from changewise.distributed import ranks
from changewise.training.checkpoints import AtomicCheckpointIO


class _Joined(LightningEnvironment):
    """Shows each rank as a node with one device, so Lightning starts and detects nothing."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return ranks.rank()

    def teardown(self) -> None:
        """The environment variables are the launcher's."""


class _SummedByHand(DDPStrategy):
    def configure_ddp(self) -> None:
        """No wrapper: it would need every rank to make the same passes through the same heads."""


def device_arguments(device: torch.device) -> dict[str, Any]:
    """The arguments of `Trainer` that say where it runs."""
    return {
        "accelerator": device.type,
        "devices": [torch.cuda.current_device()] if device.type == "cuda" else 1,
        "num_nodes": ranks.count(),
        "strategy": _SummedByHand() if ranks.count() > 1 else "auto",
        "plugins": [AtomicCheckpointIO(), _Joined()],
        "use_distributed_sampler": False,
    }
