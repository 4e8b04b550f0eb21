"""Which tile comes at each position of an endless training stream."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from changewise.data_modules.mixture import Source
from changewise.data_modules.tiles import Tile

#: Sources take turns in a fixed pattern of this length, so their shares are exact, not drawn.
_PATTERN = 1000


class Stream:
    """Each source runs through shuffled epochs of its own."""

    def __init__(self, sources: Sequence[Source], seed: int) -> None:
        self.sources, self.seed = sources, seed
        total = sum(source.weight for source in sources)
        self.turns = [max(1, round(_PATTERN * source.weight / total)) for source in sources]
        self.pattern = sorted(
            ((turn + 0.5) / turns, number, turn)
            for number, turns in enumerate(self.turns)
            for turn in range(turns)
        )

    def __getitem__(self, position: int) -> Tile:
        repeat, place = divmod(position, len(self.pattern))
        _, number, turn = self.pattern[place]
        tiles = self.sources[number].tiles
        epoch, index = divmod(repeat * self.turns[number] + turn, len(tiles))
        return tiles[_shuffled(len(tiles), self.seed, epoch, number)[index]]


@lru_cache(maxsize=32)
def _shuffled(count: int, *seeds: int) -> np.ndarray:
    return np.random.default_rng(seeds).permutation(count)
