"""`rules` puts a model's predicted mask into words, and works with mask-only models too.

It answers yes if the named cell or half has 1% changed or is the busiest. It also gives the busiest
cell, the band of changed area, the number of main regions or the side with more change. With
lettered options it takes the first that makes that claim, and any other question gets the caption.

A binary mask does not say what changed, so "Has a road been built?" is read as "Has anything
changed?". On rule-generated text, this baseline is close to the best that the mask allows.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from changewise.data_modules.mixture import Mixture
from changewise.evaluation.baselines.base import Baseline
from changewise.evaluation.fingerprints import Fingerprint
from changewise.language.facts import mask_facts
from changewise.language.generation.answers import answer, describe
from changewise.models.base import ChangeModel, Outputs
from changewise.models.visual_tokens import Visual
from changewise.records import Prediction, Task


class Rules(Baseline):
    """The report shows the mask, but it is not scored: those scores are the model's."""

    name = "rules"

    def __init__(
        self,
        data: Mixture,
        tasks: Collection[Task],
        model: ChangeModel,
        seen: Mapping[str, Fingerprint],
        about: dict[str, Any],
    ) -> None:
        super().__init__(data, tasks)
        self.tasks = ("mask", *self.tasks)  # so that its threshold can be tuned
        self.model, self.seen, self.about = model, dict(seen), about
        self._subject = data.main.config.subject or "change"

    def encode(
        self, before: Tensor, after: Tensor, for_text: bool = True
    ) -> tuple[Outputs, Visual | None]:
        return self.model.encode(before, after, for_text=False)

    @torch.no_grad()
    def say(
        self, before: Tensor, after: Tensor, questions: Sequence[Sequence[str]], threshold: float
    ) -> list[Prediction]:
        masks = self(before, after).masks(threshold)
        has_data = ~before[:, 0].isnan().cpu().numpy()
        predictions = []
        for found, valid, row in zip(masks, has_data, questions, strict=True):
            facts = mask_facts(found.mask & valid)
            caption = describe(facts, self._subject) if "caption" in self.tasks else None
            answers = [answer(question, facts, self._subject) for question in row]
            predictions.append(Prediction(None, caption, answers))
        return predictions

    def notes(self) -> list[str]:
        return [
            "This text is the rules baseline's: it is rule-generated from the model's predicted "
            "mask. Where the references are rule-generated too, it shares their wording."
        ]
