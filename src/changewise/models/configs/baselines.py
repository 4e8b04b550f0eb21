"""The baselines' settings. docs/baselines.md explains each."""

from collections.abc import Collection
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from changewise.models.configs.base import MaskModelConfig, ModelConfig
from changewise.models.pretrained import NetworkConfig
from changewise.models.text.vocabulary import Vocabulary, token_limit
from changewise.settings import Settings

PerStage = Annotated[list[PositiveInt], Field(min_length=4, max_length=4)]


class MixTransformerConfig(Settings):
    widths: PerStage
    depths: PerStage
    heads: PerStage
    dropout: float = Field(ge=0, lt=1)

    @model_validator(mode="after")
    def _heads_divide_widths(self) -> Self:
        if any(width % heads for width, heads in zip(self.widths, self.heads, strict=True)):
            raise ValueError("Make each of the widths a multiple of its stage's heads")
        return self


class X3DConfig(Settings):
    widths: list[PositiveInt] = Field(min_length=1, max_length=4)
    depths: list[PositiveInt]
    frame_size: PositiveInt

    @model_validator(mode="after")
    def _one_depth_a_width(self) -> Self:
        if len(self.widths) != len(self.depths):
            raise ValueError("Give as many depths as widths")
        return self


class ChangeFormerDecoderConfig(Settings):
    width: PositiveInt


class ChangeFormerConfig(MaskModelConfig):
    weights: str | None
    encoder: MixTransformerConfig
    mask: ChangeFormerDecoderConfig | None


class Change3DMaskConfig(Settings):
    similarity: NonNegativeFloat


class Change3DConfig(MaskModelConfig):
    weights: str | None
    encoder: X3DConfig
    mask: Change3DMaskConfig | None


class CaptionDecoderConfig(Settings):
    layers: PositiveInt
    heads: PositiveInt
    dropout: float = Field(ge=0, lt=1)
    max_tokens: PositiveInt | None


class Change3DCaptionConfig(ModelConfig):
    weights: str | None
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


class SiameseResNetConfig(MaskModelConfig):
    encoder: NetworkConfig
    mask: SiameseResNetDecoderConfig | None
