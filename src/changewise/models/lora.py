"""Low-rank adapters on a frozen network."""

from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from pydantic import PositiveFloat, PositiveInt
from torch import nn

from changewise.settings import Settings


class AdapterConfig(Settings):
    rank: PositiveInt
    alpha: PositiveFloat


def add_lora(network: nn.Module, config: AdapterConfig, targets: list[str] | str) -> None:
    """Freeze `network` and add trainable adapters to the layers named in `targets`."""
    network.requires_grad_(False)
    lora = LoraConfig(r=config.rank, lora_alpha=config.alpha, target_modules=targets)
    inject_adapter_in_model(lora, network)
    for layer in network.modules():
        if isinstance(layer, LoraLayer):
            # peft would cast each input up to float32, only for autocast to cast it down again.
            layer.cast_input_dtype_enabled = False
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.float()
