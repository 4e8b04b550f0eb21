"""The optimiser has one parameter group for each learning rate that the model declares.

Muon trains the matrices of the groups in `optimizer.muon`. AdamW trains the rest, including the
caption decoder and any new layer that is narrower than 16. Muon's updates are scaled to the size of
AdamW's, so both take the same rates. A run prints its groups.

To give a module of your own another rate, set its `lr_group = "NAME"` and add
`+optimizer.lr.NAME=1e-3`.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from changewise.config.schema import LearningRates, OptimizerConfig
from changewise.errors import SharedError
from changewise.models.base import ChangeModel
from changewise.models.lora import lora_layers
from changewise.models.precision import Hardware
from changewise.training.muon import AdamWithMuon

log = logging.getLogger(__name__)

#: A learned loss weight has to move by whole units in a run of a few hundred steps.
_BALANCE_RATE = 0.025
#: A narrower layer, such as a classifier, is left to Adam, unless it is an adapter.
_MUON_MIN_SIDE = 16


class _Group(NamedTuple):
    part: str
    decays: bool
    muon: bool

    @property
    def name(self) -> str:
        return self.part + "/muon" * self.muon + "/no_decay" * (not self.decays)


def make_optimizer(
    model: ChangeModel, balance: nn.Module, config: OptimizerConfig, hardware: Hardware
) -> torch.optim.Optimizer:
    matrices = _muon_matrices(model) if config.algorithm == "muon" else set()
    groups: dict[_Group, list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            part, decays = model.part_of(name), parameter.ndim > 1 or config.decay_vectors
            muon = part in config.muon and parameter in matrices
            groups[_Group(part, decays, muon)].append(parameter)
    _check_and_print(groups, config)
    for parameter in balance.parameters():
        groups[_Group("balance", False, False)].append(parameter)
    optimizer = AdamWithMuon(
        [
            {
                "params": parameters,
                "name": group.name,
                "part": group.part,
                "muon": group.muon,
                "weight_decay": group.decays * config.weight_decay,
            }
            for group, parameters in groups.items()
        ],
        betas=config.betas,
        decoupled_weight_decay=config.algorithm != "adam",
        fused=True,
    )
    # In fp16, fused Adam would unscale the gradients itself, too late for Muon and for clipping.
    optimizer._step_supports_amp_scaling = False
    if hardware.dtype == torch.bfloat16:
        optimizer.dtype = hardware.dtype
    return optimizer


def set_rates(groups: Iterable[dict[str, Any]], rates: LearningRates, factor: float) -> None:
    by_part = {**dict(rates), "balance": _BALANCE_RATE}
    for group in groups:
        group["lr"] = factor * by_part[group["part"]]


def _muon_matrices(model: ChangeModel) -> set[Tensor]:
    """The weights that Muon suits. A caption decoder learns as fast without it."""
    caption = set(model.caption_head.modules()) if model.caption_head else set()
    adapters = {part for layer in lora_layers(model) for part in layer.modules()}
    return {
        layer.weight
        for layer in model.modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer not in caption
        if layer in adapters or min(layer.weight.flatten(1).shape) >= _MUON_MIN_SIDE
    }


def _check_and_print(groups: dict[_Group, list[nn.Parameter]], config: OptimizerConfig) -> None:
    rates, parts = dict(config.lr), {group.part for group in groups}
    for part in parts - rates.keys():
        raise SharedError(f"The model has the lr_group {part}. Add +optimizer.lr.{part}=RATE.")
    for part in config.lr.further.keys() - parts:
        raise SharedError(f"optimizer.lr.{part} is the lr_group of no part that trains. Remove it.")
    rest = "adam" if config.algorithm == "adam" else "adamw"
    for part in (part for part in rates if part in parts):
        sizes: Counter[str] = Counter()
        for group in (group for group in groups if group.part == part):
            sizes["muon" if group.muon else rest] += sum(x.numel() for x in groups[group])
        shares = " and ".join(f"{size:,} by {how}" for how, size in sorted(sizes.items())[::-1])
        log.info("Parameters at optimizer.lr.%s=%g: %s", part, rates[part], shares)
