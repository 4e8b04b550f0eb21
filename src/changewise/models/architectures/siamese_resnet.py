"""This simple but strong baseline is a Siamese U-Net on a pretrained timm CNN."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.errors import ChangewiseError
from changewise.models.base import Normalisation, Outputs
from changewise.models.baselines.masks import PixelClassifier
from changewise.models.baselines.siamese import SiameseModel, conv_unit, side_by_side
from changewise.models.configs.baselines import SiameseResNetConfig
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import Legend


class Level(nn.Module):
    """Mixes a, b and |b - a| at one scale, and joins them to the coarser level's result."""

    def __init__(self, features: int, coarser: int, width: int) -> None:
        super().__init__()
        self.compare = conv_unit(3 * features, width, 1)
        self.refine = nn.Sequential(
            conv_unit(width + coarser, width, 3), conv_unit(width, width, 3)
        )

    def forward(self, dates: Tensor, coarser: Tensor | None) -> Tensor:
        """Map both dates (2B, features, h, w) to (B, width, h, w)."""
        x = self.compare(side_by_side(dates))
        if coarser is not None:
            x = torch.cat([x, F.interpolate(coarser, x.shape[-2:], mode="bilinear")], dim=1)
        return self.refine(x)


class Model(SiameseModel):
    def __init__(
        self,
        config: SiameseResNetConfig,
        normalisation: Normalisation,
        vocabulary: Vocabulary | None,
        legend: Legend | None,
    ) -> None:
        super().__init__(config, normalisation, legend)
        assert config.mask
        widths = config.mask.widths
        if len(widths) != len(self.scales):
            raise ChangewiseError(
                f"model.mask.widths has {len(widths)} entries, and {config.encoder.name} has "
                f"{len(self.scales)} scales. Give one width a scale."
            )
        self.levels = nn.ModuleList(map(Level, self.widths, [*widths[1:], 0], widths))
        self.classify = PixelClassifier(widths[0], legend)

    def encode(self, before: Tensor, after: Tensor, for_text: bool = True) -> tuple[Outputs, None]:
        x, maps = None, self.feature_maps(before, after)
        for level, dates in zip(reversed(self.levels), reversed(maps), strict=True):
            x = level(dates, x)
        return self.classify(x, before.shape[-2:], self.scales[0]), None

    def blocks(self) -> list[nn.Module]:
        return [*super().blocks(), *self.levels]
