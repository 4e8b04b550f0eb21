"""How alike two texts are by their words: TF-IDF cosine over words and word pairs."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

import numpy as np


class TfidfIndex:
    """The distinct `texts`, sorted, with an index from each term to the rows that hold it."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = sorted(set(texts))
        self.row = {text: row for row, text in enumerate(self.texts)}
        postings: dict[str, list[int]] = defaultdict(list)
        for row, text in enumerate(self.texts):
            for term in _terms(text):
                postings[term].append(row)
        self._postings = {term: np.array(rows) for term, rows in postings.items()}
        squares = np.zeros(len(self.texts))
        for term, rows in self._postings.items():
            squares[rows] += self._idf(term) ** 2
        self._norms = np.sqrt(squares)

    def similarities(self, text: str) -> np.ndarray:
        """From 0 to 1, for each of `texts`. Terms that none of them has are passed over."""
        products, square = np.zeros(len(self.texts)), 0.0
        for term in _terms(text):
            if term in self._postings:
                products[self._postings[term]] += self._idf(term) ** 2
                square += self._idf(term) ** 2
        return products / np.maximum(self._norms * math.sqrt(square), 1e-9)

    def _idf(self, term: str) -> float:
        return 1 + math.log(len(self.texts) / len(self._postings[term]))


def _terms(text: str) -> list[str]:
    """Sorted, so that sums round alike in every process."""
    words = re.findall(r"\w+", text.lower())
    return sorted({*words, *map(" ".join, pairwise(words))})
