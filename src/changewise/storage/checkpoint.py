"""Reading a checkpoint: trained tensors, optimiser and progress."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from changewise.errors import ChangewiseError, check_format_version
from changewise.models.blueprint import Blueprint, Decoding
from changewise.models.folder import StoredModel

FORMAT_VERSION = 2
_UNREADABLE = (
    OSError, RuntimeError, EOFError, LookupError, pickle.UnpicklingError, zipfile.BadZipFile,
)  # fmt: skip


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read tensors and plain data only, so that a checkpoint cannot run code."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, and does not read them
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(damaged)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except _UNREADABLE as error:
        raise ChangewiseError(
            f"Cannot read {path}: it is damaged, or holds more than tensors and plain data. "
            "Give a checkpoint, model folder or run folder that changewise wrote."
        ) from error
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    check_format_version(version, FORMAT_VERSION, path)
    return checkpoint


def model_in(checkpoint: Mapping[str, Any]) -> StoredModel:
    blueprint = Blueprint.from_plain(checkpoint["blueprint"])
    decoding = Decoding.parse(checkpoint["decoding"], "decoding")
    return StoredModel(
        blueprint, checkpoint["state_dict"], checkpoint["trained_on"], checkpoint["seen"], decoding
    )
