"""BLEU, ROUGE-L and CIDEr-D over a corpus, equal to pycocoevalcap's and with no need of Java.

BLEU: Papineni et al. 2002. ROUGE-L: Lin 2004. CIDEr-D: Vedantam et al. 2015.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np

from changewise.metrics.tally import Values, percent, plain
from changewise.metrics.tokens import scored_words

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
    """Score raw texts, each against its own references: bleu1 to bleu4, rouge_l and cider_d."""
    return plain(overlap_scores(text_counts(predictions, references).sum(axis=0)))


def text_counts(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """A row of counts an item. `overlap_scores` turns the sum of any rows into scores.

    CIDEr-D weighs words by their rarity among all these references. It is undefined for one item,
    can exceed 100, and does not compare between different sets of items.
    """
    items = _items(predictions, references)
    ciders = _cider_d(items) if len(items) > 1 else [0.0] * len(items)
    rows = [
        [
            *(_clipped_matches(item, index) for index in range(MAX_ORDER)),
            *(grams.total() for grams in item.prediction.grams),
            *(_closest_length(item), _rouge_l(item), 1, cider, len(items) > 1),
        ]
        for item, cider in zip(items, ciders, strict=True)
    ]
    return np.array(rows, float).reshape(len(items), 2 * MAX_ORDER + 5)


def overlap_scores(sums: np.ndarray) -> Values:
    matched, total = sums[..., :MAX_ORDER], sums[..., MAX_ORDER : 2 * MAX_ORDER]
    closest, rouge, items, cider, weighed = np.moveaxis(sums[..., 2 * MAX_ORDER :], -1, 0)
    length = total[..., 0]
    brevity = np.exp(np.minimum(0, 1 - closest / np.maximum(length, 1))) * (length > 0)
    # These constants are pycocoevalcap's, and decide the score where an order has no n-grams.
    products = np.cumprod((matched + 1e-15) / (total + 1e-9), axis=-1)
    bleus = (brevity * products[..., i] ** (1 / (i + 1)) for i in range(MAX_ORDER))
    return {
        **{key: percent(bleu, items > 0) for key, bleu in zip(BLEU_KEYS, bleus, strict=True)},
        "rouge_l": percent(rouge, items),
        "cider_d": percent(cider, weighed),
    }


def variety(texts: Sequence[str]) -> dict[str, float | None]:
    """How many texts and word pairs are distinct, and how many triples repeat within a text."""
    parsed = list(map(cache(_parse), texts))
    pairs = sum(text.grams[1].total() for text in parsed)
    triples = sum(text.grams[2].total() for text in parsed)
    return plain(
        {
            "distinct": percent(len({tuple(text.words) for text in parsed}), len(parsed)),
            "distinct_bigrams": percent(len({g for text in parsed for g in text.grams[1]}), pairs),
            "repetition": percent(triples - sum(len(text.grams[2]) for text in parsed), triples),
            "words": percent(sum(len(text.words) for text in parsed), 100 * len(parsed)),
        }
    )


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
    words = scored_words(text)
    shifted = [words[offset:] for offset in range(MAX_ORDER)]
    grams = [Counter(zip(*shifted[:n], strict=False)) for n in range(1, MAX_ORDER + 1)]
    return _Text(words, grams)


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


def _cider_d(items: list[_Item]) -> list[float]:
    rarity, unseen = _rarities(items), math.log(len(items))

    @cache
    def weigh(text: _Text) -> list[_Weights]:
        orders = ({g: n * rarity.get(g, unseen) for g, n in grams.items()} for grams in text.grams)
        return [_Weights(values, math.hypot(*values.values())) for values in orders]

    def similarity(prediction: _Text, reference: _Text) -> float:
        cosines = map(_Weights.clipped_cosine, weigh(prediction), weigh(reference))
        gap = len(prediction.words) - len(reference.words)
        return sum(cosines) / MAX_ORDER * math.exp(-(gap**2) / (2 * CIDER_SIGMA**2))

    return [
        10 * fmean(similarity(item.prediction, reference) for reference in item.references)
        for item in items
    ]


def _rarities(items: list[_Item]) -> dict[Gram, float]:
    """The inverse document frequency of each n-gram. An item's references are one document."""
    documents: Counter[Gram] = Counter()
    for item in items:
        documents.update({g for text in item.references for grams in text.grams for g in grams})
    return {gram: math.log(len(items) / count) for gram, count in documents.items()}
