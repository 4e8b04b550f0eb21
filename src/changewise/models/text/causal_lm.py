"""Any causal language model of transformers can be used, with packed texts where possible.

Packing puts all the texts of a pair into one sequence. It needs layers that mix tokens only as an
attention mask allows. Recurrent and convolutional layers do not, so a model that has them gets each
text as a sequence of its own, with no cache.

A model's layer types and a trial on three tokens decide how it runs. Llama, Mistral, Mixtral,
Qwen3, Gemma 3 and 4, Phi-3 and GPT-2 are packed. Qwen3.5, LFM2 and BLOOM are not, and so need more
time and memory for the same results. These are tested as small random copies. A model that reads
ahead, such as BERT, is refused. Layers that text never reaches get no adapters.
"""

# Axes: B pairs, L new tokens, S tokens so far (cached and new), N wanted tokens, D features.

import inspect
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import DynamicCache

from changewise.models.base import BaseNetwork
from changewise.models.text.packing import Places, additive, places

log = logging.getLogger(__name__)

_FULL, _SLIDING = "full_attention", "sliding_attention"
_EXACT = 1e-4


class CausalLM(BaseNetwork):
    network: Any
    #: Whether packed texts give what each gives alone. `probe` finds that out.
    packs = False

    @property
    def blocks(self) -> Sequence[nn.Module]:
        lists = (x for x in self.network.get_decoder().modules() if isinstance(x, nn.ModuleList))
        return list(max(lists, key=lambda x: sum(p.numel() for p in x.parameters())))

    def probe(self, name: str, ids: Sequence[int]) -> None:
        """Choose the way of running that gives the model's own logits, on three different `ids`."""
        self.text_config = config = self.network.config.get_text_config()
        self.layer_types = set(getattr(config, "layer_types", None) or ())
        self.layer_types |= set(getattr(config, "attention_layers", ()))  # as GPT-Neo calls them
        # transformers renamed it, and passes over a keyword that it does not know.
        keywords = inspect.signature(self.network.forward).parameters
        self._cache_keyword = "cache" if "cache" in keywords else "past_key_values"
        a, b, c = ids
        rows = torch.tensor([[a, b, c], [a, c, b]]).split(1)
        alone = torch.cat([self.network(input_ids=x, use_cache=False).logits.float() for x in rows])
        expected = alone[[0, 0, 1, 0], [0, 1, 1, 2]]
        tolerance = torch.finfo(self.network.dtype).eps ** 0.5
        # Both calls do the same sums for the first token, unless experts group it with others.
        has_experts = any("expert" in part for part, _ in self.network.named_modules())
        limit = tolerance if has_experts else _EXACT
        if (alone[0, 0] - alone[1, 0]).norm() > limit * alone[0, 0].norm():
            raise ValueError("it reads ahead in a text")

        def agrees() -> bool:
            # Two texts, b and c, after a shared token, then a cached step that continues b.
            visible = torch.tensor([[[1, 0, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 0, 1]]]) > 0
            tokens, positions = torch.tensor([[a, b, c, c]]), visible.sum(-1) - 1
            inputs = self.network.get_input_embeddings()(tokens), tokens, positions
            cache, found = self.new_cache(), []
            for new in (slice(3), slice(3, 4)):
                embeddings, own, at = (x[:, new] for x in inputs)
                wanted, seen = places(at >= 0, at.device), visible[:, new, : new.stop]
                found.append(self.logits(embeddings, own, at, wanted, seen, cache))
            errors = (torch.cat(found) - expected).norm(dim=1) / expected.norm(dim=1)
            return bool(errors.max() < tolerance)

        # A short probe cannot show what other layers, or other positions, do to a long row.
        self.packs = self.layer_types <= {_FULL, _SLIDING} and "position_ids" in keywords
        with suppress(Exception):  # A model may reject the mask, positions or cache in any way.
            if self.packs and agrees():
                return
        self.packs = False
        if not agrees():
            raise ValueError("it cannot take embeddings for its tokens")
        log.warning("%s cannot keep packed texts apart, so it takes them singly and slowly.", name)

    def new_cache(self) -> Any:
        return DynamicCache() if self.packs else []

    def logits(
        self,
        embeddings: Tensor,
        ids: Tensor,
        positions: Tensor,
        wanted: Places,
        visible: Tensor,
        cache: Any,
    ) -> Tensor:
        """(N, vocabulary). `embeddings` is (B, L, D), `visible` (B, L, S), `ids` (B, L)."""
        if not self.packs:
            return self._unpacked(embeddings, ids, wanted, visible, [] if cache is None else cache)
        inputs = {"position_ids": positions, "attention_mask": self._mask(visible)}
        return self.run(embeddings, ids, wanted, cache, **inputs)

    def run(
        self, embeddings: Tensor, ids: Tensor, index: Any, cache: Any = None, **inputs: Any
    ) -> Tensor:
        """One call of the network, with logits only at the tokens that `index` selects."""
        if cache is not None:
            inputs[self._cache_keyword] = cache
        if getattr(self.text_config, "hidden_size_per_layer_input", 0):  # as Gemma 4 has
            inputs["per_layer_inputs"] = self.network.get_decoder().get_per_layer_inputs(ids, None)
        # `logits_to_keep` takes the same places in every row, and packed rows differ. Selecting
        # at the output layer keeps whatever the model does to its logits afterwards.
        output_layer = self.network.get_output_embeddings()
        with output_layer.register_forward_pre_hook(lambda _, states: states[0][index][None]):
            output = self.network(inputs_embeds=embeddings, use_cache=cache is not None, **inputs)
        return output.logits[0]

    def _mask(self, visible: Tensor) -> Tensor | dict[str, Tensor]:
        """transformers takes a ready mask as it is, so any sliding window must be in it."""
        window = getattr(self.text_config, "sliding_window", None)
        if not window or self.layer_types == {_FULL}:
            return additive(visible)
        distances = visible.sum(-1, keepdim=True) - visible.cumsum(-1)
        near = additive(visible & (distances < window))
        return {_FULL: additive(visible), _SLIDING: near} if self.layer_types else near

    def _unpacked(
        self, embeddings: Tensor, ids: Tensor, wanted: Places, visible: Tensor, history: list[Any]
    ) -> Tensor:
        history.append((embeddings, ids))
        embeddings, ids = (torch.cat(parts, dim=1) for parts in zip(*history, strict=True))
        pairs, seen = wanted[0], visible[wanted]  # (N, S)
        # A wanted token is in the same text as the next one, if that sees all that it sees.
        goes_on = (pairs[:-1] == pairs[1:]) & (seen[:-1] <= seen[1:]).all(1)
        is_last, lengths = F.pad(~goes_on, (0, 1), value=True), seen.sum(1)
        # A text's own tokens come first, and a causal model never looks at what pads them.
        order = (~seen[is_last]).byte().argsort(dim=1, stable=True)[:, : int(lengths.max())]
        own, texts = (pairs[is_last, None], order), F.pad((~goes_on).cumsum(0), (1, 0))
        return self.run(embeddings[own], ids[own], (texts, lengths - 1))
