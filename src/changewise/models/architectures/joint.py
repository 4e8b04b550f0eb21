"""One Siamese encoder under a mask head, a caption decoder and a question-answering LLM."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor, nn

from changewise.console import counted
from changewise.errors import ChangewiseError
from changewise.models.base import ChangeModel, Normalisation, Outputs
from changewise.models.configs.joint import CaptionConfig, MaskConfig, QAConfig
from changewise.models.configs.joint import JointConfig as Config
from changewise.models.encoder import DetailBranch, Encoder, own_normalisation
from changewise.models.fusion import Neck
from changewise.models.mask_head import MaskHead
from changewise.models.scene import SceneEncoder
from changewise.models.text.caption_head import CaptionHead
from changewise.models.text.qa_head import LLMCaptioner, QAHead
from changewise.models.text.vocabulary import Vocabulary
from changewise.models.visual_tokens import ChangeTokens, Visual
from changewise.records import Legend


class Model(ChangeModel):
    """A subclass swaps a head by overriding its `make_` method. See docs/extending.md."""

    def __init__(
        self,
        config: Config,
        normalisation: Normalisation,
        vocabulary: Vocabulary | None,
        legend: Legend | None,
    ) -> None:
        bands, has_text = len(normalisation.mean), bool(config.caption or config.qa)
        if config.encoder.own_normalisation:
            own = own_normalisation(config.encoder)
            if own is None or len(own.mean) != bands:
                raise ChangewiseError(
                    f"model.encoder.own_normalisation=true, but {config.encoder.name} states no "
                    f"mean and deviation for {counted(bands, 'band')}. Set it to false."
                )
            normalisation = own
        super().__init__(config, normalisation, legend)
        self.trains_on_true_layout = config.layout_from == "truth"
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
        """Make a module whose `forward(fused, detail, size)` gives `Outputs`.

        `fused` is (B, features, h, w). `detail` is (2B, H/4, W/4, detail_features), or None.
        """
        return MaskHead(config, features, detail_features, legend)

    def make_caption_head(
        self, config: CaptionConfig, tokens: ChangeTokens, vocabulary: Vocabulary
    ) -> nn.Module:
        """Make a module with `forward(visual, captions)` and `describe(visual, beams)`.

        The first gives one loss for each caption, and the second one string for each pair. Texts
        come as a list for each pair, which may be empty. `visual.change` is (B, `tokens.count`,
        `tokens.width`). `vocabulary` is learned from the training text, and has `encode`, `decode`,
        `start`, `end` and `size`.
        """
        return CaptionHead(config, tokens, vocabulary)

    def make_qa_head(
        self, config: QAConfig, tokens: ChangeTokens, vocabulary: Vocabulary | None
    ) -> nn.Module:
        """Make a module with `forward(visual, questions)` and `answer(visual, questions, beams)`.

        The first gives one loss for each (question, answer), and the second a list of strings for
        each pair. `trainer=fsdp` and a context prompt apply to the built-in head only.
        """
        return QAHead(config, tokens, vocabulary)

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
        outputs.embeddings = fused.float()
        if not (for_text and self.tokens):
            return outputs, None
        return outputs, self.visual_tokens(fused, maps, deep, outputs.mask_logits)

    def visual_tokens(
        self, fused: Tensor, maps: list[Tensor], deep: list[Tensor], mask_logits: Tensor | None
    ) -> Visual:
        """What the text heads get, from the shared `maps` and the `deep` ones."""
        assert self.tokens is not None
        scene = self.scene(deep, mask_logits) if self.scene else None
        # The writers' gradients are large and mostly about wording, and would drown a reader's.
        shown = scene.detach() if scene and getattr(self.qa_head, "reader", None) else scene
        return replace(self.tokens(fused, maps, mask_logits, shown), scene=scene)
