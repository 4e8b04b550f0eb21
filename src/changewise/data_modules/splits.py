"""Carving validation and test splits out of train, where a dataset publishes none."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from changewise.data_modules.config import DataConfig
from changewise.data_modules.windows import partition
from changewise.records import Pair, Window

#: With fewer scenes than this, whole ones are too coarse to set aside, and blocks are used.
_MIN_SCENES = 9
_MIN_BLOCK = 64
BLOCKS_NOTE = (
    "Held-out pairs are blocks of the training scenes. Scores measure accuracy within those "
    "scenes, not on new ones."
)


def carve(pairs: Sequence[Pair], fraction: float) -> tuple[list[Pair], list[Pair]]:
    """Set whole scenes aside by a hash of their names, the same for every seed and machine."""
    scenes = sorted({p.scene for p in pairs}, key=lambda s: hashlib.sha256(s.encode()).digest())
    held = set(scenes[: min(max(1, round(fraction * len(scenes))), len(scenes) - 1)])
    return [p for p in pairs if p.scene not in held], [p for p in pairs if p.scene in held]


def complete_splits(
    splits: dict[str, list[Pair]], config: DataConfig, extent: Callable[[Pair], Window]
) -> tuple[dict[str, list[Pair]], list[str]]:
    """Add the splits that are missing. Also gives any note that results must carry."""
    fractions = {"test": config.test_fraction, "val": config.val_fraction}
    wanted = {name: share for name, share in fractions.items() if share and not splits.get(name)}
    train = splits.get("train")
    if not train or not wanted:
        return splits, []
    blocks = _blocks(train, config.crop, extent)
    notes = [BLOCKS_NOTE] if len(blocks) > len(train) else []
    splits = {**splits, "train": blocks}
    for name, share in wanted.items():
        # Validation is needed to train at all, so test never takes its last chance.
        if name == "val" or len({p.scene for p in splits["train"]}) > len(wanted):
            splits["train"], splits[name] = carve(splits["train"], share)
    return splits, notes


def _blocks(pairs: list[Pair], crop: int, extent: Callable[[Pair], Window]) -> list[Pair]:
    scenes = len({pair.scene for pair in pairs})
    if scenes >= _MIN_SCENES or any(pair.captions or pair.questions for pair in pairs):
        return pairs
    a_side = math.ceil(math.sqrt(_MIN_SCENES / scenes))
    blocks = []
    for pair in pairs:
        whole = extent(pair)
        side = min(4 * crop, max(_MIN_BLOCK, math.ceil(max(whole[2:]) / a_side)))
        windows = partition(whole, side)
        for window in windows:
            # Pairs of one scene, such as its other years, give up the same ground.
            at = f"#{window.top},{window.left}"
            block = replace(pair, id=pair.id + at, scene=pair.scene + at, window=window)
            blocks.append(block if len(windows) > 1 else pair)
    return blocks
