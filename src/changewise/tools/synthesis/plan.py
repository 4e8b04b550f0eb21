"""Stage 1: on which ground a pair lies, and what is pasted there."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

#: A pair gets one object, and this many more on average.
_MORE_OBJECTS = 2
_DECOY_SHARE = 0.3


@dataclass(frozen=True)
class Change:
    """One object to paste. A decoy stands at both dates, and so is no change.

    A model that plans also names its kind and a cell of the 3 x 3 grid, and describes it.
    """

    is_decoy: bool = False
    kind: int | None = None
    place: str | None = None
    description: str | None = None


@dataclass(frozen=True)
class Plan:
    """`background` is a number among the backgrounds."""

    number: int
    background: int
    changes: tuple[Change, ...]
    planner: str


def draw_plans(backgrounds: int, seed: int, planner: str) -> Iterator[Plan]:
    """Endless plans, in which every background has its turn in each round."""
    rng, numbers = np.random.default_rng(seed), count(1)
    while True:
        for background in rng.permutation(backgrounds).tolist():
            decoys = rng.random(1 + rng.poisson(_MORE_OBJECTS)) < _DECOY_SHARE
            yield Plan(next(numbers), background, tuple(map(Change, decoys.tolist())), planner)
