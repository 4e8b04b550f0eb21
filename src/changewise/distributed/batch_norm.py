"""Batch norm across ranks. The joint model has none that trains; the baselines do."""

import torch
from timm.layers import convert_sync_batchnorm
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from changewise.distributed import ranks


def live_norms(model: nn.Module) -> list[_BatchNorm]:
    return [part for part in model.modules() if isinstance(part, _BatchNorm) and part.training]


def synchronise(model: nn.Module, device: torch.device) -> None:
    """Normalise over all the ranks' passes together. torch can do that on GPUs only."""
    if ranks.count() > 1 and device.type == "cuda" and live_norms(model):
        convert_sync_batchnorm(model)
        model.train()


def is_synchronised(model: nn.Module) -> bool:
    return any(isinstance(norm, nn.SyncBatchNorm) for norm in live_norms(model))


def average_statistics(model: nn.Module) -> None:
    """Give every rank the same running statistics, so that all score and save one model."""
    if ranks.count() > 1 and not is_synchronised(model):
        found = (x for norm in live_norms(model) for x in (norm.running_mean, norm.running_var))
        ranks.sum_tensors([x.div_(ranks.count()) for x in found if x is not None])
