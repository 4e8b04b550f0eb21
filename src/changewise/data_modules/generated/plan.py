"""What a scene holds and what changes in it, before any pixel is drawn."""

from dataclasses import dataclass
from enum import Enum, IntEnum

import numpy as np

from changewise.data_modules.generated.shapes import Shape, fill, outline, ribbon, rotation


class Cover(IntEnum):
    FIELDS = 0
    BARE = 1
    TREES = 2
    WATER = 3
    BUILDINGS = 4
    PAVING = 5


class Kind(Enum):
    """A kind of change, as the land cover before and after it."""

    BUILT = (Cover.FIELDS, Cover.BUILDINGS)
    DEMOLISHED = (Cover.BUILDINGS, Cover.BARE)
    PAVED = (Cover.FIELDS, Cover.PAVING)
    CLEARED = (Cover.TREES, Cover.BARE)
    PLANTED = (Cover.FIELDS, Cover.TREES)
    FLOODED = (Cover.FIELDS, Cover.WATER)
    DRAINED = (Cover.WATER, Cover.BARE)

    @property
    def grows(self) -> bool:
        return self.value[0] is Cover.FIELDS

    @property
    def subject(self) -> Cover:
        """The cover that appears or disappears."""
        return self.value[1] if self.grows else self.value[0]


UNCHANGED_SHARE = 0.13
#: The smallest change, as a share of the scene: 8 x 8 pixels at 128.
SMALLEST = 0.004
ROOFS = ("red", "blue", "white")

# Quantiles of the changed share. With the unchanged pairs they give JL1's mean and median.
_QUANTILES = (0.0, 0.425, 0.68, 0.9, 0.975, 1.0)
_SHARES = (0.0047, 0.029, 0.095, 0.31, 0.61, 0.8)
# Areas are measured at one size, so that every image size gets the same plan.
_MEASURING_SIZE = 128
# The most patches of each cover that a scene has on both dates.
_PATCHES = {Cover.BARE: 2, Cover.PAVING: 1, Cover.TREES: 4, Cover.WATER: 2, Cover.BUILDINGS: 3}

Patch = tuple[Cover, np.ndarray]


@dataclass(frozen=True, slots=True)
class Plan:
    """`patches` lie under the changed `regions` and `roads` run over them, on both dates.

    `angle` aligns fields, streets and plots. `greenness` is each date's season, from 0 to 1.
    """

    kind: Kind | None
    shape: Shape
    regions: list[np.ndarray]
    patches: list[Patch]
    roads: list[np.ndarray]
    angle: float
    roof: str
    greenness: tuple[float, float]

    def mask(self, size: int) -> np.ndarray:
        return fill(self.regions, size) & ~fill(self.roads, size)

    def covers(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The (size, size) maps of `Cover` before and after."""
        before = np.full((size, size), Cover.FIELDS, np.uint8)
        for cover, polygon in self.patches:
            before[fill([polygon], size)] = cover
        before[fill(self.roads, size)] = Cover.PAVING
        after = before.copy()
        if self.kind:
            mask = self.mask(size)
            before[mask], after[mask] = self.kind.value
        return before, after


def draw_plan(rng: np.random.Generator) -> Plan:
    """The kind is drawn apart from the regions, so a mask says nothing about what changed."""
    angle = rng.uniform(0, np.pi)
    kind = None if rng.random() < UNCHANGED_SHARE else list(Kind)[rng.integers(len(Kind))]
    share = float(np.exp(np.interp(rng.random(), _QUANTILES, np.log(_SHARES))))
    shape = _draw_shape(share, rng)
    regions = _draw_regions(shape, share, angle, rng) if kind else []
    patches = _draw_patches(angle, rng)
    if kind and rng.random() < 0.5:
        patches.append((kind.subject, _adjoining(regions[0], angle, rng)))
    roads = _draw_roads(regions, angle, rng)
    roof = ROOFS[rng.integers(len(ROOFS))]
    return Plan(kind, shape, regions, patches, roads, angle, roof, (rng.random(), rng.random()))


def _draw_shape(share: float, rng: np.random.Generator) -> Shape:
    if 0.008 < share < 0.08 and rng.random() < 0.35:
        return "strip"
    return "blob" if rng.random() < 0.55 else "block"


def _draw_regions(
    shape: Shape, share: float, angle: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """One to three outlines that together cover `share` of the scene, the largest first."""
    least = SMALLEST * (2.5 if shape == "strip" else 1.5)
    count = int(np.clip(share / least // 2 + 1, 1, rng.choice((1, 2, 3), p=(0.55, 0.3, 0.15))))
    weights = np.array([1.0, *rng.uniform(0.35, 0.55, count - 1)])
    cells = np.stack(np.divmod(rng.permutation(9)[:count], 3), axis=1)
    centres = (cells + rng.uniform(0.3, 0.7, (count, 2))) / 3
    outlines = [
        outline(shape, area, angle + rng.integers(2) * np.pi / 2, rng)
        for area in share * weights / weights.sum()
    ]
    scale = 1.0
    for _ in range(6):  # Edges and overlaps take some of the area.
        regions = [at + scale * points for at, points in zip(centres, outlines, strict=True)]
        scale *= np.sqrt(share / fill(regions, _MEASURING_SIZE).mean())
    return regions


def _adjoining(region: np.ndarray, angle: float, rng: np.random.Generator) -> np.ndarray:
    """A patch on a region's edge: the lake that spreads, the wood that is cut into."""
    shape: Shape = "blob" if rng.random() < 0.6 else "block"
    return region[rng.integers(len(region))] + outline(shape, rng.uniform(0.02, 0.08), angle, rng)


def _draw_patches(angle: float, rng: np.random.Generator) -> list[Patch]:
    """Lasting patches in the shapes that change takes, so that one date cannot reveal it."""
    patches = []
    for cover, most in _PATCHES.items():
        for _ in range(rng.integers(most >= 3, most + 1)):
            area = np.exp(rng.uniform(np.log(0.006), np.log(0.045 * most)))
            natural = cover in (Cover.TREES, Cover.WATER, Cover.BARE)
            shape = _draw_shape(area, rng) if natural or rng.random() < 0.3 else "block"
            patches.append((cover, rng.random(2) + outline(shape, area, angle, rng)))
    if rng.random() < 0.2:
        river = ribbon(2.4, rng.uniform(0.03, 0.08), rng, bend=0.1)
        patches.append((Cover.WATER, rng.random(2) + river @ rotation(rng.uniform(0, np.pi))))
    copse = outline("blob", 1.0, angle, rng)[::4]
    for x, y, width in rng.random((rng.integers(4, 16), 3)):
        patches.insert(0, (Cover.TREES, copse * (0.014 + 0.02 * width) + (x, y)))
    return patches


def _draw_roads(
    regions: list[np.ndarray], angle: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Roads right across the scene, less any that would hide much of a changed region."""
    areas = [fill([region], _MEASURING_SIZE) for region in regions]
    roads: list[np.ndarray] = []
    for turn in range(rng.integers(1, 4)):
        road = ribbon(2.6, rng.uniform(0.008, 0.03), rng) @ rotation(angle + turn * np.pi / 2)
        road += rng.uniform(0.1, 0.9, 2)
        paved = fill([*roads, road], _MEASURING_SIZE)
        if all(paved[area].mean() < 0.08 for area in areas):
            roads.append(road)
    return roads
