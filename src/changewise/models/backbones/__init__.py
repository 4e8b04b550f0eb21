"""One module a library of vision transformers, chosen by `model.encoder.backend`.

Each has a class `Backbone`, a `VisionBackbone` built from a `NetworkConfig` and a band count.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from changewise.models.base import BaseNetwork


class VisionBackbone(BaseNetwork, ABC):
    width: int
    patch: int

    @abstractmethod
    def forward(self, images: Tensor, indices: Sequence[int]) -> list[Tensor]:
        """Map (N, C, H, W), in whole patches, to (N, h, w, D) after each block in `indices`."""

    def _require_plain(self) -> None:
        """A Swin has blocks too, but its grid shrinks and its width grows from one to the next."""
        shapes = {tuple(x.shape for x in block.parameters()) for block in self.blocks}
        if len(shapes) != 1:
            raise ValueError(
                "it is not a plain vision transformer, whose blocks are all alike. "
                "A Swin or a CNN goes in model=siamese_upernet"
            )

    def probe(self, bands: int) -> None:
        """Run all blocks once, on a size that no ViT was pretrained at.

        This must come first: transformers only ever reports the states of the blocks that it met
        in its first pass.
        """
        image = torch.zeros(1, bands, 2 * self.patch, 3 * self.patch)
        try:
            (features,) = self(image, [len(self.blocks) - 1])
        except (AssertionError, RuntimeError, ValueError) as error:
            raise ValueError(f"it does not take images of any size ({error})") from error
        if features.shape != (1, 2, 3, self.width):
            raise ValueError("it does not give one vector for each patch")

    def keep_blocks(self, count: int) -> None:
        """Drop all but the first `count` blocks."""
        self._set_blocks(list(self.blocks)[:count])

    @contextmanager
    def stopping_after(self, count: int) -> Iterator[None]:
        """Run only the first `count` blocks, for a network that cannot be told to stop early."""
        blocks = list(self.blocks)
        self._set_blocks(blocks[:count])
        try:
            yield
        finally:
            self._set_blocks(blocks)

    def _set_blocks(self, new: list[nn.Module]) -> None:
        blocks = list(self.blocks)
        for part in list(self.network.modules()):
            if isinstance(part, nn.ModuleList | nn.Sequential) and list(part) == blocks:
                del part[:]
                part.extend(new)
        if hasattr(settings := getattr(self.network, "config", None), "num_hidden_layers"):
            settings.num_hidden_layers = len(new)  # type: ignore[union-attr]
