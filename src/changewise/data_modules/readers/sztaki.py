"""SZTAKI AirChange: 13 aerial pairs with masks, as `{Szada,Tiszadob}/<n>/{im1,im2,gt}.bmp`.

Papers test on the top-left corner of two pairs, and train on everything else.
"""

import re
from collections.abc import Collection
from dataclasses import replace

from changewise.data_modules.config import DataConfig
from changewise.data_modules.files import folders
from changewise.data_modules.layouts import FolderNames, missing_labels, read_layout
from changewise.errors import ChangewiseError
from changewise.records import Corpus, Pair, Task, Window

TEST_WINDOW = Window(top=0, left=0, height=448, width=784)
#: The pairs that hold a test window, and the split in which each is also scored alone.
TEST_SCENES = {"Szada/1": "test_szada", "Tiszadob/3": "test_tiszadob"}
SPLIT_NOTE = (
    "SZTAKI's published test crops are corners of Szada/1 and Tiszadob/3, and the rest of those "
    "scenes is in train. Scores measure accuracy within known scenes, not on new ones."
)

_NAMES = FolderNames(before=("im1",), after=("im2",), mask=("gt",), train=(), val=(), test=())


def read(config: DataConfig, tasks: Collection[Task]) -> Corpus:
    from changewise.data_modules.checks.scan import subset_remark  # slow to import

    found = read_layout(config.root, _NAMES)
    if not found.splits:
        expected = "{Szada,Tiszadob}/<n>"
        raise folders.missing_dataset("SZTAKI", config.root, expected, f"See {config.homepage}.")
    found.require_pairs()
    splits: dict[str, list[Pair]] = {"train": [], "test": []}
    for pair in sorted(map(_by_site, found.pairs), key=lambda pair: pair.id):
        if pair.id in TEST_SCENES:
            test, *rest = _cut(pair)
            splits["train"] += rest
            splits["test"].append(test)
            splits[TEST_SCENES[pair.id]] = [test]
        else:
            splits["train"].append(pair)
    problems = found.problems + missing_labels(splits["train"] + splits["test"], config.root, True)
    if absent := [scene for scene, split in TEST_SCENES.items() if split not in splits]:
        problems.append(subset_remark(config, f"the test pair {' and '.join(absent)}"))
    filled = {split: pairs for split, pairs in splits.items() if pairs}
    return Corpus(config.name, filled, (SPLIT_NOTE,), tuple(problems))


def _by_site(pair: Pair) -> Pair:
    """Name a pair as papers do, whatever the wrappers and the letter case."""
    folder = pair.before.parent
    is_numbered = re.fullmatch(r"\d+", folder.name)
    name = (f"{folder.parent.name}/{int(folder.name)}" if is_numbered else folder.name).capitalize()
    return replace(pair, id=name, scene=name)


def _cut(pair: Pair) -> list[Pair]:
    """The test window, then the L-shaped remainder as a strip to its right and one below."""
    from changewise.data_modules.files.rasters import read_header  # slow to import

    _, _, height, width = read_header(pair.before).window
    rows, columns = TEST_WINDOW.height, TEST_WINDOW.width
    if width <= columns or height <= rows:
        raise ChangewiseError(
            f"{pair.before} is {width}x{height}, and the published split needs the 952x640 "
            "original. Download it again, or read this copy with data=folder."
        )
    windows = {
        "test": TEST_WINDOW,
        "right": Window(0, columns, rows, width - columns),
        "below": Window(rows, 0, height - rows, width),
    }
    return [replace(pair, id=f"{pair.id}/{name}", window=part) for name, part in windows.items()]
