"""FSDP2 for the language model.

Only the frozen matrices of its blocks are sharded: they are nearly all of its size. What trains
stays whole on every rank, so optimiser and checkpoint are the same on any number of devices.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from changewise.distributed import ranks
from changewise.distributed.config import HardwareConfig
from changewise.models.base import ChangeModel
from changewise.models.precision import Hardware
from changewise.models.text.qa_head import QAHead


def place_model(build: Callable[[Hardware], ChangeModel], config: HardwareConfig) -> ChangeModel:
    """Build a model on this rank's device. Sharded, no GPU ever holds the whole language model."""
    hardware = config.hardware()
    if config.strategy != "fsdp" or ranks.count() == 1:
        return ranks.leader_first(lambda: build(hardware))
    model = ranks.leader_first(lambda: build(replace(hardware, device=torch.device("cpu"))))
    if isinstance(model.qa_head, QAHead):
        _shard(model.qa_head, hardware.device)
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
def in_lockstep(model: ChangeModel) -> Iterator[None]:
    """Let ranks call a sharded language model unequally often within the block.

    Every call needs every rank's shards. So each is announced, and a rank that has finished, or
    had no questions, makes a one-token call of its own for as long as another announces one.
    """
    if not (isinstance(model.qa_head, QAHead) and model.qa_head.sharded):
        yield
        return

    def announce(*_: Any) -> None:
        ranks.highest([1])

    network = model.qa_head.network
    with network.register_forward_pre_hook(announce, prepend=True):
        yield
    while ranks.highest([0])[0]:
        with torch.set_grad_enabled(model.training):
            token = network.get_input_embeddings()(model.qa_head.opening[None, :1]).float()
            logits = network(inputs_embeds=token.requires_grad_(), use_cache=False).logits
            if model.training:
                (0 * logits.sum()).backward()
