"""One Siamese encoder under a mask head, a caption decoder and a question-answering LLM."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from changewise.models.base import ChangeModel, ModelConfig, Normalisation, Outputs
from changewise.models.encoder import DetailBranch, Encoder, EncoderConfig
from changewise.models.fusion import Neck
from changewise.models.mask_head import MaskConfig, MaskHead
from changewise.models.pretrained import NetworkConfig
from changewise.models.scene import SceneEncoder
from changewise.models.text.caption_head import CaptionConfig, CaptionHead
from changewise.models.text.head import token_limit
from changewise.models.text.qa_head import LLMCaptioner, QAConfig, QAHead
from changewise.models.text.vocabulary import PretrainedCodec, Vocabulary
from changewise.models.visual_tokens import ChangeTokens, Visual
from changewise.records import Legend


class Config(ModelConfig):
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


class Model(ChangeModel):
    """A subclass swaps a head by overriding its `make_` method. See docs/add-a-model.md."""

    def __init__(
        self,
        config: Config,
        normalisation: Normalisation,
        vocabulary: Vocabulary | None,
        legend: Legend | None,
    ) -> None:
        super().__init__(config, normalisation, legend)
        self.teaches_true_layout = config.layout_from == "truth"
        bands, has_text = len(normalisation.mean), bool(config.caption or config.qa)
        self.encoder = Encoder(config.encoder, bands, has_text)
        self.neck = Neck(self.encoder.backbone.width, config.encoder.depths, config.width)
        self.detail = self.mask_head = self.scene = self.tokens = None
        if config.mask:
            self.detail = DetailBranch(config.detail, bands) if config.detail else None
            detail_width = self.detail.width if self.detail else None
            self.mask_head = self.make_mask_head(config.mask, config.width, detail_width, legend)
        if has_text:
            if deep := len(self.encoder.deep) * self.encoder.backbone.width:
                self.scene = SceneEncoder(deep, config.width)
            appearance = config.encoder.depths * self.encoder.backbone.width
            appearance += self.detail.width if self.detail else 0
            self.tokens = ChangeTokens(
                config.width,
                config.token_grid,
                appearance if config.mask else None,
                config.layout_tokens,
                self.scene is not None,
            )
            if config.caption and vocabulary and not config.llm_captions:
                self.caption_head = self.make_caption_head(config.caption, self.tokens, vocabulary)
            if config.qa:
                self.qa_head = self.make_qa_head(config.qa, self.tokens, vocabulary)
            if config.llm_captions:
                self.caption_head = LLMCaptioner(self.qa_head)

    def make_mask_head(
        self, config: MaskConfig, features: int, detail_features: int | None, legend: Legend | None
    ) -> nn.Module:
        return MaskHead(config, features, detail_features, legend)

    def make_caption_head(
        self, config: CaptionConfig, tokens: ChangeTokens, vocabulary: Vocabulary
    ) -> nn.Module:
        return CaptionHead(config, tokens, vocabulary)

    def make_qa_head(
        self, config: QAConfig, tokens: ChangeTokens, vocabulary: Vocabulary | None
    ) -> nn.Module:
        return QAHead(config, tokens, vocabulary)

    def part_of(self, parameter_name: str) -> str:
        if "lora_" in parameter_name:
            return "llm" if parameter_name.startswith("qa_head.") else "adapters"
        if parameter_name.startswith(("scene.", "qa_head.reader.")):
            return "reader"
        return "backbones" if parameter_name.startswith(("encoder.", "detail.")) else "heads"

    def blocks(self) -> list[nn.Module]:
        llm = self.qa_head.blocks if isinstance(self.qa_head, QAHead) else ()
        return [*self.encoder.backbone.blocks, *llm]

    def shared_parameters(self) -> list[nn.Parameter]:
        shared = (*self.encoder.parameters(), *self.neck.parameters())
        return [parameter for parameter in shared if parameter.requires_grad]

    @torch.no_grad()
    def measure(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        if self.scene:
            self.scene.measure(self.encoder(self.stack_dates(*x), for_text=True)[1] for x in pairs)

    def encode(
        self, before: Tensor, after: Tensor, for_text: bool = True
    ) -> tuple[Outputs, Visual | None]:
        images = self.stack_dates(before, after)
        maps, deep = self.encoder(images, for_text)
        fused, outputs = self.neck(maps), Outputs()
        if self.mask_head:
            detail = self.detail(images) if self.detail else None
            outputs = self.mask_head(fused, detail, images.shape[-2:])
            maps = maps if detail is None else [*maps, detail]
        if not (for_text and self.tokens):
            return outputs, None
        return outputs, self.look(fused, maps, deep, outputs.mask_logits)

    def look(
        self, fused: Tensor, maps: list[Tensor], deep: list[Tensor], mask_logits: Tensor | None
    ) -> Visual:
        """What the text heads get, from the shared `maps` and the `deep` ones."""
        assert self.tokens is not None
        scene = self.scene(deep, mask_logits) if self.scene else None
        # The writers' gradients are large and mostly about wording, and would drown a reader's.
        shown = scene.detach() if scene and getattr(self.qa_head, "reader", None) else scene
        return replace(self.tokens(fused, maps, mask_logits, shown), scene=scene)
