"""The same imagery in two splits: the quick search, for identical files and overlapping ground."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, combinations
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from changewise.data_modules.checks.survey import Survey
from changewise.data_modules.files.folders import IMAGE_SUFFIXES, list_files, name_some
from changewise.data_modules.files.ground import footprints, overlapping
from changewise.data_modules.files.rasters import read_raster
from changewise.data_modules.sampling.windows import partition, spread
from changewise.errors import ChangewiseError
from changewise.records import SPLITS, Pair, Problem, Window

Splits = Mapping[str, Sequence[Pair]]

#: Uncompressed files all have one size, so this many bytes are compared before the rest.
_SAMPLE_BYTES = 4096
#: A tile is flat if fewer than this share of its pixels differ from their neighbours.
_FLAT_SHARE = 0.05
_FLAT_SIDE, _FLAT_WINDOWS = 512, 16
_FIX = "Keep each image, and each piece of ground, in one split."


class Shot(NamedTuple):
    """One date of a pair, in one of `SPLITS` or, before carving, in a scene."""

    side: str
    pair: Pair
    date: Literal["before", "after"]

    @property
    def path(self) -> Path:
        return self.pair.before if self.date == "before" else self.pair.after


class Leak(NamedTuple):
    """`relation` completes the sentence "`seen` ... `held_out`"."""

    seen: Shot
    held_out: Shot
    relation: str

    def __str__(self) -> str:
        seen, held_out = (f"{s.path} ({s.pair.id})" for s in (self.seen, self.held_out))
        return f"{seen} {self.relation} {held_out}"


def pairs_by_side(splits: Splits) -> dict[str, list[Pair]]:
    """A split such as test2 repeats test by design, so the two count as one side."""
    sides = {
        side: {p.id: p for name, pairs in splits.items() if name.startswith(side) for p in pairs}
        for side in SPLITS
    }
    return {side: list(pairs.values()) for side, pairs in sides.items() if pairs}


def list_shots(splits: Splits, found: Survey) -> list[Shot]:
    """Both dates of each pair that can be read, in the order of `SPLITS`."""
    return [
        shot
        for side, pairs in pairs_by_side(splits).items()
        for pair in pairs
        if pair.id in found.headers
        for shot in (Shot(side, pair, "before"), Shot(side, pair, "after"))
    ]


def find_leaks(splits: Splits, found: Survey) -> list[Leak]:
    return [*find_copies(splits, found), *shared_ground(splits, found)]


def leak_problems(leaks: Iterable[Leak], fix: str = _FIX, published: bool = False) -> list[Problem]:
    """A problem for each two splits. Leaving its pairs out keeps the held-out split whole."""
    fix = "The split is the publisher's, and is used as published." if published else fix
    by_sides: dict[tuple[str, str], dict[str, Leak]] = defaultdict(dict)
    for leak in leaks:
        by_sides[leak.seen.side, leak.held_out.side].setdefault(leak.seen.pair.id, leak)
    problems = []
    for (seen, held_out), by_pair in by_sides.items():
        count = f"{len(by_pair):,} {seen} " + (
            "pair shares" if len(by_pair) == 1 else "pairs share"
        )
        message = (
            f"Leakage: {count} imagery with {held_out}, which inflates {held_out} scores: "
            f"{name_some(by_pair.values(), 3)}. {fix}"
        )
        problems.append(Problem("leakage", message, not published, tuple(by_pair)))
    return problems


def seen_of_test(leaks: Iterable[Leak]) -> list[Pair]:
    """The pairs that give test away. Validation is left aside, since a refit trains on it."""
    return [leak.seen.pair for leak in leaks if leak.held_out.side == "test"]


def find_copies(splits: Splits, found: Survey) -> list[Leak]:
    groups = _copies(list_shots(splits, found))
    return [leak for group in groups for leak in _overlaps(group, found)]


def join_scenes(pairs: Sequence[Pair], extent: Callable[[Pair], Window]) -> list[Pair]:
    """Give one name to the scenes that show the same textured part of one image."""
    joined: dict[str, str] = {}

    def name(scene: str) -> str:
        while scene in joined:
            joined[scene] = joined.get(joined[scene], joined[scene])  # Keeps long chains short.
            scene = joined[scene]
        return scene

    by_scene = sorted(pairs, key=lambda pair: pair.scene)
    shots = [s for p in by_scene for s in (Shot(p.scene, p, "before"), Shot(p.scene, p, "after"))]
    for copies in _copies(shots):
        is_flat = cache(partial(_is_flat, copies[0].path))
        windows = [extent(shot.pair) for shot in copies]
        boxes = np.array(windows)
        for at, (shot, window) in enumerate(zip(copies, windows, strict=True)):
            for index, shared in _intersections(window, boxes[:at]):
                first, second = sorted((name(copies[index].side), name(shot.side)))
                if first != second and not is_flat(shared):
                    joined[second] = first
                if windows[index] == window:
                    break  # Its twin meets all the others.
    return [replace(pair, scene=name(pair.scene)) for pair in pairs] if joined else list(pairs)


def shared_ground(splits: Splits, found: Survey) -> Iterator[Leak]:
    """Georeferenced pairs of two splits that overlap by a pixel or more."""
    sides = pairs_by_side(splits)
    shapes = footprints(chain(*sides.values()), found.headers)
    for seen, held_out in combinations(sides, 2):
        for pair, other in overlapping(sides[seen], sides[held_out], shapes):
            shots = Shot(seen, pair, "before"), Shot(held_out, other, "before")
            yield Leak(*shots, "overlaps on the map with")


def _copies(shots: list[Shot]) -> list[list[Shot]]:
    """Only files that every cheaper test fails to tell apart are read whole."""
    groups = [shots]
    for key in (_size, _sample, _digest):
        once = cache(key)
        groups = [part for group in groups for part in _across_sides(group, once)]
    return groups


def _across_sides(shots: list[Shot], key: Callable[[Path], Hashable]) -> Iterator[list[Shot]]:
    """Group shots by their files' key, and keep the groups that reach into two sides."""
    if len({shot.side for shot in shots}) < 2:
        return
    if len({shot.path for shot in shots}) == 1:
        yield shots  # Windows of one mosaic, which need not be read to be known equal.
        return
    groups = defaultdict(list)
    for shot in shots:
        groups[key(shot.path)].append(shot)
    yield from (group for group in groups.values() if group[0].side != group[-1].side)


def _files(path: Path) -> list[Path]:
    return list_files(path, IMAGE_SUFFIXES) if path.is_dir() else [path]


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in _files(path))


def _sample(path: Path) -> int:
    first = _files(path)[0]
    with first.open("rb") as file:
        file.seek(first.stat().st_size // 2)
        return hash(file.read(_SAMPLE_BYTES))


def _digest(path: Path) -> tuple[bytes, ...]:
    digests = []
    for name in _files(path):
        with name.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return tuple(digests)


def _overlaps(copies: list[Shot], found: Survey) -> Iterator[Leak]:
    """Among uses of one image, those that show the same textured ground to two sides."""
    is_flat = cache(lambda window: _is_flat(copies[0].path, window))
    for first, second in combinations(dict.fromkeys(shot.side for shot in copies), 2):
        held_out = {found.extent(s.pair): s for s in reversed(copies) if s.side == second}
        others, boxes = list(held_out.values()), np.array(list(held_out))
        for shot in (shot for shot in copies if shot.side == first):
            own = found.extent(shot.pair)
            for index, shared in _intersections(own, boxes):
                if not is_flat(shared):
                    relation = "is the same image as" if shared == own else "overlaps"
                    yield Leak(shot, others[index], relation)
                    break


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
