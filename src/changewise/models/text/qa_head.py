"""A causal language model with LoRA that answers questions after the visual tokens."""

import math
from collections.abc import Sequence
from itertools import chain, compress
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModelForCausalLM

from changewise.language.augmentation.premises import opens_with_verdict
from changewise.models.backbones.transformers import create_transformers_model
from changewise.models.configs.joint import QAConfig
from changewise.models.lora import add_lora, probing
from changewise.models.text.agreement import only_supported
from changewise.models.text.causal_lm import CausalLM
from changewise.models.text.chat import Turn
from changewise.models.text.head import TextHead
from changewise.models.text.packing import Example, Places
from changewise.models.text.reader import Reader, vote
from changewise.models.text.vocabulary import USUAL_TOKENS, PretrainedCodec, Vocabulary
from changewise.models.transfers import upload, without_cudnn_attention
from changewise.models.visual_tokens import ChangeTokens, Visual, VisualPrompt

T = TypeVar("T")

_DESCRIBE = "Caption the change between the two images."
_SENTENCE_TOKENS = 14


class QAHead(CausalLM, TextHead):
    """Reads the opening of a turn, the context and the visual tokens, and then each question.

    The reader and the language model each learn an answer's first token by themselves. In
    generation they vote on it, and the language model then writes the rest.
    """

    loader: Any = AutoModelForCausalLM
    vote = staticmethod(vote)
    opening: Tensor
    reader_scale: Tensor
    #: Whether `network` is divided among ranks, which must then all call it together.
    sharded = False
    #: The parts of `network` that this head calls by themselves.
    called_apart: tuple[str, ...] = ()

    def __init__(
        self, config: QAConfig, tokens: ChangeTokens, vocabulary: Vocabulary | None
    ) -> None:
        super().__init__()
        self.pretrained = config.pretrained
        self.max_tokens, self.no_repeat = config.max_tokens or USUAL_TOKENS, config.no_repeat
        self.max_question_tokens = config.max_question_tokens
        self.tokens_per_pair = config.tokens_per_pair
        with config.explain_failure("a causal language model"):
            self._load(config, vocabulary)
            with probing(self.network) as idle:
                self.probe(config.name, [self.codec.encode(f" {x}")[-1] for x in ("a", "b", "c")])
            idle = [name for name in idle if not name.startswith(self.called_apart)]
            add_lora(self.network, config.lora, config.lora_targets, "llm", idle)
        self.codec.end, self.space = self.turn.end, self.turn.space
        self.padding = getattr(self.text_config, "pad_token_id", None) or 0
        embedding = self.network.get_input_embeddings()
        self.visual_prompt = VisualPrompt(tokens, self.embed_layout_words(embedding))
        self.register_buffer("opening", self.opening_with(config.context), persistent=False)
        self.reader = None
        if config.reader and tokens.with_scene:
            words = self.network.get_output_embeddings().weight.detach()
            self.reader = Reader(config.reader, vocabulary, tokens, words.shape[1])
            self.register_buffer("reader_scale", 1 / words.norm(dim=1).float().mean())

    def _load(self, config: QAConfig, vocabulary: Vocabulary | None) -> None:
        shape, tokenizer = {}, None
        if config.pretrained:
            self.codec = codec = PretrainedCodec(config.folder())
            tokenizer = codec.tokenizer
        else:
            assert vocabulary is not None
            self.codec, shape = vocabulary, {"vocab_size": vocabulary.size}
        is_chat = config.chat and tokenizer is not None and tokenizer.chat_template
        self.turn = Turn.from_template(tokenizer) if is_chat else Turn.plain(self.codec)
        self.network = create_transformers_model(self.loader, config, "auto", **shape)

    def opening_with(self, context: str) -> Tensor:
        return torch.tensor([*self.turn.opening, *self.codec.encode(context)], dtype=torch.long)

    def prompt(self, question: str) -> list[int]:
        asked = self.codec.encode(self.turn.ask + question.strip())
        return asked[: self.max_question_tokens] + self.turn.reply

    def forward(self, visual: Visual, questions: Sequence[Sequence[tuple[str, str]]]) -> Tensor:
        """Each answer's mean token loss, plus the reader's loss on a verdict: (questions,)."""
        rows = [[Example(self.prompt(q), self.target(a)) for q, a in row] for row in questions]
        if self.reader is None:
            return self.losses(visual, rows)
        fitting = [self._fitting(row) for row in rows]
        losses = _spread(self.losses(visual, _chosen(rows, fitting)), fitting)
        closed = [[opens_with_verdict(answer) for _, answer in row] for row in questions]
        if not any(chain(*closed)):
            return losses
        asked = [[question for question, _ in row] for row in _chosen(questions, closed)]
        firsts = [example.target[0] for row in _chosen(rows, closed) for example in row]
        truth = upload(firsts, losses.device)
        read = F.cross_entropy(self.reader_logits(visual, asked), truth, reduction="none")
        return losses + _spread(read, closed)

    def _fitting(self, row: Sequence[Example]) -> list[bool]:
        """Which whole texts the language model trains on: at least one, and any more that fit.

        Sentences go first, since the reader learns the rest, and each sentence goes once.
        """
        room, fits, seen = self.tokens_per_pair or math.inf, [False] * len(row), list[list[int]]()
        for i in sorted(range(len(row)), key=lambda i: len(row[i].target) < _SENTENCE_TOKENS):
            prompt, target = row[i]
            if target not in seen and (len(prompt) + len(target) <= room or not any(fits)):
                fits[i], room = True, room - len(prompt) - len(target)
                seen += [target] * (len(target) >= _SENTENCE_TOKENS)
        return fits

    def reader_logits(self, visual: Visual, questions: Sequence[Sequence[str]]) -> Tensor:
        """The reader's scores for each answer's first token: (questions, vocabulary)."""
        assert self.reader is not None
        words = self.network.get_output_embeddings().weight.detach()
        with without_cudnn_attention():
            return F.linear(self.reader_scale * self.reader(visual, questions), words).float()

    @torch.no_grad()
    def answer(
        self, visual: Visual, questions: Sequence[Sequence[str]], beams: int
    ) -> list[list[str]]:
        prompts = [[self.prompt(question) for question in row] for row in questions]
        if self.reader is None:
            return self.generate(visual, prompts, beams)
        first = self.reader_logits(visual, questions).split([len(row) for row in questions])
        return only_supported(self, visual, prompts, self.generate(visual, prompts, beams, first))

    def prefix(self, scene: Tensor) -> Tensor:
        """The embeddings (B, P, D) that come before every question about a pair."""
        opening = self.network.get_input_embeddings()(self.opening)
        return torch.cat([opening.expand(len(scene), -1, -1), scene.float()], dim=1)

    def next_logits(
        self,
        scene: Tensor,
        ids: Tensor,
        positions: Tensor,
        visible: Tensor,
        wanted: Places,
        cache: Any = None,
    ) -> Tensor:
        shared = len(self.opening) + scene.shape[1]
        embeddings = self.network.get_input_embeddings()(ids).float()
        positions, visible = positions + shared, F.pad(visible, (shared, 0), value=True)
        if not cache:
            order = torch.arange(visible.shape[-1], device=ids.device).expand(len(ids), -1)
            embeddings = torch.cat([self.prefix(scene), embeddings], dim=1)
            # A model that also embeds ids in each layer gives an image's tokens the padding's.
            ids = F.pad(ids, (scene.shape[1], 0), value=self.padding)
            ids = torch.cat([self.opening.expand(len(ids), -1), ids], dim=1)
            positions = torch.cat([order[:, :shared], positions], dim=1)
            visible = torch.cat([order[:, :shared, None] >= order[:, None], visible], dim=1)
            wanted = wanted[0], wanted[1] + shared
        return self.logits(embeddings, ids, positions, wanted, visible, cache)


