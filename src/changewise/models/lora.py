"""Low-rank adapters on a frozen network, by peft."""

from collections.abc import Iterator
from contextlib import contextmanager

from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import nn

from changewise.models.configs.joint import AdapterConfig


def peft_config(config: AdapterConfig, targets: list[str] | str) -> LoraConfig:
    return LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha,
        lora_dropout=config.dropout,
        use_dora=config.dora,
        target_modules=targets,
    )


def add_lora(
    network: nn.Module, config: AdapterConfig, targets: list[str] | str, lr_group: str
) -> None:
    """Freeze `network` and add trainable adapters to the layers named in `targets`."""
    network.requires_grad_(False)
    inject_adapter_in_model(peft_config(config, targets), network)
    for layer in lora_layers(network):
        layer.lr_group = lr_group
        # peft would cast each input up to float32, only for autocast to cast it down again.
        layer.cast_input_dtype_enabled = False
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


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
