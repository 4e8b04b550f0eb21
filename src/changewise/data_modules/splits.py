"""Carving validation and test splits out of train, and taking a fraction of what is left."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from changewise.data_modules.config import DataConfig
from changewise.data_modules.leakage import join_scenes
from changewise.data_modules.survey import Survey
from changewise.records import Pair, Window

#: With fewer scenes than this, whole ones are too coarse to set aside, and blocks are used.
_MIN_SCENES = 9
_MIN_BLOCK = 64
#: A strip this thin, where a block's edge grazes a tile, is left out.
_SLIVER = 16
_OFFSETS = re.compile(r"_(?!(?:19|20)\d\d_(?:19|20)\d\d$)(\d{4})_(\d{4})$")
BLOCKS_NOTE = (
    "Held-out pairs are blocks of the training scenes. Scores measure accuracy within those "
    "scenes, not on new ones."
)


def carve(pairs: Sequence[Pair], fraction: float) -> tuple[list[Pair], list[Pair]]:
    """Set whole scenes aside by a hash of their names, the same for every seed and machine."""
    scenes = sorted({p.scene for p in pairs}, key=lambda s: hashlib.sha256(s.encode()).digest())
    held = set(scenes[: min(max(1, round(fraction * len(scenes))), len(scenes) - 1)])
    return [p for p in pairs if p.scene not in held], [p for p in pairs if p.scene in held]


def take_fraction(pairs: Sequence[Pair], share: float, seed: int) -> tuple[list[Pair], list[Pair]]:
    """The pairs that keep their labels, and the rest without any. Smaller shares are subsets."""
    ranked = sorted(pairs, key=lambda pair: hashlib.sha256(f"{seed} {pair.id}".encode()).digest())
    kept = {pair.id for pair in ranked[: max(1, round(share * len(pairs)))]}
    bare = (Pair(p.id, p.scene, p.before, p.after, window=p.window) for p in pairs)
    return [p for p in pairs if p.id in kept], [p for p in bare if p.id not in kept]


def complete_splits(
    splits: dict[str, list[Pair]], config: DataConfig, found: Survey
) -> tuple[dict[str, list[Pair]], list[str]]:
    """Add the splits that are missing. Also gives any note that results must carry."""
    fractions = {"test": config.test_fraction, "val": config.val_fraction}
    wanted = {name: share for name, share in fractions.items() if share and not splits.get(name)}
    train = splits.get("train")
    if not train or not wanted:
        return splits, []
    scenes = join_scenes(train, found.extent)
    parts = _blocks(scenes, config.crop, found)
    if _count(parts) == 1:  # One scene that cannot be cut gives up whole pairs.
        parts = join_scenes([replace(pair, scene=pair.id) for pair in train], found.extent)
    notes = [BLOCKS_NOTE] if _count(parts) > _count(scenes) else []
    splits = {**splits, "train": parts}
    for name, share in wanted.items():
        # Validation is needed to train at all, so test never takes its last chance.
        if name == "val" or _count(splits["train"]) > len(wanted):
            splits["train"], splits[name] = carve(splits["train"], share)
    return splits, notes


def _count(pairs: Sequence[Pair]) -> int:
    return len({pair.scene for pair in pairs})


def _blocks(pairs: list[Pair], crop: int, found: Survey) -> list[Pair]:
    if _count(pairs) >= _MIN_SCENES or any(pair.captions or pair.questions for pair in pairs):
        return pairs
    scenes = defaultdict(list)
    for pair in pairs:
        scenes[pair.scene].append(pair)
    a_side = math.ceil(math.sqrt(_MIN_SCENES / len(scenes)))
    blocks = [block for scene in scenes.values() for block in _cut(scene, a_side, crop, found)]
    return join_scenes(blocks, found.extent)


def _cut(scene: list[Pair], a_side: int, crop: int, found: Survey) -> Iterator[Pair]:
    """Cut along one grid, so that a scene's tiles, windows and years give up the same ground."""
    extents = [found.extent(pair) for pair in scene]
    origins = [_origin(pair, scene[0], found) for pair in scene]
    placed = list(zip(extents, origins, strict=True))
    starts = [min(box[axis] + at[axis] for box, at in placed) for axis in (0, 1)]
    sizes = [max(box[i] + box[i + 2] + at[i] for box, at in placed) - starts[i] for i in (0, 1)]
    side = min(4 * crop, max(_MIN_BLOCK, math.ceil(max(sizes) / a_side)))
    edges = [
        [start + i * size // count for i in range(count + 1)]
        for start, size in zip(starts, sizes, strict=True)
        for count in [math.ceil(size / side)]
    ]
    for pair, (box, at) in zip(scene, placed, strict=True):
        spans = (_spans(edges[axis], at[axis], box[axis], box[axis + 2]) for axis in (0, 1))
        for (row, top, height), (column, left, width) in product(*spans):
            block = replace(pair, scene=f"{pair.scene}#{row},{column}")
            if (window := Window(top, left, height, width)) != box:
                block = replace(block, id=f"{pair.id}#{top},{left}", window=window)
            yield block if max(map(len, edges)) > 2 else pair


def _spans(edges: list[int], origin: int, start: int, length: int) -> list[tuple[int, int, int]]:
    """Along one axis: where each block starts in the scene, and its part of a file's span."""
    spans = []
    for low, high in pairwise(edges):
        first, end = max(low - origin, start), min(high - origin, start + length)
        if end - first >= min(_SLIVER, (length + 1) // 2):
            spans.append((low, first, end - first))
    return spans


def _origin(pair: Pair, first: Pair, found: Survey) -> tuple[int, int]:
    """Where a pair's files start in its scene: by the map, or by the offsets in its name."""
    own, base = found.headers[pair.id], found.headers[first.id]
    if own.transform and base.transform and own.crs == base.crs:
        left, top, _ = np.linalg.solve(base.matrix, own.matrix[:, 2])
        return round(top), round(left)
    offsets = None if pair.window else _OFFSETS.search(pair.id)
    return (int(offsets[1]), int(offsets[2])) if offsets else (0, 0)
