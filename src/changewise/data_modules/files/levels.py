"""What the numbers show that no tag declares: a fill, or dates that are on different scales."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

#: A blank margin covers at least a square of this side.
_SOLID = 9
#: And in 8 bits this share of a window, since shadows and roofs are black and white too.
_BYTE_SHARES = {0: 0.03, 255: 0.12}
#: Light and haze do not change both the level and the contrast of one ground this many times.
_FAR_GAIN = 5
#: With fewer distinct values an image is a drawing, of which levels say nothing.
_TEXTURE = 32


def find_fill(values: np.ndarray) -> float | None:
    """A large value with none near it. A saturated 65535 lies too near its data to count."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if low <= -999 and values.min(where=values > low, initial=0) > low / 2:
        return low
    if high >= 9999 and 0 < values.max(where=values < high, initial=0) < high / 1000:
        return high
    return None


def find_margin(
    values: np.ndarray, dates: Sequence[np.ndarray], shared: bool = False
) -> float | None:
    """The value of a blank margin, such as the ground outside a swath, in (H, W, C) as stored.

    It is one end of the scale in every band, and stops abruptly. Dark water fades in. Unless
    `shared`, it counts only where the decoded `dates` differ, and so would show change.
    """
    missing = np.isnan(dates[0][..., 0])
    rim = np.concatenate([values[i][~missing[i]] for i in (0, -1, np.s_[:, 0], np.s_[:, -1])])
    ends, is_bytes = rim[(rim == rim[:, :1]).all(axis=1), 0], values.dtype == np.uint8
    ends = ends[(ends <= 0) | np.isin(ends, [255] if is_bytes else [9999, 32767, 65535])]
    for fill in np.unique(ends)[:3]:
        blank = (values == fill).all(axis=-1)
        counts = ~missing if shared else (np.abs(dates[0] - dates[1]) > 0.01).any(axis=-1)
        square, rest = np.ones((_SOLID, _SOLID), np.uint8), ~(blank | missing)
        solid = cv2.morphologyEx(np.uint8(blank & counts), cv2.MORPH_OPEN, square)
        edge = rest & (cv2.dilate(solid, square[:5, :5]) > 0)
        is_large = solid.mean() > (_BYTE_SHARES[fill] if is_bytes else 0)
        if is_large and edge.any() and _has_texture(values[rest]):
            apart = np.abs(values.astype(np.float64) - fill).mean(axis=-1)
            if np.median(apart[edge]) > np.median(apart[rest]) / 3:
                return float(fill)
    return None


def pooled(
    samples: Iterable[Sequence[np.ndarray]], ranges: Sequence[Sequence[float]]
) -> list[np.ndarray]:
    """Each date's decoded pixels that have data, (N, C), in the numbers of its value range."""
    dates = zip(*samples, strict=True)
    pixels = (np.concatenate([x[~np.isnan(x[..., 0])] for x in date]) for date in dates)
    return [dark + x * (bright - dark) for x, (dark, bright) in zip(pixels, ranges, strict=True)]


def dark_level(pixels: np.ndarray) -> float | None:
    """Nearly the darkest of (N, C) pixels, in the darkest band. Shadow and water set it."""
    pixels = pixels[pixels.any(axis=1)]
    return float(np.percentile(pixels, 0.5, axis=0).min()) if _has_texture(pixels) else None


def find_step(first: float | None, second: float | None, bright: float) -> float:
    """The offset that the `second` dark level seems to have over the `first`, or 0.

    Since January 2022, Sentinel-2 adds 1000 to reflectance times 10,000. `bright` tells whether
    the numbers are those, or plain reflectance.
    """
    step = 1000 if 1500 <= bright <= 20_000 else 0.1 if 0.15 <= bright <= 0.8 else 0
    if first is None or second is None or not step:
        return 0
    low, high = sorted((first / step, second / step))
    # Water lies just above the offset. Over ground with nothing dark, only a close match counts.
    least = 0.35 if high < 1.2 else 0.6
    is_step = (low < 0.9 < high and least < high - low < 1.5) or abs(high - low - 1) < 0.1
    return float(np.copysign(step, second - first)) if is_step and -0.2 < low < 3 else 0


def find_gain(before: np.ndarray, after: np.ndarray) -> float | None:
    """How many times larger the second date's numbers are, if it is one picture in other units."""
    first, second = (date.mean(axis=-1, dtype=np.float64) for date in (before, after))
    if not (_has_texture(first) and _has_texture(second) and first.mean() * second.mean() > 0):
        return None
    ratios = np.log([second.mean() / first.mean(), second.std() / first.std()])
    is_far = ratios.min() > np.log(_FAR_GAIN) or ratios.max() < -np.log(_FAR_GAIN)
    return float(np.exp(ratios[0])) if is_far and np.corrcoef(first, second)[0, 1] > 0.5 else None


def _has_texture(values: np.ndarray) -> bool:
    return len(np.unique(values[:: max(1, len(values) // 4096)])) >= _TEXTURE
