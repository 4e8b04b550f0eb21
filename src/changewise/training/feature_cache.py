"""A frozen encoder's features are kept on disk, in one memory-mapped file for each image.

A file's name is a hash of the encoder and of the very pixels that it was given, so no entry can be
stale, and runs and ranks share entries without knowing of each other. A flipped image is simply
another image.

The cache needs images that repeat exactly: `model.encoder.tune=frozen`, `data.augment.colour=0`,
`data.augment.crop_steps=0`, and no random crops of large scenes. By default it is used only on a
CPU, because a GPU may encode faster than it reads.

Features are kept in 16 bits, so a cached run differs from an uncached one by rounding. A damaged
entry is computed again, and any folder of the cache may be deleted at any time. Once the cache
reaches `cache.max_gb`, or its disk has 2 GB left, further images are encoded each time. A run
prints the size that it could reach.
"""

import hashlib
import logging
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from changewise.files import atomic_path
from changewise.models.encoder import Encoder
from changewise.models.tensor_files import read_tensors, serialise

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
#: Other runs write too, so the folder is measured again after this share of the cap.
_RECOUNT = 0.02
#: The cache leaves this many bytes of its disk free, for checkpoints.
_SPARE = 2e9
_ABANDONED_SECONDS = 3600


class FeatureCache:
    def __init__(self, encoder: Encoder, root: Path, max_bytes: float, precision: str) -> None:
        self.encoder, self.root, self.max_bytes = encoder, root, max_bytes
        packages = [metadata.version(name) for name in ("torch", "timm", "transformers")]
        settings = repr([FORMAT_VERSION, packages, precision, encoder.describe()])
        self.folder = root / _digest(encoder.state_dict().values(), settings)
        self._allowance, self._is_full = 0.0, False

    @torch.no_grad()
    def __call__(self, images: Tensor) -> list[Tensor]:
        """What the encoder gives, rounded to 16 bits whether it was stored before or not."""
        paths = [self._path(image) for image in images.cpu()]
        found = {path: stored for path in paths if (stored := _read(path)) is not None}
        missing = list({path: i for i, path in enumerate(paths) if path not in found}.values())
        # A CPU is no slower one image at a time, and an entry then never depends on its batch.
        size = 1 if images.device.type == "cpu" else len(images)
        for start in range(0, len(missing), size):
            chosen = missing[start : start + size]
            computed = torch.stack(self.encoder.compute(images[chosen]), dim=1)
            for i, features in zip(chosen, computed, strict=True):
                found[paths[i]] = _halved(features).cpu()
                self._write(paths[i], found[paths[i]])
        # Widened first, since a CPU's autocast refuses to stack float16.
        return list(torch.stack([found[path].to(images.device).float() for path in paths], dim=1))

    def _path(self, image: Tensor) -> Path:
        name = _digest([image.permute(1, 2, 0)])
        return self.folder / name[:2] / f"{name}.safetensors"

    def _write(self, path: Path, features: Tensor) -> None:
        if self._is_full:
            return
        content = serialise({"features": features})
        try:
            if len(content) > self._allowance:
                self._allowance = min(self.room(), max(len(content), _RECOUNT * self.max_bytes))
            if len(content) > self._allowance:
                raise OSError("it has reached cache.max_gb, or its disk is nearly full")
            with atomic_path(path) as scratch:
                scratch.write_bytes(content)
            self._allowance -= len(content)
        except OSError as error:
            self._is_full = True
            log.warning(
                "The feature cache in %s takes no more: %s. Other images are encoded each time. "
                "Its folders can be deleted at any moment.", self.root, error,
            )  # fmt: skip

    def room(self) -> float:
        """The bytes that may still be written."""
        self.root.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(self.root).free - _SPARE
        return min(self.max_bytes - sum(self._sizes()), free)

    def _sizes(self) -> Iterator[int]:
        for path in self.root.glob(f"{'[0-9a-f]' * 32}/??/*.safetensors*"):
            with suppress(FileNotFoundError):
                about = path.stat()
                if path.suffix == ".partial" and time.time() - about.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
                else:
                    yield about.st_size


def _digest(tensors: Iterable[Tensor], settings: str = "") -> str:
    digest = hashlib.sha256(settings.encode())
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def _halved(features: Tensor) -> Tensor:
    """float16 is the finer of the two formats, but some ViTs have activations beyond its range."""
    half = features.half()
    return half if half.isfinite().all() else features.bfloat16()


def _read(path: Path) -> Tensor | None:
    """(depths, h, w, D), or None for a file that is absent or damaged."""
    try:
        return read_tensors(path)["features"]
    except (OSError, SafetensorError, KeyError):
        return None
