"""Low-rank adapters on a frozen network."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import Linear, LoraLayer
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from changewise.settings import Settings


class AdapterConfig(Settings):
    rank: PositiveInt
    alpha: PositiveFloat


class _FusedLinear(Linear):
    """peft's layer, with the scaling and the sum done inside the second matrix product."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.merged or self.disable_adapters:
            return super().forward(x, *args, **kwargs)
        (name,), rows = self.active_adapters, x.flatten(0, -2)
        low, up = self.lora_A[name](rows), self.lora_B[name].weight
        adapted = torch.addmm(self.base_layer(rows), low, up.T, alpha=self.scaling[name])
        return adapted.unflatten(0, x.shape[:-1])


def add_lora(network: nn.Module, config: AdapterConfig, targets: list[str] | str) -> None:
    """Freeze `network` and add trainable adapters to the layers named in `targets`."""
    network.requires_grad_(False)
    lora = LoraConfig(r=config.rank, lora_alpha=config.alpha, target_modules=targets)
    inject_adapter_in_model(lora, network)
    for layer in network.modules():
        if isinstance(layer, LoraLayer):
            # peft would cast each input up to float32, only for autocast to cast it down again.
            layer.cast_input_dtype_enabled = False
        if type(layer) is Linear:
            layer.__class__ = _FusedLinear
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


@contextmanager
def without_adapters(network: nn.Module) -> Iterator[None]:
    layers = [layer for layer in network.modules() if isinstance(layer, LoraLayer)]
    for layer in layers:
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)
