"""The GPUs that NVIDIA's driver shows, which needs no torch, and whether torch can use them."""

import logging
import os
import re
import shutil
import subprocess
from functools import cache
from typing import NamedTuple

from changewise.console import counted
from changewise.errors import ChangewiseError

log = logging.getLogger(__name__)

_QUERY = [
    "--query-gpu=index,uuid,name,memory.total,driver_version",
    "--format=csv,noheader,nounits",
]
#: nvidia-smi's exit status when the driver works and has no device for this process.
_NO_DEVICES = 6


class Card(NamedTuple):
    name: str
    memory_gb: float
    driver: str


@cache
def _ask_driver() -> tuple[list[list[str]], str]:
    """A row for each card, and the driver's complaint if it has one."""
    if not (program := shutil.which("nvidia-smi")):
        return [], ""
    try:
        done = subprocess.run([program, *_QUERY], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return [], str(error)
    if done.returncode not in (0, _NO_DEVICES):
        return [], " ".join((done.stdout + done.stderr).split())
    rows = (line.split(", ") for line in done.stdout.splitlines())
    return [row for row in rows if len(row) == 5], ""


def _is_visible(index: str, uuid: str) -> bool:
    names = os.environ.get("CUDA_VISIBLE_DEVICES", index).replace(" ", "").split(",")
    return any(
        name == index or (name.startswith("GPU-") and uuid.startswith(name)) for name in names
    )


def cards() -> list[Card]:
    """Those that CUDA_VISIBLE_DEVICES leaves. One that does not tell its memory has 0."""
    return [
        Card(name, round(int(mib) * 2**20 / 1e9, 1) if mib.isdecimal() else 0, driver)
        for index, uuid, name, mib, driver in _ask_driver()[0]
        if _is_visible(index, uuid)
    ]


def check(accelerator: str, wants_several: bool) -> None:
    """Stop a job that asks for GPUs and cannot have them. Warn one that only passes them over."""
    if accelerator not in ("auto", "cuda"):
        return
    import torch

    if torch.cuda.is_available():
        _require_kernels()
        return
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    found, complaint = ([], "") if is_hidden else (cards(), _ask_driver()[1])
    is_allotted = not is_hidden and os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0"
    if found:
        sign = f"Driver {found[0].driver} shows {counted(len(found), 'GPU')} ({found[0].name})"
    elif complaint:
        sign = f'nvidia-smi says "{complaint}"'
    elif is_allotted:
        sign = "Slurm gave this job GPUs"
    elif accelerator == "cuda":
        sign = "trainer.accelerator=cuda asks for a GPU"
    else:
        return
    message = (
        f"{sign}, and torch {torch.__version__} can use none: {_cause()}\nInstall a build of torch "
        "that suits the driver, or mend the driver. To use the CPU, set trainer.accelerator=cpu."
    )
    if accelerator == "cuda" or is_allotted or wants_several:
        raise ChangewiseError(message)
    log.warning("This runs on the CPU. %s", message)


def _cause() -> str:
    """torch gives its reason only to a caller who insists."""
    import torch

    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0]
    return "It finds no device."


def _require_kernels() -> None:
    """torch lists a card that it was not built for, and fails at the first operation."""
    import torch

    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    for device in range(torch.cuda.device_count()) if built else ():
        major, minor = torch.cuda.get_device_capability(device)
        # A binary runs within its own generation, and PTX on any later one too.
        older = [(kind, int(n)) for kind, n in built if int(n) <= 10 * major + minor]
        if not any(kind == "compute" or n // 10 == major for kind, n in older):
            raise ChangewiseError(
                f"torch {torch.__version__} has no kernels for the "
                f"{torch.cuda.get_device_name(device)}, of compute capability {major}.{minor}. "
                "Install a build that has, hide that GPU with CUDA_VISIBLE_DEVICES, or set "
                "trainer.accelerator=cpu."
            )
