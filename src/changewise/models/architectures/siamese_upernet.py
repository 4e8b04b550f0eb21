"""This baseline is a Siamese ConvNeXt or Swin with a UPerNet head (arXiv 1807.10221).

It follows BTC (Rolih and others, 2025, arXiv 2507.03367).

BTC has a head of width 512 that reads a - b, a Swin pretrained on Cityscapes, and Dice loss alone.
This head is narrower, and reads a, b and |b - a|. Its encoder was pretrained on ImageNet, and its
rates are not tuned.

It reads the last four scales of any hierarchical timm backbone that is not tied to one image size.
"""

import torch
from torch import Tensor, nn

from changewise.models.base import Normalisation, Outputs
from changewise.models.baselines.masks import PixelClassifier, resized
from changewise.models.baselines.siamese import SiameseModel, conv_unit, side_by_side
from changewise.models.configs.baselines import SiameseUPerNetConfig
from changewise.models.pooling import average_pool
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import Legend

#: The head reads so many of the encoder's maps, which leaves out a ResNet's stem.
_LEVELS = 4
_GRIDS = (1, 2, 3, 6)


class PyramidPooling(nn.Module):
    """Gives each pixel the context of several grids, from the whole image down."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # No batch norm here: for one pair, the first grid has a single value.
        self.cells = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in _GRIDS)
        self.mix = conv_unit((1 + len(_GRIDS)) * width, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        context = (
            resized(conv(average_pool(x, (side, side))).relu_(), x)
            for side, conv in zip(_GRIDS, self.cells, strict=True)
        )
        return self.mix(torch.cat([x, *context], dim=1))


class Model(SiameseModel):
    def __init__(
        self,
        config: SiameseUPerNetConfig,
        normalisation: Normalisation,
        vocabulary: Vocabulary | None,
        legend: Legend | None,
    ) -> None:
        super().__init__(config, normalisation, legend)
        assert config.mask
        with config.encoder.explain_failure("a hierarchical backbone for images of any size"):
            self._probe()
        width, features = config.mask.width, self.widths[-_LEVELS:]
        # A few channels of a stage are 100 times the rest. A layer norm would keep them so.
        self.norms = nn.ModuleList(map(nn.BatchNorm2d, features))
        self.compare = nn.ModuleList(conv_unit(3 * n, width, 1) for n in features)
        self.context = PyramidPooling(width)
        self.refine = nn.ModuleList(conv_unit(width, width, 3) for _ in features[1:])
        self.fuse = conv_unit(len(features) * width, width, 3)
        self.classify = PixelClassifier(width, legend, kernel=1)

    def encode(self, before: Tensor, after: Tensor, for_text: bool = True) -> tuple[Outputs, None]:
        maps = self.feature_maps(before, after)[-_LEVELS:]
        stages = zip(maps, self.norms, self.compare, strict=True)
        *finer, x = (compare(side_by_side(norm(dates))) for dates, norm, compare in stages)
        levels = [x := self.context(x)]
        for lateral, refine in zip(reversed(finer), self.refine, strict=True):
            x = lateral + resized(x, lateral)
            levels.append(refine(x))
        fused = self.fuse(torch.cat([resized(level, x) for level in levels], dim=1))
        return self.classify(fused, before.shape[-2:], self.scales[-len(levels)]), None

    def blocks(self) -> list[nn.Module]:
        return [*super().blocks(), self.fuse]

    @torch.no_grad()
    def _probe(self) -> None:
        """An encoder that is tied to its pretraining's size fails here, and not in a step."""
        if len(set(self.scales)) < 2:
            raise ValueError("its features have one scale. A plain ViT goes in model=small")
        self.eval().feature_maps(*torch.zeros(2, 1, len(self.mean), 1, 3 * self.scales[-1]))
        self.train()
