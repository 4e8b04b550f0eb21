"""OMBRIA: Sentinel-1 and Sentinel-2 tiles before and after floods, with masks and no text.

The layout is `OmbriaS2/{train,test}/{BEFORE,AFTER,MASK}/S2_{before,after,mask}_0001.png`.
"""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from changewise.data_modules import folders
from changewise.data_modules.config import DataConfig
from changewise.records import Corpus, Task

log = logging.getLogger(__name__)

HOW_TO_GET = "To get it, run `git clone https://github.com/geodrak/OMBRIA data/ombria`."
SPLIT_NOTE = (
    "OMBRIA's published split is by tile, and 68 of its 70 test tiles border a training tile. "
    "Scores measure accuracy within known floods, not on new ones."
)


class Config(DataConfig):
    """OMBRIA has no keys of its own: `root` chooses the sensor."""


def tile_number(stem: str) -> str:
    """The number that a tile's three files share: 0001 of S2_before_0001."""
    match = re.search(r"(?:^|_)(\d+)$", stem)
    return f"{int(match[1]):04d}" if match else stem


LAYOUT = folders.Layout(before=("before",), after=("after",), mask=("mask",), key=tile_number)


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    """List the tiles. Every task needs the masks, since rules write the text from them."""
    found = folders.find_splits(_sensor_folder(config.root), LAYOUT)
    if not found:
        expected = "{train,test}/{BEFORE,AFTER,MASK}"
        raise folders.missing_dataset("OMBRIA", config.root, expected, HOW_TO_GET)
    splits = {split: folders.read_pairs(split, folder, LAYOUT) for split, folder in found.items()}
    return Corpus("ombria", splits, (SPLIT_NOTE,))


def _sensor_folder(root: Path) -> Path:
    """Choose the optical set where `root` is above the sensors' folders."""
    for folder in folders.walk(root, depth=2):
        if optical := folders.subfolder(folder, ("ombrias2",)):
            radar = folders.subfolder(folder, ("ombrias1",))
            other = f" For radar, set data.root={radar}." if radar else ""
            log.info("Reading OMBRIA's Sentinel-2 images in %s.%s", optical, other)
            return optical
    return root
