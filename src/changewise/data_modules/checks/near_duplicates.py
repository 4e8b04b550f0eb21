"""A second search finds copies that were saved again, resized, relit, flipped or turned.

A perceptual hash of each image's coarse layout proposes candidates. Fine detail then decides,
because cloud, water and desert tiles share a layout far more often than a texture.

Only `data check` makes this search. To remove what it finds, move the files. You can also delete
their lines from the check's `manifest.jsonl`, and train on that manifest. The search cannot find a
shifted copy, a tile that was cut from another file, or a copy of a mostly blank tile. Its
thresholds were chosen on OMBRIA, SZTAKI, LEVIR-CD samples and generated scenes.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import combinations, product

import cv2
import numpy as np

from changewise.console import track
from changewise.data_modules.checks.leakage import Leak, Splits, images_of, pairs_by_side
from changewise.data_modules.checks.overview import Overview, read_overview
from changewise.data_modules.checks.scan import Scan
from changewise.records import Pair

#: A hash is the lowest _WAVES x _WAVES cosine terms of a thumbnail of side _COARSE.
_WAVES, _COARSE = 10, 32
#: The least correlation of two hashes, and of two images' fine detail.
_MIN_COARSE, _MIN_DETAIL = 0.95, 0.5
#: Detail is compared at this side, which heavy compression and halving both leave intact.
_FINE = 96
#: One grey level of an 8-bit image. Less than this is rounding, not texture.
_LEVEL = 1 / 255
#: With less of it textured, an image is blank but for an edge and the ringing around that.
_TEXTURED_SHARE = 0.35
#: Each image is compared in detail with at most this many of its closest candidates.
_CANDIDATES = 3
#: Hashes are multiplied in blocks of about this many products.
_BLOCK_PRODUCTS = 2**23
#: Each flip and quarter turn, as (flip rows, flip columns, transpose). The first is none.
_TURNS = list(product((False, True), repeat=3))


class NearDuplicates:
    """An index of the pairs that were added. Only their hashes are kept."""

    def __init__(self) -> None:
        self._hashes: dict[str, dict[str, np.ndarray]] = {}

    def add(self, pair: Pair, overview: Overview) -> None:
        self._hashes[pair.id] = {date: _hash(image) for date, image in overview.dates.items()}

    def find(self, splits: Splits, scan: Scan) -> list[Leak]:
        """At most one leak for each pair and each split that is held out from it."""
        sides = [
            images_of(side, (pair for pair in pairs if pair.id in self._hashes))
            for side, pairs in pairs_by_side(splits).items()
        ]
        overview = lru_cache(maxsize=16)(partial(read_overview, scan=scan))
        leaks: dict[tuple[str, str], Leak] = {}
        for seen, held_out in combinations(filter(None, sides), 2):
            hashes = ([self._hashes[x.pair.id][x.date] for x in side] for side in (seen, held_out))
            candidates = list(_candidates(*map(np.stack, hashes)))
            for row, column, turn in track(candidates, "Comparing look-alikes"):
                one, other = seen[row], held_out[column]
                if (key := (one.pair.id, other.side)) in leaks:
                    continue
                first, second = (overview(x.pair).dates[x.date] for x in (one, other))
                if _detail_correlation(first, _turn(second, *turn)) >= _MIN_DETAIL:
                    how = "a flipped or turned copy of" if any(turn) else "nearly the same as"
                    leaks[key] = Leak(one, other, f"is {how}")
        return list(leaks.values())


def _hash(image: np.ndarray) -> np.ndarray:
    """Cosine terms of unit length, which ignore brightness and contrast. Zeros if it is flat."""
    # Imagery is strongest in its longest waves, which would otherwise drown out the others.
    terms = cv2.dct(_grey(image, _COARSE))[:_WAVES, :_WAVES] * np.hypot(*np.mgrid[:_WAVES, :_WAVES])
    norm = np.linalg.norm(terms)
    return (terms / norm if norm > _LEVEL else 0 * terms).astype(np.float32)


def _candidates(
    seen: np.ndarray, held_out: np.ndarray
) -> Iterator[tuple[int, int, tuple[bool, ...]]]:
    """Hashes of `seen` and `held_out` that are alike, and the turn that makes them so."""
    turned = np.concatenate([_turn_hashes(held_out, *turn) for turn in _TURNS])
    seen, turned = seen.reshape(len(seen), -1), turned.reshape(len(turned), -1)
    step = max(1, _BLOCK_PRODUCTS // len(turned))
    for start in range(0, len(seen), step):
        for row, scores in enumerate(seen[start : start + step] @ turned.T, start):
            close = np.flatnonzero(scores >= _MIN_COARSE)
            for column in close[np.argsort(-scores[close])[:_CANDIDATES]].tolist():
                turn, index = divmod(column, len(held_out))
                yield row, index, _TURNS[turn]


def _turn(image: np.ndarray, rows: bool, columns: bool, transpose: bool) -> np.ndarray:
    flipped = image[:: -1 if rows else 1, :: -1 if columns else 1]
    return flipped.swapaxes(0, 1) if transpose else flipped


def _turn_hashes(hashes: np.ndarray, rows: bool, columns: bool, transpose: bool) -> np.ndarray:
    """The hashes of turned images: a flip negates the odd cosine terms along its axis."""
    down, across = np.mgrid[:_WAVES, :_WAVES]
    flipped = hashes * ((-1) ** (down * rows + across * columns)).astype(np.float32)
    return flipped.swapaxes(1, 2) if transpose else flipped


def _grey(image: np.ndarray, side: int) -> np.ndarray:
    """JPEG keeps this mix of the colours far better than it keeps their mean."""
    image = np.ascontiguousarray(image)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[-1] == 3 else image[..., 0]
    return cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)


def _detail_correlation(one: np.ndarray, other: np.ndarray) -> float:
    """How well two images' textures agree, from -1 to 1. It is 0 if either has none."""
    side = min(_FINE, *one.shape[:2], *other.shape[:2])
    return float(_detail(_grey(one, side)) @ _detail(_grey(other, side)))


def _detail(grey: np.ndarray) -> np.ndarray:
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 1.5)
    # Capping the strong edges keeps one shared coast or nodata border from deciding alone.
    cap = max(np.percentile(np.abs(detail), 60), _LEVEL)
    detail = detail.clip(-cap, cap).ravel()
    if np.count_nonzero(np.abs(detail) > _LEVEL / 4) < _TEXTURED_SHARE * detail.size:
        return 0 * detail
    return detail / np.linalg.norm(detail)
