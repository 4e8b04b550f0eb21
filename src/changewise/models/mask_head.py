"""The change mask, from fused features and fine detail."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from changewise.models.base import Outputs
from changewise.models.configs.joint import MaskConfig
from changewise.models.fusion import Fusion, conv_block
from changewise.records import Legend


class MaskHead(nn.Module):
    """A light pyramid that doubles the resolution twice, taking in the detail at the top."""

    def __init__(
        self, config: MaskConfig, features: int, detail_features: int | None, legend: Legend | None
    ) -> None:
        super().__init__()
        width = config.width
        self.reduce = conv_block(features, width, 1)
        self.middle = conv_block(width, width)
        self.detail = Fusion(detail_features, width) if detail_features else None
        self.top = nn.Sequential(conv_block(width, width), conv_block(width, width))
        self.classify = nn.Conv2d(width, 1, 1)
        # Change is the rarer class: starting there saves the first steps from learning it.
        nn.init.constant_(self.classify.get_parameter("bias"), -2.0)
        self.maps = legend.maps if legend else 0
        self.name_classes = (
            nn.Conv2d(width, (len(legend.names) - 1) * self.maps, 1) if legend else None
        )

    def forward(self, fused: Tensor, detail: Tensor | None, size: Sequence[int]) -> Outputs:
        """Map fused (B, D, h, w) and detail (2B, H/4, W/4, D) to logits of `size`."""
        x = self.middle(F.interpolate(self.reduce(fused), scale_factor=2, mode="bilinear"))
        if self.detail is None or detail is None:
            x = F.interpolate(x, scale_factor=2, mode="bilinear")
        else:
            x = F.interpolate(x, detail.shape[1:3], mode="bilinear") + self.detail(detail)
        x = self.top(x)
        mask = _enlarge(self.classify(x), size)[:, 0]
        if self.name_classes is None:
            return Outputs(mask)
        return Outputs(mask, _enlarge(self.name_classes(x), size).unflatten(1, (-1, self.maps)))


def _enlarge(logits: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(logits.float(), tuple(size), mode="bilinear")
