"""The joint model's settings. conf/model/small.yaml explains each."""

from collections.abc import Collection
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from changewise.models.configs.base import ModelConfig
from changewise.models.pretrained import NetworkConfig
from changewise.models.text.vocabulary import PretrainedCodec, Vocabulary, token_limit
from changewise.settings import Settings


class AdapterConfig(Settings):
    rank: PositiveInt
    alpha: PositiveFloat
    dropout: float = Field(default=0, ge=0, lt=1)
    dora: bool = False


class EncoderConfig(NetworkConfig):
    backend: str
    tune: Literal["frozen", "lora", "full"]
    lora: AdapterConfig
    lora_blocks: PositiveInt
    reach: float = Field(gt=0, le=1)
    depths: int = Field(ge=1)
    stride: PositiveInt
    text_depths: NonNegativeInt = 0
    own_normalisation: bool = False

    @model_validator(mode="after")
    def _has_what_it_sets_up(self) -> Self:
        if self.tune != "lora" and (self.lora.dropout or self.lora.dora):
            raise ValueError(f"lora.dropout and lora.dora need tune=lora, and it is {self.tune}")
        if self.own_normalisation and not self.pretrained:
            raise ValueError("own_normalisation=true needs a pretrained encoder")
        return self


class MaskConfig(Settings):
    width: int = Field(gt=0, multiple_of=8)


class CaptionConfig(Settings):
    width: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    dropout: float = Field(ge=0, lt=1)
    max_tokens: PositiveInt | None
    no_repeat: NonNegativeInt = 0
    writer: Literal["decoder", "llm"] = "decoder"

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"Make width={self.width} a multiple of heads={self.heads}")
        return self


class QAConfig(NetworkConfig):
    lora: AdapterConfig
    lora_targets: list[str] | str
    context: str
    max_question_tokens: PositiveInt | None
    max_tokens: PositiveInt | None
    no_repeat: NonNegativeInt = 0
    chat: bool = False
    reader: NetworkConfig | None = None
    tokens_per_pair: PositiveInt | None = None


class JointConfig(ModelConfig):
    encoder: EncoderConfig
    detail: NetworkConfig | None
    width: int = Field(gt=0, multiple_of=8)
    token_grid: PositiveInt
    layout_tokens: bool
    layout_from: Literal["truth", "prediction"] = "truth"
    mask: MaskConfig | None
    caption: CaptionConfig | None
    qa: QAConfig | None

    @model_validator(mode="after")
    def _parts_have_what_they_need(self) -> Self:
        if self.llm_captions and not isinstance(self.qa, QAConfig):
            raise ValueError("caption.writer=llm needs the language model: keep loss.weights.qa")
        if isinstance(self.qa, QAConfig) and self.qa.reader and not self.encoder.text_depths:
            raise ValueError("qa.reader needs encoder.text_depths above 0. Or set qa.reader=null")
        return self

    @property
    def llm_captions(self) -> bool:
        return isinstance(self.caption, CaptionConfig) and self.caption.writer == "llm"

    @property
    def needs_vocabulary(self) -> bool:
        parts = [self.qa, getattr(self.qa, "reader", None), not self.llm_captions and self.caption]
        return any(
            part and not (isinstance(part, NetworkConfig) and part.pretrained) for part in parts
        )

    def sized_for(
        self, captions: Collection[str], answers: Collection[str], vocabulary: Vocabulary | None
    ) -> Self:
        sized: dict[str, object] = {}
        if self.llm_captions:
            captions, answers = (), [*captions, *answers]
        if isinstance(self.caption, CaptionConfig) and not self.caption.max_tokens:
            limit = token_limit(captions, vocabulary)
            sized["caption"] = self.caption.model_copy(update={"max_tokens": limit})
        if isinstance(self.qa, QAConfig) and not self.qa.max_tokens:
            codec = PretrainedCodec(self.qa.folder()) if self.qa.pretrained else vocabulary
            sized["qa"] = self.qa.model_copy(update={"max_tokens": token_limit(answers, codec)})
        return self.model_copy(update=sized)


class VLMConfig(JointConfig):
    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if not (self.encoder.pretrained and self.encoder.text_depths):
            raise ValueError("Give a pretrained encoder, with encoder.text_depths above 0")
        return self
