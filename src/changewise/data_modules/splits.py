"""Missing validation and test splits are held out from the training pairs.

A missing split takes `data.val_fraction` or `data.test_fraction` of the training scenes, by a hash
of their names. Scenes that share an image count as one. With fewer than nine scenes and no text of
their own, each scene is first cut into blocks. The results then note that they measure accuracy
within those scenes.

Georeferenced pairs can overlap whatever their names are. If holding out whole scenes would put the
same ground in two splits, the splits follow the map instead. Squares of ground, each eight pairs
wide, are held out in a fixed order. Pairs that cross the edge of a square are left out. All the
years of one place go to one split. Pairs that only touch share no pixel, and are split by scene.
"""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise, product
from typing import Any

import numpy as np

from changewise.data_modules.checks.leakage import join_scenes, shared_ground
from changewise.data_modules.checks.scan import Scan
from changewise.data_modules.config import DataConfig
from changewise.data_modules.files.ground import footprints, overlapping
from changewise.records import Pair, Problem, Window

#: With fewer scenes than this, whole ones are too coarse to set aside, and blocks are used.
_MIN_SCENES = 9
_MIN_BLOCK = 64
#: A strip this thin, where a block's edge grazes a tile, is left out.
_SLIVER = 16
#: Ground is set aside in squares of this many pairs a side. Smaller ones lose more at their edges.
_SQUARE = 8
_OFFSETS = re.compile(r"_(?!(?:19|20)\d\d_(?:19|20)\d\d$)(\d{4})_(\d{4})$")
_BLOCKS_NOTE = (
    "Held-out pairs are blocks of the training scenes. Scores measure accuracy within those "
    "scenes, not on new ones."
)

Halves = tuple[list[Pair], list[Pair]]


@dataclass(frozen=True)
class Holdout:
    """`splits` are what is left of train and the splits taken from it, if there are any.

    `kept_out` are the test pairs and the straddlers, where the splits follow the map.
    """

    splits: dict[str, list[Pair]]
    notes: Sequence[str] = ()
    kept_out: Sequence[Pair] = ()
    problems: Sequence[Problem] = ()


def split_off(pairs: Sequence[Pair], fraction: float) -> Halves:
    """Set whole scenes aside by a hash of their names, the same for every seed and machine."""
    scenes = sorted({p.scene for p in pairs}, key=_hash)
    held = set(scenes[: min(max(1, round(fraction * len(scenes))), len(scenes) - 1)])
    return [p for p in pairs if p.scene not in held], [p for p in pairs if p.scene in held]


def take_fraction(pairs: Sequence[Pair], share: float, seed: int) -> Halves:
    """The pairs that keep their labels, and the rest without any. Smaller shares are subsets."""
    ranked = sorted(pairs, key=lambda pair: _hash(f"{seed} {pair.id}"))
    kept = {pair.id for pair in ranked[: max(1, round(share * len(pairs)))]}
    bare = (Pair(p.id, p.scene, p.before, p.after, window=p.window) for p in pairs)
    return [p for p in pairs if p.id in kept], [p for p in bare if p.id not in kept]


def hold_out(splits: dict[str, list[Pair]], config: DataConfig, scan: Scan) -> Holdout:
    """Make the splits that are missing: by scene or, where scenes overlap on the map, by ground."""
    fractions = {"test": config.test_fraction, "val": config.val_fraction}
    wanted = {name: share for name, share in fractions.items() if share and not splits.get(name)}
    train = splits.get("train")
    if not train or not wanted:
        return Holdout({})
    scenes = join_scenes(train, scan.extent)
    parts = _blocks(scenes, config.crop, scan)
    if _count_scenes(parts) == 1:  # One scene that cannot be cut gives up whole pairs.
        parts = join_scenes([replace(pair, scene=pair.id) for pair in train], scan.extent)
    notes = [_BLOCKS_NOTE] if _count_scenes(parts) > _count_scenes(scenes) else []
    by_scene = _split_off_each(parts, wanted, split_off)
    if not (leak := next(shared_ground(by_scene, scan.with_blocks(parts)), None)):
        return Holdout(by_scene, notes)
    # Where every pair overlaps every other, only blocks of them can be kept apart.
    as_one = [replace(pair, scene=train[0].scene) for pair in train]
    only_val = {name: share for name, share in wanted.items() if name == "val"}
    for shares, is_one in product((wanted, only_val), (False, True)):
        pieces = _blocks(as_one, config.crop, scan) if is_one else parts
        if apart := _by_ground(pieces, shares, scan):
            return replace(apart, notes=[*([_BLOCKS_NOTE] if is_one else notes), *apart.notes])
    message = (
        f"The pairs overlap on the map so much that none can be held out, as where {leak}. Add "
        "pairs of other ground. If the files' georeferencing is wrong, correct or remove it."
    )
    return Holdout(by_scene, notes, problems=[Problem("shared_ground", message)])


def _split_off_each(
    pairs: list[Pair], wanted: Mapping[str, float], cut: Callable[[Sequence[Pair], float], Halves]
) -> dict[str, list[Pair]]:
    splits = {"train": pairs}
    for name, share in wanted.items():
        # Validation is needed to train at all, so test never takes its last chance.
        if name == "val" or _count_scenes(splits["train"]) > len(wanted):
            splits["train"], splits[name] = cut(splits["train"], share)
    return splits


