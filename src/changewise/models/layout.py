"""Layout tokens: a mask's extent, place and shape, as weights over plain words.

A token is a weighted sum of word embeddings, so a pretrained language model can read it from
the first step. The embeddings then train, and the words only say where they start.
"""

from itertools import pairwise

import cv2
import numpy as np
import torch
from torch import Tensor

from changewise.language.facts import (
    AMOUNT_EDGES,
    AMOUNTS,
    COUNTS,
    PLACES,
    MaskFacts,
    mask_facts,
)

_ROWS, _COLUMNS = ("top", "middle", "bottom"), ("left", "centre", "right")
#: A cell is half way to "changed" at this share, or at a third of the busiest cell's if less.
_PRESENT = 0.01
_BANDS = dict(zip(AMOUNTS, pairwise((0, *AMOUNT_EDGES, 1)), strict=True))
#: The word for each number of regions, by the most that it stands for.
_NUMBERS = {
    "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7, "eight": 8,
    "ten": 10, "dozen": 13, "fifteen": 17, "twenty": 24, "thirty": 35, "dozens": np.inf,
}  # fmt: skip
#: A region of fewer pixels is a speck, and is not counted.
_COUNTED_PIXELS = 32

#: Each token's words, in the order of the weights that `layout_weights` gives.
TOKEN_WORDS: tuple[tuple[str, ...], ...] = (
    *((f"{row} {column}", "no") for row in _ROWS for column in _COLUMNS),
    (*COUNTS, "no"),
    ("left", "right", "no"),
    ("top", "bottom", "no"),
    (*(amount for amount in AMOUNTS for _end in ("low", "high")), "no"),
    (*_ROWS, "no"),
    (*_COLUMNS, "no"),
    ("no", *_NUMBERS),
)


def layout_weights(masks: Tensor) -> Tensor:
    """Map boolean masks (B, H, W) to (B, words). Each token's weights sum to 1."""
    rows = [np.concatenate([*_tokens(mask_facts(x)), _number(x)]) for x in masks.cpu().numpy()]
    return torch.tensor(np.stack(rows), dtype=torch.float32, device=masks.device)


def changed_places(layout: Tensor) -> Tensor:
    """Map layout weights (B, words) to (B, places), from -1 for unchanged to 1 for changed."""
    return 2 * layout[:, : 2 * len(PLACES) : 2] - 1


def _tokens(facts: MaskFacts) -> list[np.ndarray]:
    if not facts.changed:
        return [np.eye(len(words))[-1] for words in TOKEN_WORDS[:-1]]
    middle = min(_PRESENT, facts.cells[facts.place] / 3)
    row, column = divmod(PLACES.index(facts.place), 3)
    return [
        *(_contest(share, middle, 2) for share in facts.cells.values()),
        np.eye(len(COUNTS) + 1)[COUNTS.index(facts.count)],
        np.append(_contest(facts.halves["left"], facts.halves["right"], 8), 0),
        np.append(_contest(facts.halves["top"], facts.halves["bottom"], 8), 0),
        _extent(facts),
        np.eye(4)[row],
        np.eye(4)[column],
    ]


def _number(mask: np.ndarray) -> np.ndarray:
    """How many regions there are, such as houses."""
    areas = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    count = max((areas >= _COUNTED_PIXELS).sum(), mask.any())
    return np.eye(len(_NUMBERS) + 1)[np.searchsorted([0, *_NUMBERS.values()], count)]


def _contest(one: float, other: float, power: int) -> np.ndarray:
    strengths = np.array([one, other]) ** power
    return strengths / strengths.sum()


def _extent(facts: MaskFacts) -> np.ndarray:
    """Each band has a word at either end, so the token also says where in its band a share is."""
    (low, high), at = _BANDS[facts.amount], 2 * AMOUNTS.index(facts.amount)
    weights = np.zeros(2 * len(AMOUNTS) + 1)
    weights[at : at + 2] = np.array([high - facts.share, facts.share - low]) / (high - low)
    return weights
