"""The joint model on one pretrained vision-language model: its tower, connector and LLM.

The vision tower is the shared encoder. The connector passes each date's features to the language
model, as in its pretraining. The joint model's own tokens follow them.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText

from changewise.models.architectures import joint
from changewise.models.base import Normalisation
from changewise.models.configs.joint import QAConfig, VLMConfig
from changewise.models.encoder import own_normalisation
from changewise.models.pooling import average_pool
from changewise.models.text.qa_head import QAHead
from changewise.models.text.vocabulary import Vocabulary
from changewise.models.visual_tokens import ChangeTokens, Visual
from changewise.records import Legend

#: Those whose connector folds squares of a plain ViT's patches into tokens.
_FAMILIES = ("idefics3", "smolvlm")


class Head(QAHead):
    loader = AutoModelForImageTextToText
    called_apart = ("model.connector",)

    def _load(self, config: QAConfig, vocabulary: Vocabulary | None) -> None:
        super()._load(config, vocabulary)
        if (family := self.network.config.model_type) not in _FAMILIES:
            raise ValueError(f"it is a {family}, and model=vlm takes SmolVLM or Idefics3")
        # The encoder has its own copy of the tower, of which this keeps only the last norm.
        tower = self.network.model.vision_model
        tower.embeddings = tower.encoder = None

    def scene_tokens(self, visual: Visual) -> Tensor:
        assert visual.patches is not None
        return torch.cat([self._connect(visual.patches), super().scene_tokens(visual)], dim=1)

    def _connect(self, patches: Tensor) -> Tensor:
        """Map both dates (2B, h, w, D) to (B, T, D), on a square no larger than in pretraining."""
        model: Any = self.network.model
        tower, fold = model.config.vision_config, model.config.scale_factor
        longest = min(max(patches.shape[1:3]), tower.image_size // tower.patch_size)
        side = fold * max(1, round(longest / fold))
        maps = model.vision_model.post_layernorm(patches.float()).permute(0, 3, 1, 2)
        square = average_pool(maps, (side, side)).flatten(2).mT.contiguous()
        return torch.cat(model.connector(square).float().chunk(2), dim=1)


class Model(joint.Model):
    def __init__(
        self,
        config: VLMConfig,
        normalisation: Normalisation,
        vocabulary: Vocabulary | None,
        legend: Legend | None,
    ) -> None:
        # The connector reads the frozen tower, which must get colours as it did in pretraining.
        with config.encoder.explain_failure("a vision-language model"):
            if (own := own_normalisation(config.encoder)) is None:
                raise ValueError("it has no preprocessor_config.json with its pixel statistics")
        if len(normalisation.mean) == len(own.mean):
            normalisation = own
        super().__init__(config, normalisation, vocabulary, legend)

    def make_qa_head(
        self, config: QAConfig, tokens: ChangeTokens, vocabulary: Vocabulary | None
    ) -> nn.Module:
        return Head(config, tokens, vocabulary)

    def visual_tokens(
        self, fused: Tensor, maps: list[Tensor], deep: list[Tensor], mask_logits: Tensor | None
    ) -> Visual:
        return replace(super().visual_tokens(fused, maps, deep, mask_logits), patches=deep[-1])
