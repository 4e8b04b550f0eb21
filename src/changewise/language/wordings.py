"""How alike two texts are by their words: TF-IDF cosine over words and word pairs."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

import numpy as np


class Wordings:
    """The distinct `texts`, sorted, with an index from each term to the rows that hold it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = sorted(set(texts))
        self.row = {text: row for row, text in enumerate(self.texts)}
        holders: dict[str, list[int]] = defaultdict(list)
        for row, text in enumerate(self.texts):
            for term in _terms(text):
                holders[term].append(row)
        self._holders = {term: np.array(rows) for term, rows in holders.items()}
        squares = np.zeros(len(self.texts))
        for term, rows in self._holders.items():
            squares[rows] += self._weight(term) ** 2
        self._norms = np.sqrt(squares)

    def similarities(self, text: str) -> np.ndarray:
        """From 0 to 1, for each of `texts`. Terms that none of them has are passed over."""
        products, square = np.zeros(len(self.texts)), 0.0
        for term in _terms(text):
            if term in self._holders:
                products[self._holders[term]] += self._weight(term) ** 2
                square += self._weight(term) ** 2
        return products / np.maximum(self._norms * math.sqrt(square), 1e-9)

    def _weight(self, term: str) -> float:
        return 1 + math.log(len(self.texts) / len(self._holders[term]))


def _terms(text: str) -> list[str]:
    """Sorted, so that sums round alike in every process."""
    words = re.findall(r"\w+", text.lower())
    return sorted({*words, *map(" ".join, pairwise(words))})
