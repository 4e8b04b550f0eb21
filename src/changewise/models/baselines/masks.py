"""What the baselines that only predict masks have in common."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.base import Outputs
from changewise.models.configs.base import MaskModelConfig as MaskModelConfig
from changewise.records import Legend


def pad_to_fit(images: Tensor, multiple: int, least: int) -> Tensor:
    """Pad (N, C, H, W) at the right and bottom with zeros, which also stand for missing data."""
    below, right = (
        max(least, multiple * math.ceil(side / multiple)) - side for side in images.shape[-2:]
    )
    return F.pad(images, (0, right, 0, below)) if below or right else images


def resized(x: Tensor, like: Tensor) -> Tensor:
    size = like.shape[-2:]
    return x if x.shape[-2:] == size else F.interpolate(x, size, mode="bilinear")


def log_odds(logits: Tensor) -> Tensor:
    """Two classes' logits (B, 2, H, W) as one (B, H, W). Its sigmoid equals their softmax."""
    return logits[:, 1].float() - logits[:, 0].float()


class PixelClassifier(nn.Module):
    """A convolution to unchanged and changed and, with a legend, another to its classes."""

    def __init__(self, width: int, legend: Legend | None, kernel: int = 3) -> None:
        super().__init__()
        self.change = nn.Conv2d(width, 2, kernel, padding=kernel // 2)
        self.classes, self.maps = None, legend.maps if legend else 0
        if legend:
            outputs = (len(legend.names) - 1) * legend.maps
            self.classes = nn.Conv2d(width, outputs, kernel, padding=kernel // 2)

    def forward(self, features: Tensor, size: Sequence[int], scale: int = 1) -> Outputs:
        """Classify (B, D, h, w), enlarge the logits by `scale`, and crop them to `size`."""

        def full_size(logits: Tensor) -> Tensor:
            if scale > 1:
                logits = F.interpolate(logits, scale_factor=scale, mode="bilinear")
            return logits[..., : size[0], : size[1]]

        outputs = Outputs(log_odds(full_size(self.change(features).float())))
        if self.classes:
            classes = full_size(self.classes(features).float())
            outputs.class_logits = classes.unflatten(1, (-1, self.maps))
        return outputs
