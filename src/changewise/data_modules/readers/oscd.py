"""OSCD: 24 Sentinel-2 pairs of cities, with masks of urban change.

It comes as three folders, whose names end in `Images`, `Train Labels` and `Test Labels`. A date is
the folder `<city>/imgs_{1,2}_rect`, with one file a band, and a mask is `<city>/cm/cm.png`.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from changewise.data_modules.config import DataConfig
from changewise.data_modules.files import folders
from changewise.data_modules.layouts import missing_labels
from changewise.records import Corpus, Pair, Problem, Task

#: The published split, which holds however a copy arranges its folders.
TEST_CITIES = {
    "brasilia", "chongqing", "dubai", "lasvegas", "milano",
    "montpellier", "norcia", "rio", "saclay_w", "valencia",
}  # fmt: skip
_DATES = ("imgs_1_rect", "imgs_2_rect")


def read(config: DataConfig, tasks: Collection[Task]) -> Corpus:
    from changewise.data_modules.checks.scan import subset_remark  # slow to import

    places = list(folders.walk(config.root, depth=folders.MAX_DEPTH + 1))
    before, after = (_by_city(p for p in places if p.name.lower() == name) for name in _DATES)
    if not (cities := sorted(before.keys() & after.keys())):
        expected = "<city>/imgs_{1,2}_rect"
        raise folders.missing_dataset("OSCD", config.root, expected, f"See {config.homepage}.")
    labels = _by_city(place for place in places if place.name.lower() == "cm" and _mask(place))
    splits: dict[str, list[Pair]] = {"train": [], "test": []}
    for city in cities:
        mask = _mask(labels[city]) if city in labels else None
        pair = Pair(city, city, before[city], after[city], mask)
        splits[_split(city, mask, config.root)].append(pair)
    problems = missing_labels(splits["train"] + splits["test"], config.root, required=True)
    problems += _lone_cities(before, after)
    if absent := sorted(labels.keys() - {*before, *after}):
        problems.append(subset_remark(config, f"the images of {folders.name_some(absent)}"))
    filled = {split: pairs for split, pairs in splits.items() if pairs}
    return Corpus(config.name, filled, problems=tuple(problems))


def _by_city(places: Iterator[Path]) -> dict[str, Path]:
    """Of two copies of a city, the shallower one counts."""
    return {place.parent.name.lower(): place for place in reversed(list(places))}


def _mask(folder: Path) -> Path | None:
    """Only the PNG will do: the TIFF beside it holds 1 and 2."""
    return next((p for p in folders.list_files(folder, (".png",)) if p.stem.lower() == "cm"), None)


def _split(city: str, mask: Path | None, root: Path) -> str:
    """The labels' folder tells the split where it is called by one."""
    above = mask.relative_to(root).parts[:-3] if mask else ()
    for name in reversed(above):
        if match := re.search(r"(?i)(train|test)(?:[-_ ]?labels)?$", name):
            return match[1].lower()
    return "test" if city in TEST_CITIES else "train"


def _lone_cities(before: Mapping[str, Path], after: Mapping[str, Path]) -> Iterator[Problem]:
    if lone := sorted(before.keys() ^ after.keys()):
        yield Problem(
            "missing_partner",
            f"OSCD needs both {' and '.join(_DATES)} for {folders.name_some(lone)}. "
            "Unpack the Images archive again.",
        )