def _chosen(rows: Sequence[Sequence[T]], flags: Sequence[Sequence[bool]]) -> list[list[T]]:
    return [list(compress(row, chosen)) for row, chosen in zip(rows, flags, strict=True)]


def _spread(losses: Tensor, flags: Sequence[Sequence[bool]]) -> Tensor:
    """Put the chosen texts' losses in their places among all texts, with zero for the rest."""
    every = [*chain(*flags)]
    chosen = upload([i for i, flag in enumerate(every) if flag], losses.device)
    return losses.new_zeros(len(every)).index_copy(0, chosen, losses)


class LLMCaptioner(nn.Module):
    """Captions as the language model's answer to one fixed request."""

    def __init__(self, head: QAHead) -> None:
        super().__init__()
        self._head = [head]  # In a list, or its weights would count as this module's too.

    def forward(self, visual: Visual, captions: Sequence[Sequence[str]]) -> Tensor:
        (head,) = self._head
        prompt = head.prompt(_DESCRIBE)
        return head.losses(visual, [[Example(prompt, head.target(x)) for x in r] for r in captions])

    def describe(self, visual: Visual, beams: int) -> list[str]:
        (head,) = self._head
        prompts = [[head.prompt(_DESCRIBE)]] * len(visual.change)
        return [texts[0] for texts in head.generate(visual, prompts, beams)]
