"""Stage 2: clusters of real change are cut out with their surroundings, and given a new place."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from scipy import ndimage

from changewise.language.facts import PLACES
from changewise.tools.synthesis.material import UNKNOWN, Square

#: The pixels around a change that travel with it. They hold its shadow, and the seam.
_MARGIN = 8
_ZOOM = 1.25
#: Zooming could lose a change of so few pixels.
_SPECK = 16
_SPOTS = 24
#: A spot is judged on about so many of the object's pixels.
_PROBES = 512
#: What lying on other objects, and one cell's distance from the planned place, cost. Ground costs
#: about 1 where it is no more alike than any other.
_OVERLAP_COST, _PLACE_COST = 10, 10

Box = tuple[slice, slice]


@dataclass(frozen=True)
class Cutout:
    """(2, h, w, C) `dates`, (h, w) `kinds`, and an (h, w) opacity that fades over the margin.

    `kinds` is 0 on the margin, and unknown where the cutout is transparent.

    `date` is the one at which the object stands out, and `ground` (h, w, C + 1) describes what the
    other shows. `cut` (2, 2) says whether the image's top, bottom, left and right edges cut it.
    """

    dates: np.ndarray
    kinds: np.ndarray
    alpha: np.ndarray
    ground: np.ndarray
    cut: np.ndarray
    date: int

    def posed(self, side: int, rng: np.random.Generator) -> Self:
        """Flipped, turned and zoomed at random, to fit within `side`."""
        longest = max(self.kinds.shape)
        keeps_size = longest == side or np.count_nonzero(self.kinds > 0) <= _SPECK
        zoom = 1 if keeps_size else min(_ZOOM ** rng.uniform(-1, 1), side / longest)
        size = [max(1, round(zoom * length)) for length in self.kinds.shape[::-1]]
        down, across, turn = rng.choice([1, -1], 3).tolist()

        def move(values: np.ndarray, method: int = cv2.INTER_LINEAR) -> np.ndarray:
            if values.ndim == 3:  # OpenCV takes only so many bands at once.
                return np.dstack([move(band, method) for band in np.moveaxis(values, -1, 0)])
            zoomed = cv2.resize(values, size, interpolation=method)[::down, ::across]
            return zoomed.T if turn < 0 else zoomed

        kinds = move(self.kinds, cv2.INTER_NEAREST_EXACT)
        return replace(
            self,
            dates=np.stack([move(date, cv2.INTER_CUBIC) for date in self.dates]),
            kinds=kinds,
            alpha=move(self.alpha) * (kinds != UNKNOWN),
            ground=move(self.ground),
            cut=np.stack([self.cut[0, ::down], self.cut[1, ::across]])[::turn],
        )


def cut_out(square: Square) -> list[Cutout]:
    """Changes whose margins meet stay together, as the houses of one street do."""
    side, dates = len(square.kinds), np.stack([square.before, square.after])
    margin, grounds = min(_MARGIN, side // 16), [ground_features(date) for date in dates]
    distance = ndimage.distance_transform_edt(square.kinds <= 0).astype(np.float32)
    opacity = np.clip(2 - 2 * distance / margin, 0, 1) * (square.kinds != UNKNOWN)
    clusters, _ = ndimage.label(distance < margin)
    cutouts, contrasts = [], dates.std(axis=(1, 2, 3), keepdims=True) + 1e-6
    for number, box in enumerate(ndimage.find_objects(clusters), 1):
        alpha = opacity[box] * (clusters[box] == number)
        kinds, own = np.where(alpha > 0, square.kinds[box], UNKNOWN), dates[:, *box]
        if (kinds > 0).any():
            date = _date_of_object(own / contrasts, kinds > 0, kinds == 0)
            spans = (at + span.start for at, span in zip(np.nonzero(kinds > 0), box, strict=True))
            # Labels often stop just short of the edge.
            cut = np.array([(at.min(), side - 1 - at.max()) for at in spans]) < margin / 2
            cutouts.append(Cutout(own.copy(), kinds, alpha, grounds[1 - date][box], cut, date))
    return cutouts


def _date_of_object(dates: np.ndarray, changed: np.ndarray, rim: np.ndarray) -> int:
    """The one at which the change differs more from the ground around it."""
    if not rim.any():
        return 1
    around = np.median(dates[:, rim], axis=1, keepdims=True)
    first, second = np.abs(dates[:, changed] - around).mean(axis=(1, 2))
    return int(first <= second)


def ground_features(image: np.ndarray) -> np.ndarray:
    """(S, S, C + 1): colour, as it differs from the image's mean, and roughness."""
    colour = ndimage.uniform_filter(image - image.mean(axis=(0, 1)), (5, 5, 1))
    grey = image.mean(axis=-1)
    roughness = ndimage.uniform_filter(np.abs(grey - ndimage.uniform_filter(grey, 5)), 7)
    return np.dstack([colour, 2 * roughness])


def find_spot(
    cutout: Cutout,
    taken: np.ndarray,
    ground: np.ndarray | None,
    place: str | None,
    rng: np.random.Generator,
) -> tuple[float, Box]:
    """The best of some random spots, and its cost. With no `ground`, any free spot will do.

    An object that an edge has cut stays on that edge, which hides the cut.
    """
    side, (rows, columns) = len(taken), np.nonzero(cutout.alpha)
    step = 1 + len(rows) // _PROBES
    rows, columns = rows[::step], columns[::step]
    tops, lefts = (
        rng.integers((side - length) * (far and not near), (side - length) * (not near) + 1, _SPOTS)
        for length, (near, far) in zip(cutout.kinds.shape, cutout.cut.tolist(), strict=True)
    )
    at = rows + tops[:, None], columns + lefts[:, None]
    costs = _OVERLAP_COST * taken[at].mean(axis=1)
    if ground is not None:
        gaps = np.abs(ground[at] - cutout.ground[rows, columns]).mean(axis=(1, 2))
        anywhere = ground[*rng.integers(side, size=(2, len(rows)))]
        costs += gaps / (np.abs(anywhere - cutout.ground[rows, columns]).mean() + 1e-6)
    if place:
        cells = np.stack(at, axis=-1).mean(axis=1) * 3 / side - 0.5
        costs += _PLACE_COST * np.linalg.norm(cells - divmod(PLACES.index(place), 3), axis=1)
    best, (height, width) = costs.argmin(), cutout.kinds.shape
    return costs[best], np.s_[tops[best] : tops[best] + height, lefts[best] : lefts[best] + width]
