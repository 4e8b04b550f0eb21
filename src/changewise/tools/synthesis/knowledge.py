"""What the labelled pairs say about change: what turns into what, how much, and on which ground."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from changewise.console import track
from changewise.data_modules.sampling.tiles import Tile
from changewise.errors import ChangewiseError
from changewise.tools.synthesis.filters import blur, standardised
from changewise.tools.synthesis.material import UNKNOWN, Material

#: A square with less than this share labelled says too little about how much changes.
_MIN_LABELLED = 0.1
_RIDGE = 0.01
#: Placement is fitted on every so many rows and columns.
_STRIDE = 3


@dataclass(frozen=True)
class Donor:
    """A labelled square, the share of it that each kind of change takes, and its first date."""

    tile: Tile
    shares: dict[int, float]
    appearance: np.ndarray

    @property
    def share(self) -> float:
        return sum(self.shares.values())


@dataclass(frozen=True)
class Knowledge:
    """`pixels` counts the real labels by kind. `placement` weighs `ground_features` for each."""

    donors: Sequence[Donor]
    pixels: dict[int, int]
    placement: dict[int, np.ndarray]

    @classmethod
    def learn(cls, material: Material) -> Self:
        donors, pixels, fit = [], Counter[int](), _PlacementFit()
        for tile in track(material.donors, "Learning from the labelled pairs"):
            square = material.read_donor(tile)
            assert tile.window is not None
            rows, columns = tile.overlap
            pixels.update(
                count_kinds(square.kinds[rows : tile.window[2], columns : tile.window[3]])
            )
            counts = count_kinds(square.kinds)
            if (labelled := sum(counts.values())) >= _MIN_LABELLED * square.kinds.size:
                shares = {kind: count / labelled for kind, count in counts.items() if kind}
                donors.append(Donor(tile, shares, appearance(square.before)))
                fit.add(ground_features(square.before), square.kinds)
        if not any(donor.shares for donor in donors):
            raise ChangewiseError(
                f"The {len(material.origin.labels):,} labelled training pairs show no change to "
                "learn from. Raise data.real_fraction, or choose other pairs with data.real_seed."
            )
        return cls(donors, dict(pixels), fit.weights())

    @property
    def share(self) -> float:
        """Changed pixels over labelled pixels."""
        return 1 - self.pixels.get(0, 0) / sum(self.pixels.values())

    def suitability(self, features: np.ndarray, kind: int) -> np.ndarray:
        """(S, S), in standard deviations: how much the ground is like that which changed so."""
        return standardised(features @ self.placement[kind]).clip(-3, 3)


def count_kinds(kinds: np.ndarray) -> dict[int, int]:
    counts = np.bincount(kinds[kinds != UNKNOWN])
    return {kind: int(counts[kind]) for kind in np.flatnonzero(counts).tolist()}


def appearance(image: np.ndarray) -> np.ndarray:
    """Colour and contrast, by which two landscapes are alike."""
    values = image[::4, ::4].reshape(-1, image.shape[-1])
    return np.concatenate([np.median(values, axis=0), values.std(axis=0)])


def ground_features(image: np.ndarray) -> np.ndarray:
    """(S, S, F): colour here and nearby, how unusual it is, and roughness, each within its image.

    The wide blur is what lets a flood prefer the side of a river.
    """
    few = image[::4, ::4]
    colour = blur((image - few.mean(axis=(0, 1))) / (few.std() + 1e-6), 1)
    grey = colour.mean(axis=-1)
    roughness = blur(np.abs(grey - blur(grey, 2)), 3)
    features = np.dstack([colour, blur(colour, 12), np.abs(grey), standardised(roughness)])
    return features - features[::4, ::4].mean(axis=(0, 1))


class _PlacementFit:
    """Ridge regression from the ground to each kind, within squares: where, and not whether."""

    def __init__(self) -> None:
        self.gram: np.ndarray | float = 0.0
        self.moments: dict[int, np.ndarray | float] = defaultdict(float)

    def add(self, features: np.ndarray, kinds: np.ndarray) -> None:
        for kind in count_kinds(kinds).keys() - {0}:
            self.moments[kind] += features[kinds == kind].sum(axis=0, dtype=float) / _STRIDE**2
        rows = features[::_STRIDE, ::_STRIDE].reshape(-1, features.shape[-1]).astype(float)
        self.gram += np.einsum("nf,ng->fg", rows, rows)

    def weights(self) -> dict[int, np.ndarray]:
        gram = np.asarray(self.gram)
        gram = gram + (_RIDGE * gram.diagonal().mean() + 1e-9) * np.eye(len(gram))
        found = {kind: np.linalg.solve(gram, moment) for kind, moment in self.moments.items()}
        return {k: (w / (np.abs(w).max() or 1)).astype(np.float32) for k, w in found.items()}
