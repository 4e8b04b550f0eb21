"""Low-rank adapters on a frozen network, by peft."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from changewise.models.configs.joint import AdapterConfig


@contextmanager
def probing(network: nn.Module) -> Iterator[list[str]]:
    """For a trial pass that leaves no trace. The list then names the layers that never ran.

    Those are an unused tower's, or ones whose weights their parent reads: an adapter there would
    get no gradient. Numbered layers, such as experts, count as one.
    """
    kinds = {part: re.sub(r"\.\d+\b", "", name) for name, part in network.named_modules()}
    ran, idle, was_training = set(), list[str](), network.training
    with ExitStack() as hooks, torch.no_grad(), torch.random.fork_rng(devices=[]):
        for part in kinds:
            hooks.enter_context(part.register_forward_pre_hook(lambda x, _: ran.add(kinds[x])))
        network.eval()
        yield idle
    network.train(was_training)
    weighted = ((name, x) for name, x in network.named_modules() if list(x.parameters()))
    idle += [name for name, part in weighted if kinds[part] not in ran]


def add_lora(
    network: nn.Module,
    config: AdapterConfig,
    targets: list[str] | str,
    lr_group: str,
    idle: Sequence[str] = (),
) -> None:
    """Freeze `network`, and add trainable adapters to the `targets` that are not `idle`."""
    network.requires_grad_(False)
    adapters = LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha,
        lora_dropout=config.dropout,
        use_dora=config.dora,
        target_modules=targets,
        exclude_modules=list(idle) or None,
    )
    inject_adapter_in_model(adapters, network)
    for layer in lora_layers(network):
        layer.lr_group = lr_group
        # peft would cast each input up to float32, only for autocast to cast it down again.
        layer.cast_input_dtype_enabled = False
        layer.register_forward_pre_hook(_cast_once)
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


def _cast_once(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Autocast would copy the input for the frozen layer, and again for the adapter."""
    x, *rest = inputs
    kind = x.device.type
    is_cast = kind != "meta" and x.is_floating_point() and torch.is_autocast_enabled(kind)
    return (x.to(torch.get_autocast_dtype(kind)), *rest) if is_cast else inputs


def lora_layers(network: nn.Module) -> list[LoraLayer]:
    return [layer for layer in network.modules() if isinstance(layer, LoraLayer)]


@contextmanager
def without_adapters(network: nn.Module) -> Iterator[None]:
    layers = lora_layers(network)
    for layer in layers:
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)
