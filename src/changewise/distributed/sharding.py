"""`trainer=fsdp` shards the language model with FSDP2.

Only the frozen matrices of its blocks are sharded: they are nearly all of its size. What trains
stays whole on every rank, so optimiser and checkpoint are the same on any number of devices.

Each rank first loads the whole model into main memory. In generation, a rank whose texts end early
keeps making one-token calls until all have finished, so that uneven lengths cannot deadlock. Each
step gathers the weights twice, which is too slow between nodes.

To estimate memory in bf16, count 2 bytes for a frozen parameter and up to 16 for a trained one. For
each token, an encoder block with adapters keeps about 40 bytes times its width. A language model's
block keeps about 30 times its width, plus 8 times its MLP's width. Checkpointing keeps each block's
input and one block's activations. FSDP keeps its share of the blocks and two whole ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from changewise.distributed import ranks
from changewise.distributed.config import HardwareConfig
from changewise.models.base import ChangeModel
from changewise.models.precision import Hardware, out_of_memory
from changewise.models.text.qa_head import QAHead


@out_of_memory(
    "The weights alone do not fit. Choose a smaller model=, or shard the language model over "
    "several GPUs with trainer=fsdp. In fp32, trainer.precision=fp16 halves the frozen ones."
)
def place_model(model: ChangeModel, hardware: Hardware, config: HardwareConfig) -> ChangeModel:
    """Move a model from the CPU. Sharded, no GPU ever holds the whole language model."""
    head = model.qa_head
    shards = config.strategy == "fsdp" and ranks.count() > 1 and isinstance(head, QAHead)
    if shards and not head.sharded:
        model.to_hardware(replace(hardware, device=torch.device("cpu")))
        _shard(head, hardware.device)
    return model.to_hardware(hardware)


def _shard(head: QAHead, device: torch.device) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device.type, (ranks.count(),))
    inside = {parameter for block in head.blocks for parameter in block.parameters()}
    whole = {
        p for p in head.network.parameters() if p.requires_grad or p.ndim < 2 or p not in inside
    }
    for part in (*head.blocks, head.network):
        fully_shard(part, mesh=mesh, reshard_after_forward=True, ignored_params=whole)
    head.sharded = True


@contextmanager
def in_lockstep(model: ChangeModel) -> Iterator[list[Tensor]]:
    """Let ranks call a sharded language model unequally often within the block.

    Every call needs every rank's shards. So each is announced, and a rank that has finished, or
    had no questions, makes a one-token call of its own for as long as another announces one.
    The list that this yields then has a zero from each such call. Added to the loss, they make the
    backward passes alike too.
    """
    zeros: list[Tensor] = []
    if not (isinstance(model.qa_head, QAHead) and model.qa_head.sharded):
        yield zeros
        return

    def announce(*_: Any) -> None:
        ranks.highest(1)

    network = model.qa_head.network
    with network.register_forward_pre_hook(announce, prepend=True):
        yield zeros
    while ranks.highest(0):
        with torch.set_grad_enabled(model.training):
            ids = model.qa_head.opening[None, :1]
            token = network.get_input_embeddings()(ids).float()
            logits = model.qa_head.run(token.requires_grad_(), ids, 0)
            zeros.append(0 * logits.float().sum())
