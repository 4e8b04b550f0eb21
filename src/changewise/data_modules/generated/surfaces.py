"""The colour and height of each land cover, laid over the whole scene and shared by both dates."""

from dataclasses import dataclass

import cv2
import numpy as np

from changewise.data_modules.generated.plan import Cover, Plan

_ROOFS = {"red": (0.68, 0.31, 0.24), "blue": (0.25, 0.45, 0.76), "white": (0.86, 0.86, 0.84)}
_DRY_CROPS = np.array([(0.50, 0.46, 0.32), (0.44, 0.42, 0.29), (0.42, 0.37, 0.28)], np.float32)
_GREEN_CROPS = np.array([(0.32, 0.45, 0.24), (0.39, 0.49, 0.27), (0.30, 0.41, 0.26)], np.float32)
_YARD = np.array((0.44, 0.43, 0.40), np.float32)
# The spacing of houses and of tree crowns, in scene units.
_LOT = 0.052
_CROWN = 0.02


@dataclass(frozen=True, slots=True)
class Surface:
    """(H, W, 3) colour from 0 to 1 and (H, W) height, where a house is about 1."""

    colour: np.ndarray
    height: np.ndarray | None = None


class Terrain:
    """The surfaces of one scene. Only fields and trees depend on the season."""

    def __init__(self, plan: Plan, size: int, rng: np.random.Generator) -> None:
        self.size, self.rng = size, rng
        self.along, self.across = _axes(plan, size)
        self.mottle = self.noise(5) + 0.7 * self.noise(14) + 0.5 * self.noise(40)
        self.grain = self.noise(size // 2)
        self.parcels, self.crop_shade = self._parcels()
        self.crops = rng.integers(len(_DRY_CROPS), size=self.parcels.max() + 1)
        self.canopy, self.tree_shade = self._crowns()
        self.lasting = {
            Cover.BARE: self._bare(),
            Cover.WATER: self._water(),
            Cover.BUILDINGS: self._buildings(plan.roof),
            Cover.PAVING: self._paving(),
        }

    def surfaces(self, greenness: float) -> dict[Cover, Surface]:
        """Every cover in one season. Each parcel is at its own stage of growth."""
        growth = np.clip(greenness + self.rng.normal(0, 0.12, (len(self.crops), 1)), 0, 1)
        crops = _DRY_CROPS[self.crops] * (1 - growth) + _GREEN_CROPS[self.crops] * growth
        fields = crops.astype(np.float32).take(self.parcels, axis=0) * self.crop_shade[..., None]
        leaves = _mix((0.21, 0.25, 0.14), (0.13, 0.29, 0.14), greenness)
        return self.lasting | {
            Cover.FIELDS: Surface(fields),
            Cover.TREES: Surface(_tint(self.tree_shade, leaves), self.canopy),
        }

    def noise(self, cells: int) -> np.ndarray:
        """Smooth noise of about unit spread, with `cells` bumps across the scene."""
        coarse = self.rng.standard_normal((cells, cells), np.float32)
        return cv2.resize(coarse, (self.size, self.size), interpolation=cv2.INTER_CUBIC)

    def _parcels(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's parcel, and its shade from furrows, soil and field margins."""
        rng = self.rng
        width, length = rng.uniform(0.09, 0.2), rng.uniform(0.18, 0.35)
        row, inside_row = _cells(self.across + 0.03 * np.sin(9 * self.across), width)
        stagger = rng.uniform(0, length, row.max() + 1).astype(np.float32)
        column, inside_column = _cells(self.along + stagger[row], length)
        parcels = row * (column.max() + 1) + column
        tone, furrows = rng.random((2, parcels.max() + 1), np.float32).take(parcels, axis=1)
        stripes = np.sin(np.where(furrows > 0.6, self.along, self.across) * 300) * furrows
        edge = np.minimum((0.5 - abs(inside_row)) * width, (0.5 - abs(inside_column)) * length)
        margin = np.clip(1 - edge / 0.006, 0, 1)
        shade = 0.88 + 0.24 * tone + 0.045 * stripes + 0.035 * self.mottle + 0.025 * self.grain
        return parcels, shade - 0.16 * margin

    def _crowns(self) -> tuple[np.ndarray, np.ndarray]:
        """The height and shade of a canopy: a dome around each of many scattered trunks."""
        open_ground = np.ones((self.size, self.size), np.uint8)
        rows, columns = self.rng.integers(self.size, size=(2, int(_CROWN**-2)))
        open_ground[rows, columns] = 0
        distance = cv2.distanceTransform(open_ground, cv2.DIST_L2, 5) / (_CROWN * self.size)
        dome = np.clip(1 - distance**2, 0, 1)
        return 0.35 + 0.6 * dome, 0.7 + 0.4 * dome + 0.07 * self.mottle + 0.08 * self.grain

    def _bare(self) -> Surface:
        soil = _mix((0.70, 0.57, 0.43), (0.68, 0.61, 0.51), self.rng.random())
        return Surface(_tint(1 + 0.055 * self.mottle + 0.035 * self.grain, soil))

    def _water(self) -> Surface:
        water = _mix((0.12, 0.23, 0.36), (0.19, 0.34, 0.40), self.rng.random())
        return Surface(_tint(1 + 0.05 * self.noise(4) + 0.012 * self.grain, water))

    def _paving(self) -> Surface:
        concrete = _mix((0.55, 0.56, 0.58), (0.68, 0.68, 0.69), self.rng.random())
        return Surface(_tint(1 + 0.02 * self.mottle + 0.02 * self.grain, concrete))

    def _buildings(self, roof: str) -> Surface:
        """Rows of gabled houses in yards, four in five of them with the scene's roof colour."""
        rng = self.rng
        row, y = _cells(self.across + _LOT / 2, _LOT)
        column, x = _cells(self.along + _LOT * 0.6, _LOT * 1.2)
        lots = row * (column.max() + 1) + column
        count = lots.max() + 1
        length, width, storeys = rng.random((3, count), np.float32).take(lots, axis=1)
        inset = np.minimum(0.27 + 0.16 * length - abs(x), 0.24 + 0.12 * width - abs(y))
        house = np.clip(inset * _LOT * self.size + 0.5, 0, 1)
        coloured = rng.random((count, 1)) < 0.8
        # The text names this colour, and the house at the origin may be the only new one.
        coloured[lots.flat[np.argmin(abs(self.along) + abs(self.across))]] = True
        tiles = np.where(coloured, _ROOFS[roof], (0.58, 0.56, 0.55))
        tiles = (tiles * rng.uniform(0.82, 1.1, (count, 1))).astype(np.float32)
        yards = _tint(1 + 0.06 * self.mottle + 0.07 * self.grain, _YARD)
        colour = yards + (tiles.take(lots, axis=0) - yards) * house[..., None]
        return Surface(colour, house * (1 + 0.4 * storeys - 1.2 * abs(y)))


def _axes(plan: Plan, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates along and across the scene's grain.

    They start in the largest changed region, so that even the smallest plot holds a whole house.
    """
    centre = plan.regions[0].mean(axis=0) if plan.regions else (0.5, 0.5)
    steps = (np.arange(size, dtype=np.float32) + 0.5) / size
    x, y = steps[None, :] - float(centre[0]), steps[:, None] - float(centre[1])
    cos, sin = float(np.cos(plan.angle)), float(np.sin(plan.angle))
    return x * cos + y * sin, y * cos - x * sin


def _cells(position: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Each position's cell, counted from 0, and its offset in that cell from -0.5 to 0.5."""
    scaled = position / spacing
    whole = np.floor(scaled)
    return (whole - whole.min()).astype(np.intp), scaled - whole - 0.5


def _mix(one: tuple[float, ...], other: tuple[float, ...], share: float) -> np.ndarray:
    return (np.array(one) * (1 - share) + np.array(other) * share).astype(np.float32)


def _tint(shade: np.ndarray, colour: np.ndarray) -> np.ndarray:
    return cv2.merge([shade * channel for channel in colour])
