"""Stage 1: on which ground a pair lies, and what is to change there, where and by how much."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from changewise.data_modules.sampling.tiles import Tile
from changewise.errors import ChangewiseError
from changewise.tools.synthesis.knowledge import Knowledge, appearance
from changewise.tools.synthesis.material import Material

#: A background is from the scene most like the exemplar's, of this many or an eighth of all.
_CANDIDATES = 12
_MAX_DRAWS = 200
_LOOK_AHEAD = 6


@dataclass(frozen=True)
class Change:
    """These `kinds` of one donor's change, over a `share` of the image.

    A model that plans also names a cell of the 3 x 3 grid, and says what will be seen there.
    """

    donor: int
    kinds: tuple[int, ...]
    share: float
    place: str | None = None
    description: str | None = None


@dataclass(frozen=True)
class Plan:
    """The `exemplar` is the donor whose amount of change, season and weather the pair takes."""

    number: int
    exemplar: int
    changes: tuple[Change, ...]
    planner: str


def plan_by_statistics(knowledge: Knowledge, seed: int, planner: str) -> Iterator[Plan]:
    """Endless plans, each with one real square's transitions and area.

    Every donor has its turn in each round, in an order that keeps the running mean of the areas
    near the real one. So any number of pairs matches it, and more pairs only add to fewer.
    """
    shares = np.array([donor.share for donor in knowledge.donors])
    # Squares overlap at a scene's edge, so their mean is not quite that of its pixels.
    shares = np.minimum(shares * knowledge.share / shares.mean(), 1)
    rng, excess, number = np.random.default_rng(seed), 0.0, 0
    while True:
        waiting = rng.permutation(len(shares)).tolist()
        while waiting:
            gaps = excess + shares[waiting[:_LOOK_AHEAD]] - shares.mean()
            excess, chosen = min(gaps, key=abs), waiting.pop(int(np.abs(gaps).argmin()))
            kinds, number = tuple(knowledge.donors[chosen].shares), number + 1
            changes = (Change(chosen, kinds, float(shares[chosen])),) if kinds else ()
            yield Plan(number, chosen, changes, planner)


class Backgrounds:
    """Draws squares from the first dates. Each scene's appearance is read once, at its centre."""

    def __init__(self, material: Material) -> None:
        self._material = material
        self._appearance = cache(self._read_appearance)

    def draw(self, like: np.ndarray | None, rng: np.random.Generator) -> tuple[Tile, np.ndarray]:
        """Ground with an `appearance` like the given one, or else any."""
        material, count = self._material, len(self._material.scenes)
        for attempt in range(_MAX_DRAWS):
            scenes = rng.integers(count, size=np.clip(count // 8, 2, _CANDIDATES)).tolist()
            if like is not None and attempt < _MAX_DRAWS // 2:
                scenes.sort(key=lambda n: float(np.linalg.norm(self._appearance(n) - like)))
            tile = material.square_of(scenes[0], *rng.random(2))
            if (image := material.read_background(tile)) is not None:
                return tile, image
        raise ChangewiseError(
            f"None of {_MAX_DRAWS} squares of {material.side} px in the first dates was free of "
            "nodata. Lower data.crop, or check data.nodata."
        )

    def _read_appearance(self, scene: int) -> np.ndarray | float:
        image = self._material.read_background(self._material.square_of(scene, 0.5, 0.5))
        return np.inf if image is None else appearance(image)
