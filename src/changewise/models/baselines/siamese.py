"""What the rivals on a timm backbone have in common: one encoder for both dates."""

from typing import Any

import torch
from torch import Tensor, nn

from changewise.models.backbones.timm import create_timm_model
from changewise.models.base import ChangeModel, Normalisation
from changewise.models.baselines.masks import pad_to_fit
from changewise.models.configs.baselines import SiameseConfig
from changewise.models.pretrained import NetworkConfig
from changewise.records import Legend


def conv_unit(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def side_by_side(dates: Tensor) -> Tensor:
    """Both dates (2B, D, h, w) as a, b and |b - a|: (B, 3D, h, w)."""
    before, after = dates.chunk(2)
    return torch.cat([before, after, (after - before).abs()], dim=1)


class SiameseModel(ChangeModel):
    """`widths` and `scales` describe the encoder's maps, the finest first."""

    encoder: Any

    def __init__(
        self, config: SiameseConfig, normalisation: Normalisation, legend: Legend | None
    ) -> None:
        super().__init__(config, normalisation, legend)
        with config.encoder.explain_failure("a timm backbone"):
            self.encoder = _create_encoder(config.encoder, len(self.mean))
        self.encoder.lr_group = "backbones"
        self.widths = self.encoder.feature_info.channels()
        self.scales = self.encoder.feature_info.reduction()

    def feature_maps(self, before: Tensor, after: Tensor) -> list[Tensor]:
        """One (2B, D, h, w) a scale, of the padded images."""
        # Batch norm needs several values at the coarsest scale, even for one pair.
        images = pad_to_fit(self.stack_dates(before, after), self.scales[-1], 2 * self.scales[-1])
        maps = self.encoder(images)
        is_channels_last = getattr(self.encoder, "output_fmt", None) == "NHWC"
        return [x.permute(0, 3, 1, 2) for x in maps] if is_channels_last else maps

    def blocks(self) -> list[nn.Module]:
        stages = (getattr(part, "blocks", part) for part in self.encoder.children())
        lists = (stage for stage in stages if isinstance(stage, nn.Sequential | nn.ModuleList))
        # A stem may be a sequence too, but of single layers, some of which work in place.
        return [part for stage in lists for part in stage if list(part.children())]


def _create_encoder(source: NetworkConfig, bands: int) -> nn.Module:
    """A Swin must be told that sizes will vary, and a CNN refuses to be."""
    try:
        return create_timm_model(source, bands, features_only=True, strict_img_size=False)
    except TypeError as error:
        if "strict_img_size" not in str(error):
            raise
    return create_timm_model(source, bands, features_only=True)
