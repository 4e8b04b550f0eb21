"""The optimiser, with a group for each part of the model that has its own learning rate."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from changewise.config.schema import LearningRates, OptimizerConfig
from changewise.models.base import ChangeModel
from changewise.training import muon

#: A learned loss weight has to move by whole units in a run of a few hundred steps.
_BALANCE_RATE = 0.025


def make_optimizer(
    model: ChangeModel, balance: nn.Module, config: OptimizerConfig
) -> torch.optim.Optimizer:
    matrices = muon.matrices(model) if config.algorithm == "muon" else set()
    groups: dict[tuple[str, bool, bool], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            part, decays = model.part_of(name), parameter.ndim > 1 or config.decay_vectors
            by_muon = part in ("heads", "llm") and parameter in matrices
            groups[part, decays, by_muon].append(parameter)
    for parameter in balance.parameters():
        groups["balance", False, False].append(parameter)
    return muon.AdamWithMuon(
        [
            {"params": own, "part": part, "weight_decay": decays * config.weight_decay, "muon": by}
            for (part, decays, by), own in groups.items()
        ],
        betas=config.betas,
        decoupled_weight_decay=config.algorithm != "adam",
        fused=True,
    )


def set_rates(groups: Iterable[dict[str, Any]], rates: LearningRates, factor: float) -> None:
    by_part = {**dict(rates), "balance": _BALANCE_RATE}
    for group in groups:
        group["lr"] = factor * by_part[group["part"]]
