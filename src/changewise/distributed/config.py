"""The keys under `trainer` that say where a command runs."""

from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, PositiveInt

from changewise.models.precision import Accelerator, Hardware, Precision
from changewise.settings import Settings


def _own_name(value: object) -> object:
    """Accept Lightning's names for a device, a count of them or a precision too."""
    names = {"gpu": "cuda", "-1": "auto", "32": "fp32", "32-true": "fp32", "bf16-mixed": "bf16"}
    return names.get(str(value), value)


def _device_count(value: object) -> object:
    if (value := _own_name(value)) == "auto" or (type(value) is int and value > 0):
        return value
    raise ValueError("Give a count or auto, and choose which GPUs with CUDA_VISIBLE_DEVICES")


class HardwareConfig(Settings):
    accelerator: Annotated[Accelerator, BeforeValidator(_own_name)]
    precision: Annotated[Precision, BeforeValidator(_own_name)]
    strategy: Literal["ddp", "fsdp"]
    devices: Annotated[int | Literal["auto"], BeforeValidator(_device_count)]
    num_nodes: PositiveInt

    def hardware(self) -> Hardware:
        return Hardware.choose(self.accelerator, self.precision)

    def local_devices(self) -> int:
        if self.devices != "auto":
            return self.devices
        return torch.cuda.device_count() if self.hardware().device.type == "cuda" else 1
