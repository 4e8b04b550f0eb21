"""A shift between the dates is measured by correlating the directions of their edges.

This uses up to nine windows of 256 pixels. A shift counts only if many parts of the windows agree,
so one object that moved is still change. The second date is moved back by whole pixels, and the
strip that it no longer covers is nodata.

Shifts from 3 pixels are removed, or from 6 in plain pictures, up to a quarter of a window. Rotation
and shifts that vary over the scene are not corrected. A shift is often missed where little of the
ground stays the same.

No file says which date a mask was drawn on. So a band along each outline, where the label would
differ between the dates, counts in neither the loss nor the scores. `data.coregister=true` says
that the masks lie on the first date, and uses all of their pixels.
"""

import math
import random
from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np

from changewise.data_modules.sampling.windows import partition
from changewise.records import Window

#: Before and after, each float32 (H, W, C), and NaN in both wherever either has no data.
Dates = tuple[np.ndarray, np.ndarray]

#: A scene of any size is judged by this many windows of this side. A few more may be tried.
_WINDOWS, _SIDE, _TRIES = 9, 256, 64
#: Smaller shifts are left. Plain pictures are mostly of buildings, which lean by a few pixels.
_LEAST_ON_MAP, _LEAST_PLAIN = 3, 6
_MIN_SIDE, _CELLS = 48, 4
#: Standard deviations by which the best match must stand out from all the others.
_SIGNIFICANT = 6.5
#: This share of the cells must match better with a shift, and this many for each that is worse.
_AGREEING, _OUTNUMBERING = 0.3, 4


class Shift(NamedTuple):
    """How far down and to the right the second date shows the first date's ground."""

    rows: int = 0
    columns: int = 0

    def __bool__(self) -> bool:
        return any(self)

    def __str__(self) -> str:
        words = [("up", "down"), ("left", "right")]
        steps = (f"{abs(x)} {ways[x > 0]}" for x, ways in zip(self, words, strict=True) if x)
        return f"{math.hypot(*self):.0f} px ({', '.join(steps)})"


def sample(read: Callable[[Window], Dates], extent: Window, zoom: float = 1) -> dict[Window, Dates]:
    """A few windows that have data, if any has. The corners come first: a margin lies there.

    They are smaller where a `zoom` below 1 puts many of the files' pixels into each one.
    """
    side = max(2 * _MIN_SIDE, round(_SIDE * min(1, zoom)))
    windows, found = partition(extent, side), dict[Window, Dates]()
    across = sum(window.top == extent.top for window in windows)
    corners = [windows[index] for index in (0, across - 1, -across, -1)]
    random.Random(0).shuffle(windows)
    for tried, window in enumerate(dict.fromkeys([*corners, *windows]), start=1):
        if not np.isnan((dates := read(window))[0][..., 0]).all():
            found[window] = dates
        if len(found) == _WINDOWS or (found and tried >= _TRIES):
            break
    return found


def measure_shift(samples: Iterable[Dates], on_map: bool) -> Shift:
    """The whole pixels by which the ground moved, in windows (H, W, C) of both dates.

    The best match of their edges proposes a shift, and the parts of the windows vote on it, since
    one thing that moved is change. Flooded or clouded parts match no way, and abstain.
    """
    edges = [(_edges(a), _edges(b)) for a, b in samples if min(a.shape[:2]) >= _MIN_SIDE]
    if not edges:
        return Shift()
    reach = min(min(before.shape[:2]) for before, _ in edges) // 4
    matches = np.sum([_matches(*dates, reach) for dates in edges], axis=0)
    shift = Shift(*(int(x) - reach for x in np.unravel_index(matches.argmax(), matches.shape)))
    is_large = math.hypot(*shift) >= (_LEAST_ON_MAP if on_map else _LEAST_PLAIN)
    if not (is_large and matches.max() - matches.mean() > _SIGNIFICANT * matches.std()):
        return Shift()
    gains = np.concatenate([_gains(*dates, shift) for dates in edges])
    # Ground that has not moved is far worse, and chance should not veto a match.
    better, worse = (gains > 1).sum(), (gains < -2.5).sum()
    return shift if better > max(_AGREEING * len(gains), _OUTNUMBERING * worse) else Shift()


def _edges(image: np.ndarray) -> np.ndarray:
    """(H, W, 2): each edge's direction at twice its angle, and 0 near ground with no data.

    An edge is then the same whichever side is darker, which a flood or a season reverses.
    """
    values = np.asarray(image[..., :4], np.float32).clip(-1e9, 1e9)  # A fill would overflow.
    right, down = (np.atleast_3d(cv2.Sobel(values, -1, *axis)) for axis in ((1, 0), (0, 1)))
    squares = np.nan_to_num(np.square(right + 1j * down).sum(axis=-1))
    squares /= np.abs(squares) + 0.1 * np.median(np.abs(squares)) + 1e-30
    edges = np.dstack([squares.real, squares.imag]).astype(np.float32)
    return (edges - cv2.blur(edges, (9, 9))) * (squares != 0)[..., None]


def _matches(before: np.ndarray, after: np.ndarray, reach: int) -> np.ndarray:
    """The dates' correlation at each shift of up to `reach`."""
    padded = np.pad(after, ((reach, reach), (reach, reach), (0, 0)))
    return cv2.matchTemplate(padded, before, cv2.TM_CCORR)


def _gains(before: np.ndarray, after: np.ndarray, shift: Shift) -> np.ndarray:
    """The correlation that each cell gains by the shift, in units of what chance gives."""
    top, left = (max(0, -step) for step in shift)
    height, width = np.subtract(before.shape[:2], np.abs(shift)) // _CELLS

    def cells(image: np.ndarray, down: int = 0, right: int = 0) -> np.ndarray:
        part = image[top + down :, left + right :][: _CELLS * height, : _CELLS * width]
        return part.reshape(_CELLS, height, _CELLS, -1).swapaxes(1, 2).reshape(_CELLS**2, -1)

    terms = cells(before) * (cells(after, *shift) - cells(after))
    return terms.sum(axis=1) / (2 * np.linalg.norm(terms, axis=1) + 1e-30)
