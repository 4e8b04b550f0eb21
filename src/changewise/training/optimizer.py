"""The optimiser, with a group for each part of the model that has its own learning rate."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from changewise.models.base import ChangeModel
from changewise.training.config import LearningRates, OptimizerConfig

#: A learned loss weight has to move by whole units in a run of a few hundred steps.
_BALANCE_RATE = 0.025


def make_optimizer(
    model: ChangeModel, balance: nn.Module, config: OptimizerConfig
) -> torch.optim.Optimizer:
    groups: dict[tuple[str, bool], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            decays = parameter.ndim > 1 or config.decay_vectors
            groups[model.part_of(name), decays].append(parameter)
    for parameter in balance.parameters():
        groups["balance", False].append(parameter)
    return torch.optim.Adam(
        [
            {"params": parameters, "part": part, "weight_decay": decays * config.weight_decay}
            for (part, decays), parameters in groups.items()
        ],
        betas=config.betas,
        decoupled_weight_decay=config.algorithm == "adamw",
        fused=True,
    )


def set_rates(groups: Iterable[dict[str, Any]], rates: LearningRates, factor: float) -> None:
    by_part = {**dict(rates), "balance": _BALANCE_RATE}
    for group in groups:
        group["lr"] = factor * by_part[group["part"]]
