"""Stage 2: from a planned change to pixels, with shapes cut from a real mask.

Arrays are (S, S). Coordinates are float32 (S, S, 2), column first, as OpenCV has them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from changewise.language.facts import PLACES
from changewise.tools.synthesis.filters import blur, grown, sample_nearest
from changewise.tools.synthesis.plan import Change

#: How many poses of a whole mask, and places for one piece, are tried.
_POSES, _SPOTS = 24, 24
#: Poses are judged at this size, and a place by this many of a piece's pixels.
_PREVIEW, _PROBES = 48, 96
_ROUNDS = 4
#: What a pose loses for each factor of e by which its area is off, and a piece for overlapping.
_AREA_COST, _OVERLAP_COST = 4, 6
#: What the planned place counts for, beside a suitability of -3 to 3.
_PLACE_WEIGHT = 8


@dataclass(frozen=True)
class Patch:
    """One change on the image. `kinds` is 0 outside it.

    `source` says which donor pixel each pixel shows, and `pose` how the donor lies as a whole.
    """

    change: Change
    kinds: np.ndarray
    source: np.ndarray
    pose: np.ndarray


def draw_pose(rng: np.random.Generator) -> np.ndarray:
    """A (2, 3) matrix from the image to the donor, both from -1 to 1: turn, flip, zoom, shift."""
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.2)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = turn * [rng.choice([-1, 1]), 1] / rng.uniform(0.95, 1.25)
    return np.column_stack([linear, rng.uniform(-0.25, 0.25, 2)])


def coordinates(pose: np.ndarray, side: int) -> np.ndarray:
    """Beyond its edges, the donor is mirrored. Its outermost pixels are often blank."""
    steps = np.linspace(-1, 1, side, dtype=np.float32)
    at = np.dstack([x * steps + y * steps[:, None] + shift for x, y, shift in pose.tolist()])
    margin, turns = side // 64, (at + 1) / 4
    return margin + 2 * np.abs(turns - np.rint(turns)) * (side - 1 - 2 * margin)


def lay_out(
    change: Change,
    donor: np.ndarray,
    suitability: Callable[[int], np.ndarray],
    reach: float,
    taken: np.ndarray,
    rng: np.random.Generator,
) -> Patch:
    """Put the change in the `donor`'s kinds where it suits, apart from what is `taken`.

    Its outline may move by `reach` pixels for each unit of suitability, to follow the ground.
    """
    side, wanted = len(donor), np.where(np.isin(donor, change.kinds), donor, 0)
    area = min(max(1, round(change.share * side**2)), int((~taken).sum()))
    ground, pull = suitability(_commonest(wanted)), _pull(change.place, side)
    kinds, source = np.zeros_like(donor), np.zeros((side, side, 2), np.float32)
    poses: list[np.ndarray] = []
    while len(poses) < _ROUNDS and (missing := area - np.count_nonzero(kinds)) > 0.15 * area:
        liking = ground + pull - _OVERLAP_COST * (taken | (kinds > 0))
        poses.append(at := coordinates(_best_pose(wanted > 0, int(missing), liking, rng), side))
        posed = sample_nearest(wanted, at)
        for rows, columns in _pieces(posed > 0):
            if (placed := np.count_nonzero(kinds)) and placed + len(rows) / 2 > area:
                continue
            liking = suitability(_commonest(posed[rows, columns])) + pull
            to = _best_spot(rows, columns, liking - _OVERLAP_COST * (taken | (kinds > 0)), rng)
            if not change.place or pull[to].max() > 1 or len(poses) == _ROUNDS:
                kinds[to], source[to] = posed[rows, columns], at[rows, columns]
    pose = poses[0] if poses else source
    if not kinds.any():
        return Patch(change, kinds, source, pose)
    region, nearest = _outline(kinds > 0, reach * ground, taken, area), _extension(kinds > 0)
    return Patch(change, kinds[nearest] * region, source[nearest], pose)


def _commonest(kinds: np.ndarray) -> int:
    return int(np.bincount(kinds[kinds > 0]).argmax())


def _pull(place: str | None, side: int) -> np.ndarray:
    """A hill over a cell of the 3 x 3 grid."""
    if place is None:
        return np.zeros((side, side), np.float32)
    steps = np.linspace(-0.5, 2.5, side, dtype=np.float32)
    down, across = (np.exp(-2 * (steps - cell) ** 2) for cell in divmod(PLACES.index(place), 3))
    return _PLACE_WEIGHT * np.outer(down, across)


def _best_pose(
    shape: np.ndarray, area: int, liking: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    def preview(values: np.ndarray) -> np.ndarray:
        size = _PREVIEW, _PREVIEW
        return cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)

    small, liking, goal = preview(shape), preview(liking), area / shape.size

    def merit(pose: np.ndarray) -> float:
        posed = cv2.remap(small, coordinates(pose, _PREVIEW), None, cv2.INTER_LINEAR)
        share = posed.mean() + 1e-9
        return (posed * liking).mean() / share - _AREA_COST * abs(
            _log_odds(share) - _log_odds(goal)
        )

    return max((draw_pose(rng) for _ in range(_POSES)), key=merit)


def _log_odds(share: float) -> float:
    """In a flooded scene, it is the dry share that must not be far off."""
    return float(np.log(share / (1.01 - share)))


def _pieces(shape: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """Each cluster's rows and columns, the largest first. Near neighbours stay together."""
    count, labels = cv2.connectedComponents(grown(shape, len(shape) // 48).astype(np.uint8))
    rows, columns = np.nonzero(shape)
    owners = labels[rows, columns]
    pieces = [(rows[owners == n], columns[owners == n]) for n in range(1, count)]
    return sorted(pieces, key=lambda piece: -len(piece[0]))


def _best_spot(
    rows: np.ndarray, columns: np.ndarray, liking: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A piece that the image's edge has cut slides only along that edge, which hides the cut."""

    def shifts(values: np.ndarray) -> np.ndarray:
        back, forth = values.min(), len(liking) - 1 - values.max()
        return rng.integers(-back, forth + 1, _SPOTS) * bool(back and forth)

    down, across, step = shifts(rows), shifts(columns), 1 + len(rows) // _PROBES
    merits = liking[rows[::step] + down[:, None], columns[::step] + across[:, None]].mean(axis=1)
    best = merits.argmax()
    return rows + down[best], columns + across[best]


def _outline(placed: np.ndarray, push: np.ndarray, taken: np.ndarray, area: int) -> np.ndarray:
    """The `area` pixels that lie deepest within what was placed, after a `push` in pixels."""
    inside, outside = (
        cv2.distanceTransform(part.astype(np.uint8), cv2.DIST_L2, 3).clip(0, len(placed))
        for part in (placed, ~placed)
    )
    depth = np.where(taken, -np.inf, blur(inside - outside + push, 0.8))
    region = np.zeros(placed.size, bool)
    region[np.argsort(-depth, axis=None, kind="stable")[:area]] = True
    return region.reshape(placed.shape)


def _extension(placed: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each pixel, a placed one to copy: its mirror image in the outline, or the nearest."""
    labels = cv2.distanceTransformWithLabels(
        (~placed).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )[1]
    nearest = np.array(np.nonzero(placed))[:, labels - 1]
    mirrored = (2 * nearest - np.indices(placed.shape)).clip(0, len(placed) - 1)
    return tuple(np.where(placed[tuple(mirrored)], mirrored, nearest))
