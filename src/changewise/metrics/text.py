"""BLEU, ROUGE-L and CIDEr-D over a corpus, equal to pycocoevalcap's and with no need of Java.

BLEU: Papineni et al. 2002. ROUGE-L: Lin 2004. CIDEr-D: Vedantam et al. 2015.
"""

import math
from collections import Counter
from collections.abc import Sequence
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


class _Text:
    """A text's words. `grams[n - 1]` counts its n-grams."""

    def __init__(self, text: str) -> None:
        self.words = scored_words(text)
        shifted = [self.words[offset:] for offset in range(MAX_ORDER)]
        self.grams = [Counter(zip(*shifted[:n], strict=False)) for n in range(1, MAX_ORDER + 1)]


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
    if len(predictions) != len(references):
        raise ValueError(f"{len(predictions)} predictions, but references for {len(references)}.")
    if any(isinstance(texts, str) or not texts for texts in references):
        raise ValueError("Every prediction needs a list of one or more references.")
    parse = cache(_Text)  # Stock sentences make up half of some sets.
    candidates = [parse(text) for text in predictions]
    truths = [[parse(text) for text in texts] for texts in references]
    has_cider = len(truths) > 1
    ciders = _cider_d(candidates, truths) if has_cider else [0.0] * len(truths)
    rows = [
        [*_bleu_counts(candidate, given), _rouge_l(candidate, given), 1, cider, has_cider]
        for candidate, given, cider in zip(candidates, truths, ciders, strict=True)
    ]
    return np.array(rows, float).reshape(len(rows), 2 * MAX_ORDER + 5)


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
    parsed = list(map(cache(_Text), texts))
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


def _bleu_counts(candidate: _Text, references: list[_Text]) -> list[int]:
    """Each order's clipped matches, each order's n-grams, and the closest reference's length."""
    matches = [
        sum(min(n, max(text.grams[order][gram] for text in references)) for gram, n in own.items())
        for order, own in enumerate(candidate.grams)
    ]
    lengths = sorted(len(text.words) for text in references)
    closest = min(lengths, key=lambda length: abs(length - len(candidate.words)))
    return [*matches, *(grams.total() for grams in candidate.grams), closest]


def _rouge_l(candidate: _Text, references: list[_Text]) -> float:
    """The best precision and the best recall may come from different references."""
    # pycocoevalcap takes an empty text for one empty word, so two empty texts match.
    words = candidate.words or [""]
    precision = recall = 0.0
    for reference in (text.words or [""] for text in references):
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


def _cider_d(candidates: list[_Text], references: list[list[_Text]]) -> list[float]:
    # For the inverse document frequencies, an item's references are one document.
    documents: Counter[Gram] = Counter()
    for texts in references:
        documents.update({gram for text in texts for grams in text.grams for gram in grams})

    @cache
    def tf_idf(text: _Text) -> list[dict[Gram, float]]:
        return [
            {g: n * math.log(len(references) / documents.get(g, 1)) for g, n in grams.items()}
            for grams in text.grams
        ]

    def similarity(candidate: _Text, reference: _Text) -> float:
        cosines = map(_clipped_cosine, tf_idf(candidate), tf_idf(reference))
        gap = len(candidate.words) - len(reference.words)
        return sum(cosines) / MAX_ORDER * math.exp(-(gap**2) / (2 * CIDER_SIGMA**2))

    return [
        10 * fmean(similarity(candidate, text) for text in texts)
        for candidate, texts in zip(candidates, references, strict=True)
    ]


def _clipped_cosine(own: dict[Gram, float], reference: dict[Gram, float]) -> float:
    overlap = sum(min(x, y) * y for gram, x in own.items() if (y := reference.get(gram)))
    if not overlap:
        return 0.0
    return overlap / (math.hypot(*own.values()) * math.hypot(*reference.values()))
