"""The exact search finds identical files in two splits, and pairs that overlap on the map.

This search runs before every training. One shared date is enough, and blank tiles never count.
`data.skip_problems=true` removes the leaking pairs from train, or from val if they are in test, so
the test split stays whole. Scoring a stored model goes on, with a note. A run that trained on
held-out ground cannot resume.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from changewise.data_modules.checks.fingerprints import hash_file
from changewise.data_modules.checks.scan import Scan
from changewise.data_modules.contents import hash_raster
from changewise.data_modules.files.folders import image_files, name_some
from changewise.data_modules.files.ground import footprints, overlapping
from changewise.data_modules.files.rasters import read_raster
from changewise.data_modules.sampling.windows import partition, spread
from changewise.errors import ChangewiseError
from changewise.records import SPLITS, Pair, Problem, Window

Splits = Mapping[str, Sequence[Pair]]

#: A tile is flat if fewer than this share of its pixels differ from their neighbours.
_FLAT_SHARE = 0.05
_FLAT_SIDE, _FLAT_WINDOWS = 512, 16
_FIX = "Keep each image, and each piece of ground, in one split."


class PairImage(NamedTuple):
    """One date of a pair. Its `side` is one of `SPLITS` or, before there are splits, a scene."""

    side: str
    pair: Pair
    date: str

    @property
    def path(self) -> Path:
        return self.pair.before if self.date == "before" else self.pair.after


class Leak(NamedTuple):
    """`relation` completes the sentence "`seen` ... `held_out`"."""

    seen: PairImage
    held_out: PairImage
    relation: str

    def __str__(self) -> str:
        seen, held_out = (f"{x.path} ({x.pair.id})" for x in (self.seen, self.held_out))
        return f"{seen} {self.relation} {held_out}"


def pairs_by_side(splits: Splits) -> dict[str, list[Pair]]:
    """A split such as test2 repeats test by design, so the two count as one side."""
    sides = {
        side: {p.id: p for name, pairs in splits.items() if name.startswith(side) for p in pairs}
        for side in SPLITS
    }
    return {side: list(pairs.values()) for side, pairs in sides.items() if pairs}


def images_of(side: str, pairs: Iterable[Pair]) -> list[PairImage]:
    return [PairImage(side, pair, date) for pair in pairs for date in ("before", "after")]


def find_leaks(splits: Splits, scan: Scan) -> list[Leak]:
    return [*find_copies(splits, scan), *shared_ground(splits, scan)]


def leak_problems(leaks: Iterable[Leak], fix: str = _FIX, published: bool = False) -> list[Problem]:
    """A problem for each two splits. Leaving its pairs out keeps the held-out split whole."""
    fix = "The split is the publisher's, and is used as published." if published else fix
    by_sides: dict[tuple[str, str], dict[str, Leak]] = defaultdict(dict)
    for leak in leaks:
        by_sides[leak.seen.side, leak.held_out.side].setdefault(leak.seen.pair.id, leak)
    problems = []
    for (seen, held_out), by_pair in by_sides.items():
        share = "pair shares" if len(by_pair) == 1 else "pairs share"
        message = (
            f"Leakage: {len(by_pair):,} {seen} {share} imagery with {held_out}, which inflates "
            f"{held_out} scores: {name_some(by_pair.values(), 3)}. {fix}"
        )
        problems.append(Problem("leakage", message, not published, tuple(by_pair)))
    return problems


def seen_of_test(leaks: Iterable[Leak]) -> list[Pair]:
    """The pairs that give test away. Validation is left aside, since a refit trains on it."""
    return [leak.seen.pair for leak in leaks if leak.held_out.side == "test"]


def shared_ground(splits: Splits, scan: Scan) -> Iterator[Leak]:
    """Georeferenced pairs of two splits that overlap by a pixel or more."""
    sides = pairs_by_side(splits)
    shapes = footprints(chain(*sides.values()), scan.headers)
    for seen, held_out in combinations(sides, 2):
        for pair, other in overlapping(sides[seen], sides[held_out], shapes):
            images = PairImage(seen, pair, "before"), PairImage(held_out, other, "before")
            yield Leak(*images, "overlaps on the map with")


def find_copies(splits: Splits, scan: Scan) -> list[Leak]:
    """Uses of one image that show the same textured ground to two splits."""
    sides, leaks = pairs_by_side(splits), []
    for copies in _copies(
        [x for side in sides for x in images_of(side, scan.readable(sides[side]))]
    ):
        is_flat = cache(partial(_is_flat, copies[0].path))
        for first, second in combinations(dict.fromkeys(image.side for image in copies), 2):
            held_out = {scan.extent(x.pair): x for x in reversed(copies) if x.side == second}
            others, boxes = list(held_out.values()), np.array(list(held_out))
            for image in (image for image in copies if image.side == first):
                own = scan.extent(image.pair)
                for index, shared in _intersections(own, boxes):
                    if not is_flat(shared):
                        relation = "is the same image as" if shared == own else "overlaps"
                        leaks.append(Leak(image, others[index], relation))
                        break
    return leaks


def join_scenes(pairs: Sequence[Pair], extent: Callable[[Pair], Window]) -> list[Pair]:
    """Give one name to the scenes that show the same textured part of one image."""
    parents: dict[str, str] = {}  # A union-find forest, with each set's first name at its root.

    def root(scene: str) -> str:
        while scene in parents:
            parents[scene] = parents.get(parents[scene], parents[scene])  # Keeps chains short.
            scene = parents[scene]
        return scene

    by_scene = sorted(pairs, key=lambda pair: pair.scene)
    for copies in _copies([image for pair in by_scene for image in images_of(pair.scene, [pair])]):
        is_flat = cache(partial(_is_flat, copies[0].path))
        windows = [extent(image.pair) for image in copies]
        boxes = np.array(windows)
        for at, (image, window) in enumerate(zip(copies, windows, strict=True)):
            for index, shared in _intersections(window, boxes[:at]):
                first, second = sorted((root(copies[index].side), root(image.side)))
                if first != second and not is_flat(shared):
                    parents[second] = first
                if windows[index] == window:
                    break  # Its twin meets all the others.
    return [replace(pair, scene=root(pair.scene)) for pair in pairs] if parents else list(pairs)


def _copies(images: list[PairImage]) -> list[list[PairImage]]:
    """Groups of identical files on two sides. Only those that cheaper keys leave are read whole."""
    groups = [images]
    for key in (cache(_size), cache(hash_file), cache(hash_raster)):
        groups = [part for group in groups for part in _across_sides(group, key)]
    return groups


def _across_sides(
    images: list[PairImage], key: Callable[[Path], Hashable]
) -> list[list[PairImage]]:
    """Group images by their files' key, and keep the groups that reach into two sides."""
    if len({image.side for image in images}) < 2:
        return []
    if len({image.path for image in images}) == 1:
        return [images]  # Windows of one mosaic, which need not be read to be known equal.
    groups = defaultdict(list)
    for image in images:
        groups[key(image.path)].append(image)
    return [group for group in groups.values() if group[0].side != group[-1].side]


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in image_files(path))


def _intersections(window: Window, boxes: np.ndarray) -> Iterator[tuple[int, Window]]:
    starts = np.maximum(boxes[:, :2], window[:2])
    sizes = np.minimum(boxes[:, :2] + boxes[:, 2:], np.add(window[:2], window[2:])) - starts
    for index in np.flatnonzero(sizes.min(axis=1) > 0).tolist():
        yield index, Window(*starts[index].tolist(), *sizes[index].tolist())


def _is_flat(path: Path, extent: Window) -> bool:
    for window in spread(partition(extent, _FLAT_SIDE), _FLAT_WINDOWS):
        try:
            values = np.nan_to_num(read_raster(path, window).colours())
        except ChangewiseError:
            return True  # A file that does not decode is a problem of another kind.
        inner, above, left = values[1:, 1:], values[:-1, 1:], values[1:, :-1]
        differs = ((inner != above) & (inner != left)).any(axis=-1)
        if differs.sum() > _FLAT_SHARE * differs.size:
            return False
    return True
