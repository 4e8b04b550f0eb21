"""What the labelled pairs say about change: which kinds there are, where, and how much of each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from changewise.console import track
from changewise.data_modules.sampling.tiles import Tile
from changewise.errors import ChangewiseError
from changewise.tools.synthesis.material import UNKNOWN, Material

#: A square with less than this share labelled has too little to give.
_MIN_LABELLED = 0.1
#: A background has at least this share of the labelled pixels of the best labelled square.
_MIN_OF_BEST = 0.9


@dataclass(frozen=True)
class Donor:
    """A labelled square, and the share of it that each kind of change takes."""

    tile: Tile
    shares: dict[int, float]

    @property
    def share(self) -> float:
        return sum(self.shares.values())


@dataclass(frozen=True)
class Knowledge:
    """`pixels` counts the real labels by kind. `backgrounds` have few gaps in data and labels."""

    donors: Sequence[Donor]
    backgrounds: Sequence[Tile]
    pixels: dict[int, int]

    @classmethod
    def learn(cls, material: Material) -> Self:
        donors, sizes, pixels = [], [], Counter[int]()
        for tile in track(material.donors, "Learning from the labelled pairs"):
            kinds = material.read_donor(tile).kinds
            assert tile.window is not None
            rows, columns = tile.overlap
            pixels.update(count_kinds(kinds[rows : tile.window[2], columns : tile.window[3]]))
            counts = count_kinds(kinds)
            if (labelled := sum(counts.values())) >= _MIN_LABELLED * kinds.size:
                shares = {kind: count / labelled for kind, count in counts.items() if kind}
                donors.append(Donor(tile, shares))
                sizes.append(labelled)
        if not any(donor.shares for donor in donors):
            raise ChangewiseError(
                f"The {len(material.origin.labels):,} labelled training pairs show no change to "
                "learn from. Raise data.real_fraction, or choose other pairs with data.real_seed."
            )
        enough = _MIN_OF_BEST * max(sizes)
        whole = [donor.tile for donor, size in zip(donors, sizes, strict=True) if size >= enough]
        return cls(donors, whole, dict(pixels))

    def showing(self, kind: int | None) -> list[int]:
        """The numbers of the donors that have this kind of change, or any."""
        shares = enumerate(donor.shares for donor in self.donors)
        return [number for number, own in shares if (own if kind is None else kind in own)]


def count_kinds(kinds: np.ndarray) -> dict[int, int]:
    counts = np.bincount(kinds[kinds != UNKNOWN])
    return {kind: int(counts[kind]) for kind in np.flatnonzero(counts).tolist()}
