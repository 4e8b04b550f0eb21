"""What a binary change mask says: whether, where, how much, how many regions."""

from bisect import bisect_right
from dataclasses import dataclass

import cv2
import numpy as np

#: The cells of a 3 x 3 grid, row by row.
PLACES = (
    "top left", "top", "top right",
    "left", "centre", "right",
    "bottom left", "bottom", "bottom right",
)  # fmt: skip
SIDES = ("left", "right", "top", "bottom")
AMOUNTS = ("tiny", "small", "moderate", "large", "most")
#: The shares of the scene at which one amount gives way to the next.
AMOUNT_EDGES = (0.02, 0.10, 0.30, 0.60)
COUNTS = ("one", "two", "three", "several")
#: The place, side, amount and count of a pair with no change.
NONE = "none"

#: A connected patch counts as a region from this share of all the changed area.
REGION_SHARE = 0.1


def amount_of(share: float) -> str:
    return AMOUNTS[bisect_right(AMOUNT_EDGES, share)] if share > 0 else NONE


@dataclass(frozen=True, slots=True)
class MaskFacts:
    """`share`, `cells` and `halves` hold the changed share of the scene, a place and a side."""

    share: float
    cells: dict[str, float]
    halves: dict[str, float]
    regions: int

    @property
    def changed(self) -> bool:
        return self.share > 0

    @property
    def amount(self) -> str:
        return amount_of(self.share)

    @property
    def place(self) -> str:
        """The cell with the most change."""
        return max(self.cells, key=self.cells.__getitem__) if self.changed else NONE

    @property
    def count(self) -> str:
        if not self.regions:  # Change in many specks has no main region, and is still not "none".
            return COUNTS[-1] if self.changed else NONE
        return COUNTS[min(self.regions, len(COUNTS)) - 1]

    def main_places(self) -> list[str]:
        """The cells that hold at least four fifths as much change as the busiest."""
        if not self.changed:
            return [NONE]
        most = max(self.cells.values())
        return [place for place, share in self.cells.items() if share >= 0.8 * most]

    def heavier(self, one: str, other: str) -> str | None:
        """The side that has clearly more change, if either has."""
        light, heavy = sorted((one, other), key=self.halves.__getitem__)
        return heavy if self.halves[heavy] > 1.25 * self.halves[light] else None


def mask_facts(mask: np.ndarray) -> MaskFacts:
    """Read the facts off a boolean (H, W) mask."""
    pixels = np.ascontiguousarray(mask, dtype=np.uint8)
    quarters = _grid_shares(pixels, 2)
    halves = (*quarters.mean(axis=0), *quarters.mean(axis=1))
    areas = cv2.connectedComponentsWithStats(pixels, connectivity=8)[2][1:, cv2.CC_STAT_AREA]
    return MaskFacts(
        share=float(pixels.mean()),
        cells=dict(zip(PLACES, _grid_shares(pixels, 3).ravel().tolist(), strict=True)),
        halves=dict(zip(SIDES, map(float, halves), strict=True)),
        regions=int((areas >= REGION_SHARE * areas.sum()).sum()),
    )


def _grid_shares(pixels: np.ndarray, cells: int) -> np.ndarray:
    # Area weighting splits a pixel that straddles two cells, so flips mirror the facts exactly.
    return cv2.resize(pixels.astype(np.float32), (cells, cells), interpolation=cv2.INTER_AREA)
