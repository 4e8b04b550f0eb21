"""On a map, places are compass directions and coordinates. In a picture, they are its sides.

A place is a ninth or a half of the scene, or of the bounding box of `--aoi`. A region is in the
ninth that holds the middle of its bounding box, unless another ninth holds over twice as much of
it. North is rounded to a sixteenth of a turn, so a UTM grid keeps its own.

The text heads see a georeferenced pair with north at the top, to the nearest quarter turn, and
without the excluded ground. Their "upper left" becomes "north-west", unless the question itself
speaks of left, right, top or bottom. In a large scene, their directions are within the window that
they describe.
"""

import numpy as np
import rasterio
from numpy.typing import ArrayLike
from rasterio.warp import transform

from changewise.data_modules.files.ground import AREA_SAMPLES, sampled_areas
from changewise.data_modules.files.rasters import Header
from changewise.language.facts import PLACES
from changewise.records import Window

#: `PLACES` on a map.
COMPASS = (
    "north-west", "north", "north-east",
    "west", "centre", "east",
    "south-west", "south", "south-east",
)  # fmt: skip
#: North is rounded to this, so that a UTM grid's own north stands, and its halves are whole rows.
_STEP = np.pi / 8


class Places:
    """Directions are within `extent`, the part of `grid` that a result is about.

    Rows and columns are counted from the grid's corner, so the first pixel's centre is (0.5, 0.5).
    """

    def __init__(self, grid: Header, extent: Window) -> None:
        self.grid, self.extent, self._samples = grid, extent, sampled_areas(grid)
        self.is_on_earth = self._samples is not None
        self.names = COMPASS if self.is_on_earth else PLACES
        #: Takes (row, column) to (south, east).
        self.turn = self._find_turn() if self.is_on_earth else np.eye(2)
        self.is_upright = bool((self.turn == np.eye(2)).all())

    def areas(self, window: Window) -> np.ndarray:
        """Square metres for each pixel of a window, interpolated between the grid's samples."""

        def weights(start: int, length: int, side: int) -> np.ndarray:
            pixels, knots = np.arange(start, start + length), np.linspace(0, side - 1, AREA_SAMPLES)
            return np.stack([np.interp(pixels, knots, unit) for unit in np.eye(AREA_SAMPLES)])

        (top, left, height, width), grid = window, self.grid
        if self._samples is None:
            return np.zeros((height, width))
        return (
            weights(top, height, grid.height).T @ self._samples @ weights(left, width, grid.width)
        )

    def coordinates(self, points: ArrayLike) -> np.ndarray:
        """The latitude and longitude (N, 2) of rows and columns (N, 2)."""
        rows, columns = np.reshape(points, (-1, 2)).T
        x, y = self.grid.matrix[:2] @ [columns, rows, np.ones(len(rows))]
        with rasterio.Env():
            east, north = np.array(transform(self.grid.crs, "EPSG:4326", x, y))
        return np.column_stack([north, (east + 180) % 360 - 180])

    def cells(
        self, rows: ArrayLike, columns: ArrayLike, count: int, window: Window
    ) -> tuple[np.ndarray, np.ndarray]:
        """How far south and east points lie in `window`, cut `count` times each way."""

        def along(direction: np.ndarray) -> np.ndarray:
            # Without its zero terms, a north-up grid's sum stays one row or one column.
            terms = zip(direction, (rows, columns), window[:2], strict=True)
            offset = sum(step * np.subtract(points, start) for step, points, start in terms if step)
            sides = direction * window[2:]
            cell = count * (offset - sides.clip(max=0).sum()) // np.abs(sides).sum()
            return cell.clip(0, count - 1).astype(int)

        return along(self.turn[0]), along(self.turn[1])

    def ninth(self, rows: ArrayLike, columns: ArrayLike) -> np.ndarray:
        """The index in `names` of each point's place."""
        south, east = self.cells(rows, columns, 3, self.extent)
        return 3 * south + east

    def upright(self, image: np.ndarray) -> np.ndarray:
        """(H, W, ...) mirrored and turned by quarters, so that north is nearest to its top."""
        turn = self.turn
        if abs(turn[0, 1]) > abs(turn[0, 0]):
            image, turn = image.swapaxes(0, 1), turn[:, ::-1]
        return np.flip(image, tuple(np.flatnonzero(turn.diagonal() < 0))).copy()

    def _find_turn(self) -> np.ndarray:
        here, down, right = self.coordinates(middle(self.extent) + np.eye(3, 2, -1) / 2)
        steps = (np.array([down, right]) - here + 180) % 360 - 180
        steps = (steps * (-1, np.cos(np.radians(here[0])))).T
        angle = _STEP * np.round(np.arctan2(*steps[:, 1]) / _STEP)
        sine, cosine = np.round([np.sin(angle), np.cos(angle)], 12)
        mirror = -1 if np.linalg.det(steps) < 0 else 1
        return np.array([[mirror * cosine, sine], [-mirror * sine, cosine]])


def middle(window: Window) -> np.ndarray:
    return np.array([window.top + window.height / 2, window.left + window.width / 2])


def in_degrees(latitude: float, longitude: float) -> str:
    """To about a metre."""
    north, east = "NS"[bool(latitude < 0)], "EW"[bool(longitude < 0)]
    return f"{abs(latitude):.5f}° {north}, {abs(longitude):.5f}° {east}"