def _by_ground(pairs: list[Pair], wanted: Mapping[str, float], scan: Scan) -> Holdout | None:
    """None if no pair would be left to train on."""
    shapes = footprints(pairs, scan.with_blocks(pairs).headers)
    splits = _split_off_each(pairs, wanted, partial(_split_off_ground, shapes))
    used = {pair.id for pair in chain(*splits.values())}
    note = "Pairs overlap on the map, so the splits are made by ground."
    if straddlers := [pair for pair in pairs if pair.id not in used]:
        note += (
            f" That leaves out {len(straddlers):,} at their edges, and scores measure accuracy "
            "beside the training ground."
        )
    kept_out = [*straddlers, *splits.get("test", ())]
    return Holdout(splits, [note], kept_out) if splits["train"] else None


def _split_off_ground(
    shapes: Mapping[str, np.ndarray], pairs: Sequence[Pair], fraction: float
) -> Halves:
    """Set scenes aside a square of the map at a time, and drop the pairs that reach into them."""
    ranks: dict[str, tuple[Any, ...]] = {pair.scene: (_hash(pair.scene),) for pair in pairs}
    if placed := sorted((pair for pair in pairs if pair.id in shapes), key=lambda pair: pair.id):
        corners = np.array([shapes[pair.id] for pair in placed])
        centres, side = corners.mean(axis=1), np.median(np.ptp(corners, axis=1), axis=0)
        # In quarters of a pair's side, so that all the years of one place rank the same.
        places = np.rint(4 * (centres - centres.min(axis=0)) / side).astype(int)
        for pair, square, at in zip(placed, *np.divmod(places, 4 * _SQUARE), strict=True):
            ranks[pair.scene] = (_hash(str(square.tolist())), at.max(), *at)
    first = set(sorted(ranks.values())[: max(1, round(fraction * len(ranks)))])
    held = [pair for pair in pairs if ranks[pair.scene] in first]
    rest = [pair for pair in pairs if ranks[pair.scene] not in first]
    straddlers = {pair.id for pair, _ in overlapping(rest, held, shapes)}
    return [pair for pair in rest if pair.id not in straddlers], held


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _count_scenes(pairs: Sequence[Pair]) -> int:
    return len({pair.scene for pair in pairs})


def _blocks(pairs: list[Pair], crop: int, scan: Scan) -> list[Pair]:
    if _count_scenes(pairs) >= _MIN_SCENES or any(
        pair.captions or pair.questions for pair in pairs
    ):
        return pairs
    scenes = defaultdict(list)
    for pair in pairs:
        scenes[pair.scene].append(pair)
    per_side = math.ceil(math.sqrt(_MIN_SCENES / len(scenes)))
    blocks = [block for scene in scenes.values() for block in _cut(scene, per_side, crop, scan)]
    return join_scenes(blocks, scan.extent)


def _cut(scene: list[Pair], per_side: int, crop: int, scan: Scan) -> Iterator[Pair]:
    """Cut along one grid, so that a scene's tiles, windows and years give up the same ground."""
    boxes = np.array([scan.extent(pair) for pair in scene])
    origins = np.array([_origin(pair, scene[0], scan) for pair in scene])
    starts = (origins + boxes[:, :2]).min(axis=0)
    sizes = (origins + boxes[:, :2] + boxes[:, 2:]).max(axis=0) - starts
    side = min(4 * crop, max(_MIN_BLOCK, math.ceil(sizes.max() / per_side)))
    edges = []  # Of the rows, and of the columns.
    for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
        count = math.ceil(size / side)
        edges.append([start + i * size // count for i in range(count + 1)])
    for pair, origin in zip(scene, origins.tolist(), strict=True):
        box = scan.extent(pair)
        spans = (_spans(edges[axis], origin[axis], box[axis], box[axis + 2]) for axis in (0, 1))
        for (row, top, height), (column, left, width) in product(*spans):
            block = replace(pair, scene=f"{pair.scene}#{row},{column}")
            if (window := Window(top, left, height, width)) != box:
                block = replace(block, id=f"{pair.id}#{top},{left}", window=window)
            yield block if sizes.max() > side else pair


def _spans(edges: list[int], origin: int, start: int, length: int) -> list[tuple[int, int, int]]:
    """Along one axis: where each block starts in the scene, and its part of a file's span."""
    spans = []
    for low, high in pairwise(edges):
        first, end = max(low - origin, start), min(high - origin, start + length)
        if end - first >= min(_SLIVER, (length + 1) // 2):
            spans.append((low, first, end - first))
    return spans


def _origin(pair: Pair, first: Pair, scan: Scan) -> tuple[int, int]:
    """Where a pair's files start in its scene: by the map, or by the offsets in its name."""
    own, base = scan.headers[pair.id], scan.headers[first.id]
    if own.transform and base.transform and own.crs == base.crs:
        left, top, _ = np.linalg.solve(base.matrix, own.matrix[:, 2])
        return round(top), round(left)
    offsets = None if pair.window else _OFFSETS.search(pair.id)
    return (int(offsets[1]), int(offsets[2])) if offsets else (0, 0)
