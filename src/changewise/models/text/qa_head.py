"""A causal language model with LoRA that answers questions after the visual tokens."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModelForCausalLM, DynamicCache

from changewise.models.backbones.transformers import create_transformers_model
from changewise.models.base import BaseNetwork
from changewise.models.lora import AdapterConfig, add_lora
from changewise.models.pretrained import Source
from changewise.models.text.head import TextHead
from changewise.models.text.packing import Example
from changewise.models.text.vocabulary import PretrainedCodec, Vocabulary
from changewise.models.visual_tokens import ChangeTokens, Visual, VisualPrompt


class QAConfig(Source):
    lora: AdapterConfig
    lora_targets: list[str] | str
    context: str
    max_question_tokens: PositiveInt
    max_tokens: PositiveInt


class QAHead(TextHead, BaseNetwork):
    """Reads: start token, context, visual tokens, then "Q: question A:" for each question."""

    network: Any
    opening: Tensor
    #: Whether `network` is divided among ranks, which must then all call it together.
    sharded = False

    def __init__(
        self, config: QAConfig, tokens: ChangeTokens, vocabulary: Vocabulary | None
    ) -> None:
        super().__init__()
        self.pretrained = config.pretrained
        self.max_tokens, self.max_question_tokens = config.max_tokens, config.max_question_tokens
        with config.explain_failure("a causal language model"):
            self._load(config, vocabulary)
            add_lora(self.network, config.lora, config.lora_targets)
        embedding = self.network.get_input_embeddings()
        self.visual_prompt = VisualPrompt(tokens, self.embed_layout_words(embedding))
        opening = [self.codec.start, *self.codec.encode(config.context)]
        self.register_buffer("opening", torch.tensor(opening), persistent=False)

    def _load(self, config: QAConfig, vocabulary: Vocabulary | None) -> None:
        shape = {}
        if config.pretrained:
            self.codec = PretrainedCodec(config.folder())
        else:
            assert vocabulary is not None
            self.codec, shape = vocabulary, {"vocab_size": vocabulary.size}
        self.network = create_transformers_model(AutoModelForCausalLM, config, "auto", **shape)
        if "position_ids" not in inspect.signature(self.network.forward).parameters:
            raise ValueError("it takes no position ids, which packed questions need")

    def prompt(self, question: str) -> list[int]:
        asked = self.codec.encode(f"\nQ: {question.strip()}")[: self.max_question_tokens]
        return asked + self.codec.encode("\nA:")

    def forward(self, visual: Visual, questions: Sequence[Sequence[tuple[str, str]]]) -> Tensor:
        """Each answer's mean token loss: (questions,)."""
        rows = [[Example(self.prompt(q), self.target(a)) for q, a in row] for row in questions]
        return self.losses(visual, rows)

    def answer(
        self, visual: Visual, questions: Sequence[Sequence[str]], beams: int
    ) -> list[list[str]]:
        return self.generate(visual, [[self.prompt(q) for q in row] for row in questions], beams)

    def prefix(self, scene: Tensor) -> Tensor:
        """The embeddings (B, P, D) that come before every question about a pair."""
        opening = self.network.get_input_embeddings()(self.opening)
        return torch.cat([opening.expand(len(scene), -1, -1), scene.float()], dim=1)

    def new_cache(self) -> DynamicCache:
        return DynamicCache()

    def next_logits(
        self,
        scene: Tensor,
        ids: Tensor,
        positions: Tensor,
        visible: Tensor,
        wanted: Tensor,
        cache: DynamicCache | None = None,
    ) -> Tensor:
        shared = len(self.opening) + scene.shape[1]
        embeddings = self.network.get_input_embeddings()(ids).float()
        positions, visible = positions + shared, F.pad(visible, (shared, 0), value=True)
        if cache is None or cache.get_seq_length() == 0:
            order = torch.arange(visible.shape[-1], device=ids.device).expand(len(ids), -1)
            embeddings = torch.cat([self.prefix(scene), embeddings], dim=1)
            positions = torch.cat([order[:, :shared], positions], dim=1)
            visible = torch.cat([order[:, :shared, None] >= order[:, None], visible], dim=1)
            wanted = F.pad(wanted, (shared, 0))
        # Additive, since some attention kernels misread a boolean mask. Finite in bf16 too.
        mask = torch.where(visible, 0.0, torch.finfo(torch.bfloat16).min)[:, None]
        # Selecting at the output layer keeps whatever the model does to its logits afterwards.
        output_layer = self.network.get_output_embeddings()
        with output_layer.register_forward_pre_hook(lambda _, states: states[0][wanted][None]):
            output = self.network(
                inputs_embeds=embeddings,
                position_ids=positions,
                attention_mask=mask,
                cache=cache,
                use_cache=cache is not None,
            )
        return output.logits[0]
