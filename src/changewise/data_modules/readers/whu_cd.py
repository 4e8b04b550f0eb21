"""WHU-CD marks building change in Christchurch.

One official download has `{2012,2016}/whole_image` with `change_label`. The other has `before`,
`after` and `change label`. Only these mosaics are read. The other files that say `label` mark each
date's buildings, and the official tiles have no change masks.
"""

from collections.abc import Collection
from pathlib import Path

from changewise.data_modules.files import folders
from changewise.data_modules.manifests.table import find_manifest
from changewise.data_modules.readers import folder
from changewise.records import Corpus, Pair, Task

Config = folder.Config

SPLIT_NOTE = "The split is the publishers': train and test are two parts of one mosaic."


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    for top in () if find_manifest(config.root) else folders.walk(config.root):
        if (top / "2012/whole_image").is_dir() or (top / "2012/splited_images").is_dir():
            splits = {split: [_part(top, split)] for split in ("train", "test")}
            return Corpus(config.name, splits, (SPLIT_NOTE,))
        if (top / "before/before_label.tif").exists():
            files = ("before/before.tif", "after/after.tif", "change label/change_label.tif")
            before, after, mask = (top / name for name in files)
            return Corpus(config.name, {"train": [Pair("mosaic", "mosaic", before, after, mask)]})
    return folder.read(config, tasks)


def _part(top: Path, split: str) -> Pair:
    before, after = (top / f"{x}/whole_image/{split}/image/{x}_{split}.tif" for x in (2012, 2016))
    name = f"{split}/mosaic"
    return Pair(name, name, before, after, top / f"change_label/{split}/change_label.tif")
