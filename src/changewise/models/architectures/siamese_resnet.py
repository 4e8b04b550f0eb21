"""A Siamese U-Net on a pretrained timm CNN: the strong simple rival."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from changewise.errors import ChangewiseError
from changewise.models.backbones.timm import create_timm_model
from changewise.models.base import ChangeModel, Normalisation, Outputs
from changewise.models.baselines.masks import PixelClassifier, pad_to_fit
from changewise.models.configs.baselines import SiameseResNetConfig
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import Legend


def _unit(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Level(nn.Module):
    """Mixes a, b and |b - a| at one scale, and joins them to the coarser level's result."""

    def __init__(self, features: int, coarser: int, width: int) -> None:
        super().__init__()
        self.compare = _unit(3 * features, width, 1)
        self.refine = nn.Sequential(_unit(width + coarser, width, 3), _unit(width, width, 3))

    def forward(self, dates: Tensor, coarser: Tensor | None) -> Tensor:
        """Map both dates (2B, features, h, w) to (B, width, h, w)."""
        before, after = dates.chunk(2)
        x = self.compare(torch.cat([before, after, (after - before).abs()], dim=1))
        if coarser is not None:
            x = torch.cat([x, F.interpolate(coarser, x.shape[-2:], mode="bilinear")], dim=1)
        return self.refine(x)


class Model(ChangeModel):
    encoder: Any

    def __init__(
        self,
        config: SiameseResNetConfig,
        normalisation: Normalisation,
        vocabulary: Vocabulary | None,
        legend: Legend | None,
    ) -> None:
        super().__init__(config, normalisation, legend)
        assert config.mask
        with config.encoder.explain_failure("a timm CNN"):
            self.encoder = create_timm_model(config.encoder, len(self.mean), features_only=True)
        self.encoder.lr_group = "backbones"
        features, widths = self.encoder.feature_info.channels(), config.mask.widths
        self.scales = self.encoder.feature_info.reduction()
        if len(widths) != len(features):
            raise ChangewiseError(
                f"model.mask.widths has {len(widths)} entries, and {config.encoder.name} has "
                f"{len(features)} scales. Give one width a scale."
            )
        self.levels = nn.ModuleList(map(Level, features, [*widths[1:], 0], widths))
        self.classify = PixelClassifier(widths[0], legend)

    def encode(self, before: Tensor, after: Tensor, for_text: bool = True) -> tuple[Outputs, None]:
        # Batch norm needs several values at the coarsest scale, even for one pair.
        images = pad_to_fit(self.stack_dates(before, after), self.scales[-1], 2 * self.scales[-1])
        x = None
        for level, dates in zip(reversed(self.levels), self.encoder(images)[::-1], strict=True):
            x = level(dates, x)
        return self.classify(x, before.shape[-2:], self.scales[0]), None

    def blocks(self) -> list[nn.Module]:
        stages = [part for part in self.encoder.children() if isinstance(part, nn.Sequential)]
        # A stem may be a sequence too, but of single layers, some of which work in place.
        blocks = [part for stage in stages for part in stage if list(part.children())]
        return [*blocks, *self.levels]
