"""Safetensors files that carry a checksum. The format has none, and reads zeros as weights."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor


def serialise(tensors: Mapping[str, Tensor]) -> bytes:
    own = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
    return save(own, {"sha256": _checksum(own)})


def read_tensors(path: Path) -> dict[str, Tensor]:
    """A file with no checksum, from version 1 or another program, is taken as it is."""
    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        stored = (file.metadata() or {}).get("sha256")
    if stored and stored != _checksum(tensors):
        raise SafetensorError(f"{path.name} does not match its checksum")
    return tensors


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
