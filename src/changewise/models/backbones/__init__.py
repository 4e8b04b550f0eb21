"""One module a library of vision transformers, chosen by `model.encoder.backend`.

Each has a class `Backbone`, a `VisionBackbone` built from a `Source` and a band count.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor

from changewise.models.base import BaseNetwork


class VisionBackbone(BaseNetwork, ABC):
    width: int
    patch: int

    @abstractmethod
    def forward(self, images: Tensor, indices: Sequence[int]) -> list[Tensor]:
        """Map (N, C, H, W), in whole patches, to (N, h, w, D) after each block in `indices`."""
