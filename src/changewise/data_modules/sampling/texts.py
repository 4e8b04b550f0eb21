"""A training sample mixes the dataset's own text with text from further sources.

A pair gets up to `data.max_questions` questions in a step. The source of each is drawn by the
weights in `data.text`. If that source has nothing more for the pair, the pair gets one question
fewer.

- `own` gives the dataset's questions, or those that rules write for a dataset with no text.
- `paraphrases` gives the same questions with English phrases swapped, and the same answers.
- `masks` asks whether, where, how much, how many regions and which half, about `data.subject`. If
  the masks mark only one kind of change, name it there. No question is made from an empty mask
  whose captions report a change. This source can train the answer head for a dataset that has no
  questions.
- `denials` puts another pair's question to an unchanged pair, and answers it with a denial.
- `zero_shot` asks for each date's main land cover, as the SigLIP model `data.text.labeller` ranks
  it. It labels every RGB training image when a run starts, and keeps the surer half. It is off by
  default, because these model-labelled covers are noisy.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import TypeVar

import numpy as np

from changewise.data_modules.config import DataConfig
from changewise.data_modules.corpus import known_facts
from changewise.data_modules.sampling.augment import Sample
from changewise.data_modules.sampling.sources import WeightedTiles
from changewise.data_modules.sampling.tiles import Tile
from changewise.language.augmentation.paraphrases import paraphrase
from changewise.language.augmentation.premises import deny
from changewise.language.claims import read_whether
from changewise.language.facts import MaskFacts, mask_facts
from changewise.language.generation.mask_questions import ask_cover, ask_mask
from changewise.language.generation.rules import deny_change
from changewise.records import Task

T = TypeVar("T")

#: What each key of `data.text` adds, and who wrote it.
ORIGINS = {
    "own": "the dataset's own",
    "paraphrases": "those reworded by rule",
    "masks": "made from masks by rule",
    "denials": "denials of change by rule",
    "zero_shot": "model-labelled land cover",
}
#: So many draws meet nearly every word of a source.
_EXAMPLES = 4000


class Texts:
    def __init__(
        self, sources: Sequence[WeightedTiles], tasks: Collection[Task], config: DataConfig
    ) -> None:
        self.sources, self.config, self.asks = sources, config, "qa" in tasks
        tiles = [tile for source in sources for tile in source.tiles if tile.stored_text]
        # A caption that several pairs share is a stock sentence, and names nothing in its scene.
        counts = Counter(caption for tile in tiles for caption in dict.fromkeys(tile.captions))
        self._stock = [x for x, n in counts.items() if n > 2 and read_whether(x.text) is False]
        rng = Random(0)
        asked = {q.text: q for tile in tiles for q in tile.questions}.values()
        self._denials = [denied for question in asked if (denied := deny(question, rng))]

    def unchanged(self, tile: Tile, rng: Random) -> Tile:
        """The tile with the text that is true of one of its dates against itself.

        Its captions are the dataset's stock sentences for no change, if it has any.
        """
        captions, questions = deny_change(tile.captions, tile.questions, rng)
        if tile.stored_text:
            questions = tuple(filter(None, (deny(question, rng) for question in tile.questions)))
            if self._stock:
                captions = tuple(_shuffled(self._stock, rng)[: len(captions)])
        unknown = None, None
        return replace(
            tile, captions=captions, questions=questions, tells_change=False, covers=unknown
        )

    def draw(self, sample: Sample, tile: Tile, subject: str | None, rng: Random) -> Sample:
        """Choose among a sample's own texts and add the others, once its pixels have been moved.

        Each of `max_questions` places goes to a source by weight, and stays empty if that source
        has nothing more to ask of this pair.
        """
        captions = _shuffled(sample.captions, rng)[: self.config.max_captions]
        own = {name: _shuffled(sample.questions, rng) for name in ("own", "paraphrases")}
        weights = self.config.text.weights
        facts = known_facts(sample.pixels.mask) if self.asks else None
        if facts and not facts.changed and tile.tells_change:
            facts = None
        questions = []
        places = self.config.max_questions * self.asks
        for source in rng.choices(list(weights), list(weights.values()), k=places):
            if own.get(source):
                text, answer = own[source].pop()
                questions.append((text if source == "own" else paraphrase(text, rng), answer))
            elif made := self._make(source, facts, tile, subject, rng):
                questions.append(made)
        return replace(sample, captions=captions, questions=questions)

    def _make(
        self,
        source: str,
        facts: MaskFacts | None,
        tile: Tile,
        subject: str | None,
        rng: Random,
    ) -> tuple[str, str] | None:
        made = None
        if source == "masks" and facts and (subject or tile.stored_text):
            made = ask_mask(facts, subject or "change", rng)
            # An empty mask does not settle which of two things differs more, as people ask it.
            if made and made.kind == "comparison" and tile.stored_text and not facts.changed:
                made = None
        elif source == "denials" and facts and not facts.changed and self._denials:
            made = rng.choice(self._denials)
        elif source == "zero_shot":
            made = ask_cover(tile.covers, rng)
        return (made.text, made.answer) if made else None

    def examples(self) -> Iterator[tuple[str, str]]:
        """Questions and answers like those that the further sources will add."""
        rng, text = Random(0), self.config.text
        lopsided = np.zeros((9, 9), bool)
        lopsided[:3, :3] = True
        masks = [mask_facts(np.rot90(lopsided * (turns < 4), turns)) for turns in range(5)]
        for source in self.sources:
            for tile in rng.choices(source.tiles, k=min(_EXAMPLES, 40 * len(source.tiles))):
                if text.paraphrases and tile.questions:
                    question = rng.choice(tile.questions)
                    yield paraphrase(question.text, rng), question.answer
                facts = rng.choice(masks) if tile.has_labels("mask") else None
                made = (self._make(x, facts, tile, source.subject, rng) for x in text.weights)
                yield from filter(None, made)


def _shuffled(items: Sequence[T], rng: Random) -> list[T]:
    return rng.sample(items, len(items))
