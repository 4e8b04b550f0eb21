"""BLEU, ROUGE-L and CIDEr-D over a corpus, equal to pycocoevalcap's and with no need of Java.

BLEU: Papineni et al. 2002. ROUGE-L: Lin 2004. CIDEr-D: Vedantam et al. 2015.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

from changewise.metrics.tokens import tokenize

MAX_ORDER = 4
#: ROUGE-L weighs recall this many times as much as precision.
ROUGE_BETA = 1.2
#: The spread, in words, of CIDEr-D's penalty on a difference in length.
CIDER_SIGMA = 6.0

BLEU_KEYS = tuple(f"bleu{order}" for order in range(1, MAX_ORDER + 1))

Gram = tuple[str, ...]


@dataclass(frozen=True, eq=False, slots=True)
class _Text:
    """`grams[n - 1]` counts the n-grams of `words`."""

    words: list[str]
    grams: list[Counter[Gram]]


@dataclass(frozen=True, slots=True)
class _Item:
    prediction: _Text
    references: list[_Text]


def text_scores(
    predictions: Sequence[str], references: Sequence[Sequence[str]]
) -> dict[str, float | None]:
    """Score raw texts, each against its own references: bleu1 to bleu4, rouge_l and cider_d.

    CIDEr-D weighs words by their rarity among these references. It is undefined for one item, can
    exceed 100, and does not compare between different sets of items.
    """
    items = _items(predictions, references)
    if not items:
        return dict.fromkeys((*BLEU_KEYS, "rouge_l", "cider_d"))
    return {
        **{key: 100 * score for key, score in zip(BLEU_KEYS, _bleu(items), strict=True)},
        "rouge_l": 100 * fmean(map(_rouge_l, items)),
        "cider_d": 100 * _cider_d(items) if len(items) > 1 else None,
    }


def _items(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> list[_Item]:
    if len(predictions) != len(references):
        raise ValueError(f"{len(predictions)} predictions, but references for {len(references)}.")
    if any(isinstance(texts, str) or not texts for texts in references):
        raise ValueError("Every prediction needs a list of one or more references.")
    parse = cache(_parse)  # Stock sentences make up half of some sets.
    return [
        _Item(parse(prediction), [parse(text) for text in texts])
        for prediction, texts in zip(predictions, references, strict=True)
    ]


def _parse(text: str) -> _Text:
    words = tokenize(text)
    shifted = [words[offset:] for offset in range(MAX_ORDER)]
    grams = [Counter(zip(*shifted[:n], strict=False)) for n in range(1, MAX_ORDER + 1)]
    return _Text(words, grams)


def _bleu(items: list[_Item]) -> list[float]:
    """BLEU-1 to BLEU-4 from counts pooled over the items."""
    length = sum(len(item.prediction.words) for item in items)
    reference_length = sum(map(_closest_length, items))
    brevity = min(1.0, math.exp(1 - reference_length / length)) if length else 0.0
    scores, product = [], 1.0
    for index in range(MAX_ORDER):
        matched = sum(_clipped_matches(item, index) for item in items)
        total = sum(item.prediction.grams[index].total() for item in items)
        # These constants are pycocoevalcap's, and decide the score where an order has no n-grams.
        product *= (matched + 1e-15) / (total + 1e-9)
        scores.append(brevity * product ** (1 / (index + 1)))
    return scores


def _closest_length(item: _Item) -> int:
    length = len(item.prediction.words)
    lengths = sorted(len(reference.words) for reference in item.references)
    return min(lengths, key=lambda other: abs(other - length))


def _clipped_matches(item: _Item, index: int) -> int:
    return sum(
        min(count, max(reference.grams[index].get(gram, 0) for reference in item.references))
        for gram, count in item.prediction.grams[index].items()
    )


def _rouge_l(item: _Item) -> float:
    """The best precision and the best recall may come from different references."""
    # pycocoevalcap takes an empty text for one empty word, so two empty texts match.
    words = item.prediction.words or [""]
    precision = recall = 0.0
    for reference in (text.words or [""] for text in item.references):
        common = _common_subsequence_length(words, reference)
        precision = max(precision, common / len(words))
        recall = max(recall, common / len(reference))
    if not precision:
        return 0.0
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision)


def _common_subsequence_length(first: list[str], second: list[str]) -> int:
    """The bit-parallel method of Hyyrö 2004: one integer holds a row of the usual table."""
    positions: dict[str, int] = {}
    for position, word in enumerate(first):
        positions[word] = positions.get(word, 0) | 1 << position
    row = full = (1 << len(first)) - 1
    for word in second:
        matches = row & positions.get(word, 0)
        row = ((row + matches) | (row - matches)) & full
    return len(first) - row.bit_count()


@dataclass(frozen=True, slots=True)
class _Weights:
    """A text's n-grams of one order, weighted by count and rarity."""

    values: dict[Gram, float]
    norm: float

    def clipped_cosine(self, reference: "_Weights") -> float:
        overlap = sum(
            min(value, other) * other
            for gram, value in self.values.items()
            if (other := reference.values.get(gram))
        )
        return overlap / (self.norm * reference.norm) if overlap else 0.0


def _cider_d(items: list[_Item]) -> float:
    rarity, unseen = _rarities(items), math.log(len(items))

    @cache
    def weigh(text: _Text) -> list[_Weights]:
        orders = ({g: n * rarity.get(g, unseen) for g, n in grams.items()} for grams in text.grams)
        return [_Weights(values, math.hypot(*values.values())) for values in orders]

    def similarity(prediction: _Text, reference: _Text) -> float:
        cosines = map(_Weights.clipped_cosine, weigh(prediction), weigh(reference))
        gap = len(prediction.words) - len(reference.words)
        return sum(cosines) / MAX_ORDER * math.exp(-(gap**2) / (2 * CIDER_SIGMA**2))

    return 10 * fmean(
        fmean(similarity(item.prediction, reference) for reference in item.references)
        for item in items
    )


def _rarities(items: list[_Item]) -> dict[Gram, float]:
    """The inverse document frequency of each n-gram. An item's references are one document."""
    documents: Counter[Gram] = Counter()
    for item in items:
        documents.update({g for text in item.references for grams in text.grams for g in grams})
    return {gram: math.log(len(items) / count) for gram, count in documents.items()}
