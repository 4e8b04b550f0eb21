"""OMBRIA: Sentinel-1 and Sentinel-2 tiles before and after floods, with masks and no text.

The layout is `OmbriaS2/{train,test}/{BEFORE,AFTER,MASK}/S2_{before,after,mask}_0001.png`.
"""

import logging
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from changewise.data_modules.config import DataConfig
from changewise.data_modules.files import folders
from changewise.data_modules.layouts import FolderNames, missing_labels, read_published
from changewise.records import Corpus, Pair, Task

log = logging.getLogger(__name__)

HOW_TO_GET = "To get it, run `git clone https://github.com/geodrak/OMBRIA data/ombria`."
SPLIT_NOTE = (
    "OMBRIA's published split is by tile, and 68 of its 70 test tiles border a training tile. "
    "Scores measure accuracy within known floods, not on new ones."
)
VAL_NOTE = "Validation tiles are drawn from among the training tiles, and may border them."

_NAMES = FolderNames(before=("before",), after=("after",), mask=("mask",))
#: Tiles are numbered along each flood's ground. No edge in these runs continues in another tile.
_APART = {*range(269, 313), *range(399, 436), *range(721, 737)}


class Config(DataConfig):
    """`root` chooses the sensor."""

    val_apart: bool


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    """List the tiles. Every task needs the masks, since rules write the text from them."""
    root = _sensor_folder(config.root)
    found = read_published(root, _NAMES)
    if not found.splits:
        expected = "{train,test}/{BEFORE,AFTER,MASK}"
        raise folders.missing_dataset("OMBRIA", config.root, expected, HOW_TO_GET)
    found.splits = {split: list(map(_by_number, pairs)) for split, pairs in found.splits.items()}
    train = [] if "val" in found.splits else found.splits.get("train", [])
    apart, notes = list(filter(_is_apart, train)), [SPLIT_NOTE]
    if config.val_apart and 0 < len(apart) < len(train):
        found.splits |= {"train": [pair for pair in train if not _is_apart(pair)], "val": apart}
    elif train:
        notes.append(VAL_NOTE)
    problems = found.problems + missing_labels(found.pairs, root, required=True)
    return Corpus(config.name, found.splits, tuple(notes), tuple(problems))


def _is_apart(pair: Pair) -> bool:
    number = re.search(r"\d+$", pair.id)
    return number is not None and int(number[0]) in _APART


def _by_number(pair: Pair) -> Pair:
    """Both sensors show the same ground under one number, so they get the same ids."""
    name = re.sub(r"/S[12]_", "/", pair.id)
    return replace(pair, id=name, scene=name)


def _sensor_folder(root: Path) -> Path:
    """Choose the optical set where `root` is above the sensors' folders."""
    for folder in folders.walk(root, depth=2):
        if optical := folders.subfolder(folder, ("ombrias2",)):
            radar = folders.subfolder(folder, ("ombrias1",))
            other = f" For radar, set data.root={radar}." if radar else ""
            log.info("Reading OMBRIA's Sentinel-2 images in %s.%s", optical, other)
            return optical
    return root
