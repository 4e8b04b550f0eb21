"""A probe asks whether seams and texture alone give the change away.

It is a linear model on the fine detail around each pixel: how strong that is at each date, and how
much the dates agree in it. It sees no colour and no shape. It is fitted on every other pair, and
scored on the rest by the area under the ROC curve. `shortcut_auc` is its score on the pasted change
of up to 64 synthetic pairs, and `real_shortcut_auc` on as many real pairs. Guessing gives 0.5. If
the first is far above the second, a model can learn a cue that real pairs do not have.
"""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage, stats

from changewise.tools.synthesis.material import UNKNOWN, Square

MAX_PAIRS = 64
_WINDOW, _STRIDE = 7, 4
#: About the variance of rounding to 8 bits.
_FLOOR = 1e-6


def shortcut_auc(squares: Iterable[Square]) -> float | None:
    """None unless each half of the pairs has both changed and unchanged pixels."""
    samples = [_sample(square) for square in squares]
    if len(samples) < 2:
        return None
    (fit, taught), (held, truth) = (
        map(np.concatenate, zip(*samples[start::2], strict=True)) for start in (0, 1)
    )
    if any(labels.all() or not labels.any() for labels in (taught, truth)):
        return None
    scores = held @ np.linalg.lstsq(fit, taught.astype(float))[0]
    wins = stats.mannwhitneyu(scores[truth], scores[~truth], method="asymptotic").statistic
    return float(wins / truth.sum() / (~truth).sum())


def _sample(square: Square) -> tuple[np.ndarray, np.ndarray]:
    """(N, 6) features of labelled pixels, and whether each has changed."""
    greys = (date.mean(axis=-1, dtype=float) for date in (square.before, square.after))
    first, second = (grey - ndimage.uniform_filter(grey, 3) for grey in greys)
    one, other, gap = (
        ndimage.uniform_filter(detail**2, _WINDOW)[::_STRIDE, ::_STRIDE] + _FLOOR
        for detail in (first, second, first - second)
    )
    logs = np.log([one, other, gap])
    features = np.dstack([*logs, gap / (one + other), abs(logs[0] - logs[1]), np.ones_like(gap)])
    kinds = square.kinds[::_STRIDE, ::_STRIDE]
    return features[kinds != UNKNOWN], kinds[kinds != UNKNOWN] > 0
