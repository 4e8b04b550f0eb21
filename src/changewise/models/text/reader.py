"""The reader is a small network that looks at the scene with one question in mind.

A language model needs far more than a few thousand answers to learn where to look. The reader
learns that from all of a step's closed questions, at almost no cost, by predicting how each answer
starts: "yes", "no", "grass". A frozen sentence encoder turns the question into a vector, so a new
wording gets a vector close to those of known wordings.

The language model trains on as many whole texts as fit `model.qa.tokens_per_pair`, with sentences
first. In generation the two vote on an answer's first token. The reader's vote counts four times as
much. Only tokens to which the language model gives a chance of 1% or more can win. Where there is a
reader, only its loss trains the scene cells.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

from changewise.language.facts import PLACES
from changewise.models.backbones.transformers import create_transformers_model
from changewise.models.base import BaseNetwork
from changewise.models.layout import changed_places
from changewise.models.pretrained import NetworkConfig
from changewise.models.text.packing import additive
from changewise.models.text.vocabulary import Vocabulary
from changewise.models.transfers import upload
from changewise.models.visual_tokens import ChangeTokens, Visual

_HEADS = 4
#: How many tokens the reader votes on, and how many times its vote counts.
_FAVOURITES, _VOTES = 8, 4
_PLAUSIBLE = 0.01


class SentenceEncoder(BaseNetwork):
    """A frozen text encoder, such as one of sentence-transformers'."""

    network: Any

    def __init__(self, source: NetworkConfig, vocabulary: Vocabulary | None) -> None:
        super().__init__()
        self.pretrained, shape = source.pretrained, {}
        with source.explain_failure("a sentence encoder"):
            if source.pretrained:
                self.tokenizer = AutoTokenizer.from_pretrained(
                    source.folder(), trust_remote_code=False, split_special_tokens=True
                )
            else:
                assert vocabulary is not None
                self.tokenizer, shape = vocabulary, {"vocab_size": vocabulary.size}
            self.network = create_transformers_model(AutoModel, source, torch.float32, **shape)
            self.width: int = self.network.config.hidden_size
            self.longest: int = self.network.config.max_position_embeddings - 2
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each token's state (N, L, D), and which of them are not padding (N, L, 1)."""
        ids = [torch.tensor(self.tokenizer.encode(text)[: self.longest]) for text in texts]
        padded = pad_sequence(ids, batch_first=True, padding_value=-1)
        padded = upload(padded, self.network.device)
        present = padded >= 0
        # Given a plain mask, transformers waits for the device to see whether it hides anything.
        is_bert = self.network.config.model_type == "bert"
        mask = additive(present[:, None]) if is_bert else present.long()
        states = self.network(padded.clamp(min=0), attention_mask=mask).last_hidden_state
        return states.float(), present[..., None]

    def embed(self, texts: Sequence[str]) -> Tensor:
        """One unit vector a text: (N, D)."""
        states, present = self(texts)
        return F.normalize((states * present).sum(1), dim=-1)


class Reader(nn.Module):
    lr_group = "reader"

    def __init__(
        self,
        source: NetworkConfig,
        vocabulary: Vocabulary | None,
        tokens: ChangeTokens,
        outputs: int,
    ) -> None:
        super().__init__()
        self.sentences = SentenceEncoder(source, vocabulary)
        features, width = self.sentences.width, tokens.width
        self.words = nn.Sequential(nn.LayerNorm(features), nn.Linear(features, width), nn.GELU())
        self.query, self.gate = nn.Linear(width, width), nn.Linear(width, width)
        self.attention = nn.MultiheadAttention(width, _HEADS, batch_first=True)
        self.asked_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.seen, self.expected = nn.Linear(width, outputs), nn.Linear(width, outputs, bias=False)
        self.place = nn.Linear(width, len(PLACES)) if tokens.layout_words else None
        if self.place:
            self.is_changed = nn.Parameter(torch.randn(width))

    def forward(self, visual: Visual, questions: Sequence[Sequence[str]]) -> Tensor:
        """One vector for each pair's questions, in order: (questions, outputs)."""
        scene = visual.scene
        assert scene is not None
        states, present = self.sentences([text for row in questions for text in row])
        words = self.words(states)
        peaks = words.masked_fill(~present, -torch.inf).amax(1)
        asked = self.asked_norm(peaks + (words * present).sum(1) / present.sum(1))
        counts, cells = [len(row) for row in questions], scene.cells.flatten(1, 2)
        queries = pad_sequence(list(self.query(asked).split(counts)), batch_first=True)
        found = self.attention(queries, cells, cells, need_weights=False)[0]
        found = self.norm(found + scene.summary[:, None])
        seen = torch.cat([row[:count] for row, count in zip(found, counts, strict=True)])
        if self.place and visual.layout is not None:
            # Attention over cells is slow to learn which ones a place's name stands for.
            owners = upload([i for i, n in enumerate(counts) for _ in range(n)], seen.device)
            named = (2 * self.place(asked)).softmax(-1) * changed_places(visual.layout)[owners]
            seen = seen + 2 * named.sum(-1, keepdim=True) * self.is_changed
        # A product, since the same sight answers one question with yes and another with no.
        return self.seen(seen * self.gate(asked)) + self.expected(asked)


def vote(written: Tensor, read: Tensor) -> Tensor:
    """Join the language model's logits and the reader's, each (N, vocabulary).

    The reader knows only closed questions, and would open any answer with a verdict. So it only
    moves probability among those of its favourite tokens that the language model finds plausible.
    """
    chances, (scores, favourites) = written.float().log_softmax(-1), read.topk(_FAVOURITES)
    own = chances.gather(1, favourites)
    is_plausible = own.exp() >= _PLAUSIBLE
    pooled = own.masked_fill(~is_plausible, -torch.inf)
    shared = pooled.logsumexp(-1, keepdim=True) + (pooled + _VOTES * scores).log_softmax(-1)
    return chances.scatter(1, favourites, torch.where(is_plausible, shared, own))
