"""Which tile comes at each position of an endless training stream."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate

import numpy as np

from changewise.data_modules.sampling.sources import WeightedTiles
from changewise.data_modules.sampling.tiles import Tile


class Stream:
    """Each source runs through shuffled epochs of its own.

    Sources take turns, so their shares are exact and not drawn: up to any position, the last one
    has its share to the nearest sample, and the others divide the rest in the same way.
    """

    def __init__(self, sources: Sequence[WeightedTiles], seed: int) -> None:
        self.sources, self.seed = sources, seed
        weights = [Fraction(source.weight) for source in sources]
        self.shares = [own / total for own, total in zip(weights, accumulate(weights), strict=True)]

    def __getitem__(self, position: int) -> tuple[WeightedTiles, Tile]:
        for number in reversed(range(len(self.sources))):
            turn = round(position * self.shares[number])
            if round((position + 1) * self.shares[number]) > turn:
                break
            position -= turn
        tiles = self.sources[number].tiles
        epoch, index = divmod(turn, len(tiles))
        return self.sources[number], tiles[_shuffled(len(tiles), self.seed, epoch, number)[index]]


@lru_cache(maxsize=32)
def _shuffled(count: int, *seeds: int) -> np.ndarray:
    return np.random.default_rng(seeds).permutation(count)
