"""Nearly the same image in two splits: saved again, resized, relit, flipped or turned.

A short fingerprint of each image's coarse layout proposes candidates. Fine detail then decides,
because cloud, water and desert tiles share a layout far more often than a texture.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import combinations

import cv2
import numpy as np

from changewise.console import track
from changewise.data_modules.checks.leakage import Leak, Shot
from changewise.data_modules.checks.overview import read_overview
from changewise.data_modules.checks.survey import Survey
from changewise.records import SPLITS

#: A fingerprint is the lowest _WAVES x _WAVES cosine terms of a thumbnail of side _COARSE.
_WAVES, _COARSE = 10, 32
#: The least correlation of two fingerprints, and of two images' fine detail.
MIN_COARSE, MIN_DETAIL = 0.95, 0.5
#: Detail is compared at this side, which heavy compression and halving both leave intact.
_FINE = 96
#: One grey level of an 8-bit image. Less than this is rounding, not texture.
_LEVEL = 1 / 255
#: With less of it textured, an image is blank but for an edge and the ringing around that.
_TEXTURED_SHARE = 0.35
#: Each image is compared in detail with at most this many of its closest candidates.
_CANDIDATES = 3
#: Fingerprints are multiplied in blocks of about this many products.
_BLOCK_PRODUCTS = 2**23
#: Each flip and quarter turn, as (flip rows, flip columns, transpose). The first is none.
_TURNS = [(bool(n & 1), bool(n & 2), bool(n & 4)) for n in range(8)]


def fingerprint(image: np.ndarray) -> np.ndarray:
    """A unit vector that ignores brightness and contrast, or zeros for a flat image."""
    grey = cv2.resize(_grey(image), (_COARSE, _COARSE), interpolation=cv2.INTER_AREA)
    # Imagery is strongest in its longest waves, which would otherwise drown out the others.
    weights = np.hypot(*np.mgrid[:_WAVES, :_WAVES])
    terms = (cv2.dct(grey)[:_WAVES, :_WAVES] * weights).ravel()
    norm = np.linalg.norm(terms)
    return (terms / norm if norm > _LEVEL else 0 * terms).astype(np.float32)


def detail_correlation(one: np.ndarray, other: np.ndarray) -> float:
    """How well two images' textures agree, from -1 to 1. It is 0 if either has none."""
    side = min(_FINE, *one.shape[:2], *other.shape[:2])
    first, second = _detail(one, side), _detail(other, side)
    return float(first @ second)


def near_leaks(
    shots: Sequence[Shot], prints: Mapping[tuple[str, str], np.ndarray], found: Survey
) -> list[Leak]:
    """`prints` holds the fingerprint of each shot that decodes, by pair id and date."""
    sides = {
        side: [s for s in shots if s.side == side and (s.pair.id, s.date) in prints]
        for side in SPLITS
    }
    overview = lru_cache(maxsize=16)(partial(read_overview, found=found))
    leaks: list[Leak] = []
    for seen, held_out in combinations(filter(None, sides.values()), 2):
        stacks = (np.stack([prints[s.pair.id, s.date] for s in side]) for side in (seen, held_out))
        candidates = [(seen[i], held_out[j], turn) for i, j, turn in _candidates(*stacks)]
        leaks += _confirm(candidates, lambda shot: getattr(overview(shot.pair), shot.date))
    return leaks


def _confirm(
    candidates: list[tuple[Shot, Shot, int]], picture: Callable[[Shot], np.ndarray]
) -> Iterator[Leak]:
    confirmed = set()
    for seen, held_out, turn in track(candidates, "Comparing look-alikes"):
        if seen.pair.id in confirmed:
            continue
        if detail_correlation(picture(seen), _turn(picture(held_out), turn)) >= MIN_DETAIL:
            confirmed.add(seen.pair.id)
            relation = "is a flipped or turned copy of" if turn else "is nearly the same as"
            yield Leak(seen, held_out, relation)


def _candidates(seen: np.ndarray, held_out: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Rows of `seen` and `held_out` that look alike, and the turn that makes them so."""
    turned = np.concatenate([_turn_prints(held_out, turn) for turn in range(len(_TURNS))])
    step = max(1, _BLOCK_PRODUCTS // len(turned))
    for start in range(0, len(seen), step):
        scores = seen[start : start + step] @ turned.T
        for row in np.flatnonzero(scores.max(axis=1) >= MIN_COARSE).tolist():
            close = np.flatnonzero(scores[row] >= MIN_COARSE)
            for column in close[np.argsort(-scores[row, close])[:_CANDIDATES]].tolist():
                turn, index = divmod(column, len(held_out))
                yield start + row, index, turn


def _turn(image: np.ndarray, turn: int) -> np.ndarray:
    rows, columns, transpose = _TURNS[turn]
    flipped = image[:: -1 if rows else 1, :: -1 if columns else 1]
    return flipped.swapaxes(0, 1) if transpose else flipped


def _turn_prints(prints: np.ndarray, turn: int) -> np.ndarray:
    """The fingerprints of turned images: a flip negates the odd cosine terms along its axis."""
    rows, columns, transpose = _TURNS[turn]
    down, across = np.mgrid[:_WAVES, :_WAVES]
    signs = ((-1) ** (down * rows + across * columns)).astype(np.float32)
    terms = prints.reshape(-1, _WAVES, _WAVES) * signs
    return (terms.swapaxes(1, 2) if transpose else terms).reshape(prints.shape)


def _grey(image: np.ndarray) -> np.ndarray:
    """JPEG keeps this mix of the colours far better than it keeps their mean."""
    colours = np.ascontiguousarray(image)
    return cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY) if image.shape[-1] == 3 else colours[..., 0]


def _detail(image: np.ndarray, side: int) -> np.ndarray:
    grey = cv2.resize(_grey(image), (side, side), interpolation=cv2.INTER_AREA)
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 1.5)
    # Capping the strong edges keeps one shared coast or nodata border from deciding alone.
    cap = max(np.percentile(np.abs(detail), 60), _LEVEL)
    detail = detail.clip(-cap, cap).ravel()
    if np.count_nonzero(np.abs(detail) > _LEVEL / 4) < _TEXTURED_SHARE * detail.size:
        return 0 * detail
    return detail / np.linalg.norm(detail)
