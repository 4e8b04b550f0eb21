"""The baselines' settings. Their files in conf/model explain each."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from changewise.errors import ChangewiseError
from changewise.models.baselines.downloads import SEGFORMER_B2, X3D_L, PublishedBackbone
from changewise.models.configs.base import MaskModelConfig, ModelConfig
from changewise.models.pretrained import NetworkConfig
from changewise.models.text.vocabulary import Vocabulary, token_limit
from changewise.settings import Settings

PerStage = Annotated[list[PositiveInt], Field(min_length=4, max_length=4)]


class PublishedEncoderConfig(Settings):
    pretrained: bool = False


class PublishedConfig(ModelConfig):
    """A model that starts from `weights`, or else from its paper's backbone, or else at random."""

    backbone: ClassVar[PublishedBackbone]
    weights: str | None
    encoder: PublishedEncoderConfig

    def starting_file(self) -> Path | None:
        if not self.weights:
            return self.backbone.fetch() if self.encoder.pretrained else None
        if not (path := Path(self.weights).expanduser()).is_file():
            raise ChangewiseError(f"model.weights={path} is not a file. Check the path.")
        return path


class MixTransformerConfig(PublishedEncoderConfig):
    widths: PerStage
    depths: PerStage
    heads: PerStage
    dropout: float = Field(ge=0, lt=1)

    @model_validator(mode="after")
    def _heads_divide_widths(self) -> Self:
        if any(width % heads for width, heads in zip(self.widths, self.heads, strict=True)):
            raise ValueError("Make each of the widths a multiple of its stage's heads")
        return self


class X3DConfig(PublishedEncoderConfig):
    widths: list[PositiveInt] = Field(min_length=1, max_length=4)
    depths: list[PositiveInt]
    frame_size: PositiveInt

    @model_validator(mode="after")
    def _one_depth_a_width(self) -> Self:
        if len(self.widths) != len(self.depths):
            raise ValueError("Give as many depths as widths")
        return self


class DecoderConfig(Settings):
    width: PositiveInt


class ChangeFormerConfig(MaskModelConfig, PublishedConfig):
    backbone = SEGFORMER_B2
    encoder: MixTransformerConfig
    mask: DecoderConfig | None


class Change3DMaskConfig(Settings):
    similarity: NonNegativeFloat


class Change3DConfig(MaskModelConfig, PublishedConfig):
    backbone = X3D_L
    encoder: X3DConfig
    mask: Change3DMaskConfig | None


class CaptionDecoderConfig(Settings):
    layers: PositiveInt
    heads: PositiveInt
    dropout: float = Field(ge=0, lt=1)
    max_tokens: PositiveInt | None


class Change3DCaptionConfig(PublishedConfig):
    backbone = X3D_L
    encoder: X3DConfig
    caption: CaptionDecoderConfig | None

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.caption and self.encoder.widths[-1] % self.caption.heads:
            raise ValueError("Make the last of encoder.widths a multiple of caption.heads")
        return self

    def sized_for(
        self, captions: Collection[str], answers: Collection[str], vocabulary: Vocabulary | None
    ) -> Self:
        if not self.caption or self.caption.max_tokens:
            return self
        caption = self.caption.model_copy(update={"max_tokens": token_limit(captions, vocabulary)})
        return self.model_copy(update={"caption": caption})


class FCSiamDiffMaskConfig(Settings):
    change_weight: PositiveFloat


class FCSiamDiffConfig(MaskModelConfig):
    width: PositiveInt
    dropout: float = Field(ge=0, lt=1)
    mask: FCSiamDiffMaskConfig | None


class SiameseResNetDecoderConfig(Settings):
    widths: list[PositiveInt] = Field(min_length=1)


class SiameseConfig(MaskModelConfig):
    encoder: NetworkConfig


class SiameseResNetConfig(SiameseConfig):
    mask: SiameseResNetDecoderConfig | None


class SiameseUPerNetConfig(SiameseConfig):
    mask: DecoderConfig | None
