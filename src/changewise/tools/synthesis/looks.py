"""How one real pair's dates differ, measured so that it can be carried to other ground."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from changewise.tools.synthesis.filters import blur, detail, fill_in, interior
from changewise.tools.synthesis.material import Square

#: Fewer pixels than this are too few to fit anything on.
_ENOUGH = 50
_RIDGE = 0.1
#: Change has a colour of its own if it moves by so many deviations of the ground that it covers.
_DISTINCT = 2
#: Ground that is this share of the way to that colour has nothing left to change.
_NEARLY = 0.6
#: Change over more than this share is ground that was covered, and no thing that was removed.
_MAX_REMOVED = 0.2
#: Weather is what a colour map leaves unexplained at more than this many pixels.
_CLOUD_SIGMA, _HAZE_SIGMA = 2.5, 16
#: Between these ratios of fine to broad differences, `grain` goes from 0 to 1.
_GRAINY = 0.45, 0.8


@dataclass(frozen=True)
class Look:
    """On unchanged ground, after is about `later + (before - earlier) @ mixing + weather`.

    `contrast` is the later date's over the earlier's, and `scatter` the (C,) deviation of what
    is still unexplained. `grain` is 0 where the dates differ broadly, as by clouds, and 1 where
    they differ in the ground's own detail, which would be a ghost anywhere else.

    Within the change, `through` is how much of the earlier structure shows in each band: much
    under shallow water, none under a roof. `is_removal` says that the change stands out more on
    the first date than on the second.
    """

    square: Square
    earlier: np.ndarray
    later: np.ndarray
    mixing: np.ndarray
    weather: np.ndarray
    contrast: float
    scatter: np.ndarray
    grain: float
    structure: np.ndarray
    through: np.ndarray
    is_removal: bool

    @classmethod
    def of(cls, square: Square) -> Self:
        same, changed = interior(square.kinds == 0), interior(square.kinds > 0)
        before, after = square.before, square.after
        if same.sum() < _ENOUGH:  # Then nothing is known, and unchanged ground stays as it is.
            same, after = np.ones_like(same), before
        earlier, later = before[same].mean(axis=0), after[same].mean(axis=0)
        structure = detail(before)
        contrast = float(np.clip(_ratio(detail(after)[same], structure[same]), 0.3, 1.5))
        mixing = _regression(before[same] - earlier, after[same] - later, contrast)
        rest = after - later - (before - earlier) @ mixing
        weather = fill_in(rest, same, _CLOUD_SIGMA)
        scatter = (rest - weather)[same].std(axis=0)
        grain = float(np.interp(scatter.mean() / (weather[same].std() + 1e-6), _GRAINY, (0, 1)))
        first, second = (_standing_out(date, changed, same) for date in (before, square.after))
        return cls(
            square,
            earlier,
            later,
            mixing,
            blur(weather, 0.1 + grain * _HAZE_SIGMA),
            contrast,
            scatter,
            grain,
            structure,
            _through(square, structure, changed),
            changed.mean() < _MAX_REMOVED and first > 1.5 * second,
        )

    def is_there_already(self, background: np.ndarray) -> np.ndarray:
        """(S, S): ground that looks like the change's result, as a river looks like a flood."""
        changed = self.square.kinds > 0
        was, now = (date[changed][::5] for date in (self.square.before, self.square.after))
        step = np.median(now, axis=0) - np.median(was, axis=0)
        if np.linalg.norm(step) <= _DISTINCT * np.linalg.norm(was.std(axis=0)):
            return np.zeros_like(changed)
        # Measured from this background's usual ground, whose colour may not be the donor's.
        progress = (background - np.median(background[::4, ::4], axis=(0, 1))) @ step
        return blur(progress, 1.5) > _NEARLY * (step @ step)


def _ratio(one: np.ndarray, other: np.ndarray) -> float:
    """Of typical sizes, which a cloud's edge does not sway."""
    return float((np.median(np.abs(one)) + 1e-4) / (np.median(np.abs(other)) + 1e-4))


def _regression(x: np.ndarray, y: np.ndarray, gain: float) -> np.ndarray:
    """(C, C), drawn towards a plain `gain` for the colours that this ground does not have."""
    gram, moments = (np.einsum("nc,nd->cd", x[::3], v[::3], dtype=float) for v in (x, y))
    ridge = (_RIDGE * gram.diagonal().mean() + 1e-6) * np.eye(len(gram))
    return np.linalg.solve(gram + ridge, moments + gain * ridge).astype(np.float32)


def _through(square: Square, structure: np.ndarray, changed: np.ndarray) -> np.ndarray:
    if changed.sum() < _ENOUGH:
        return np.zeros(square.after.shape[-1], np.float32)
    own = (square.after - fill_in(square.after, changed, 6))[changed]
    seen = structure[changed, None] - structure[changed].mean()
    return ((own * seen).mean(axis=0) / (seen.var() + 1e-6)).clip(0, 1)


def _standing_out(image: np.ndarray, changed: np.ndarray, same: np.ndarray) -> float:
    if not changed.any():
        return 0
    gap = image[changed].mean(axis=0) - image[same].mean(axis=0)
    return float(np.linalg.norm(gap) / (np.linalg.norm(image[same].std(axis=0)) + 1e-6))
