"""The keys under `trainer` that say where a command runs."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import BeforeValidator, PositiveInt

from changewise.settings import Settings
from changewise.targets import Target

if TYPE_CHECKING:
    from changewise.models.precision import Hardware


def _device_count(value: object) -> object:
    if value == "auto" or (type(value) is int and value > 0):
        return value
    raise ValueError("Give a count or auto, and choose which GPUs with CUDA_VISIBLE_DEVICES")


def _strategy(value: object) -> object:
    if value in ("ddp", "fsdp") or (isinstance(value, dict) and "_target_" in value):
        return value
    raise ValueError("Give ddp, fsdp, or one of Lightning's strategies as {_target_:CLASS}")


class HardwareConfig(Settings):
    trains: ClassVar[bool] = False

    accelerator: Literal["auto", "cpu", "cuda", "mps"]
    precision: Literal["auto", "bf16", "fp16", "fp32"]
    strategy: Annotated[str | Target, BeforeValidator(_strategy)]
    devices: Annotated[int | Literal["auto"], BeforeValidator(_device_count)]
    num_nodes: PositiveInt

    def hardware(self) -> "Hardware":
        from changewise.models.precision import Hardware  # brings torch

        return Hardware.choose(self.accelerator, self.precision, self.trains)
