"""This reader takes folders of images, or a manifest.

It also reads the published datasets that differ from these only in their names.
"""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from changewise.data_modules.checks.scan import has_publisher, subset_remark
from changewise.data_modules.config import DataConfig, as_typed
from changewise.data_modules.files import folders
from changewise.data_modules.layouts import (
    FolderNames,
    Listing,
    lists,
    missing_labels,
    possible_dates,
    read_layout,
)
from changewise.data_modules.layouts.names import DATES, Vocabulary
from changewise.data_modules.manifests import table as manifest
from changewise.errors import ChangewiseError
from changewise.records import SPLITS, Corpus, Pair, Problem, Task

_TABLES = (*manifest.SUFFIXES, ".xls", ".parquet", *folders.VECTOR_SUFFIXES)


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"It is not a regular expression: {error}") from error
    return pattern


class Config(DataConfig):
    folders: FolderNames
    scene_pattern: Annotated[str, AfterValidator(_check_pattern)] | None


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    table = manifest.find_manifest(config.root)
    found = manifest.read_manifest(table) if table else _read_folders(config)
    splits = found.splits if table else _with_scenes(found.splits, config.scene_pattern)
    return Corpus(config.name, splits, tuple(found.notes), tuple(found.problems))


def _read_folders(config: Config) -> Listing:
    root, words = config.root, Vocabulary(config.folders)
    found = read_layout(root, config.folders)
    if not found.splits and not any(x.kind == "unsupported_format" for x in found.problems):
        raise _nothing_found(config)
    found.require_pairs()
    list_files = {} if found.has_splits else lists.find_lists(root, found.pairs, words)
    has_train_list = lists.lists_train(list_files, words)
    if list_files:
        found.splits, problems = lists.split_by_lists(found.pairs, list_files, words)
        # Where the lists place every pair that is here, they only name more than are here.
        is_subset = has_train_list and {problem.kind for problem in problems} == {"missing_file"}
        if is_subset and has_publisher(config):
            problems = [subset_remark(config, "some of the pairs that its lists name")]
        found.problems += problems
        found.require_pairs()
    if not has_train_list:
        _split_by_names(found, words, config, may_move=not (found.has_splits or list_files))
    used = {*list_files, *(path for pair in found.pairs for path in pair.label_files)}
    found.problems += [*missing_labels(found.pairs, root), *_unread_tables(root, used)]
    return found


def _split_by_names(found: Listing, words: Vocabulary, config: Config, may_move: bool) -> None:
    """Follow names such as test_7 if all have one, or else report those that would be ignored."""
    unplaced = [p for p in found.splits.get("train", ()) if not p.id.startswith("train/")]
    said = {pair.id: words.split_in(pair.id.rpartition("/")[2]) for pair in unplaced}
    splits = set(said.values())
    if may_move and None not in splits:
        found.splits = {x: [p for p in unplaced if said[p.id] == x] for x in SPLITS if x in splits}
        # One's own test_area_1 and test_area_2 are names, and leave nothing to train on.
        if "train" not in splits and config.test_fraction and not config.homepage:
            found.splits = {"train": found.pairs}
    elif "train" in splits and (held_out := [x for x in said if said[x] in ("val", "test")]):
        unnamed = [name for name, split in said.items() if not split]
        cause = f", since names such as {unnamed[0]} give no split" if unnamed else ""
        message = (
            f"{folders.name_some(held_out)} would be trained on{cause}. Give every name its "
            "split, or use split folders or list files."
        )
        found.problems.append(Problem("unclear_split", message, pairs=tuple(held_out)))


def _nothing_found(config: Config) -> ChangewiseError:
    root = config.root
    advice = (
        "It needs folders such as A, B and label, files such as x_pre.tif and x_post.tif, or a "
        "manifest. For other names, set data.folders.before, data.folders.after and "
        "data.folders.mask."
    )
    if dates := possible_dates(root, config.folders):
        advice = _name_the_dates(dates)
    elif names := [folder.name for folder in folders.subfolders(root)]:
        advice += f" Its folders are {folders.name_some(names, 12)}."
    if config.homepage:
        advice = f"To get it, see {config.homepage}." + f" {advice}" * bool(dates)
    name = "the data" if config.name == "folder" else config.name
    return folders.missing_dataset(name, root, "before and after", advice)


def _name_the_dates(names: Sequence[str]) -> str:
    """Which date is the earlier cannot be told from a name, so the user has to say."""
    words = (f"data.folders.{x}={as_typed(name)}" for x, name in zip(DATES, names, strict=False))
    advice = (
        f"Its images are in {folders.name_some(names, 12)}. Name the folders of the earlier and "
        f"the later date. If those are {names[0]} and {names[1]}, add: {shlex.join(words)}"
    )
    return advice + "\nName a folder of masks with data.folders.mask=NAME." * (len(names) > 2)


def _with_scenes(splits: Mapping[str, list[Pair]], pattern: str | None) -> dict[str, list[Pair]]:
    """Give the crops of a scene its name: the pattern's first group, or else all it matches."""
    if pattern is None:
        return dict(splits)
    names = {p.id: p.id.removeprefix(f"{split}/") for split, pairs in splits.items() for p in pairs}
    # Where each split folder counts from 1 again, one name in two splits is two scenes.
    if len(set(names.values())) < len(names):
        names = {name: name for name in names}
    return {
        split: [replace(p, scene=scene_in(names[p.id], pattern) or p.scene) for p in pairs]
        for split, pairs in splits.items()
    }


def scene_in(path: str, pattern: str) -> str | None:
    site, slash, name = path.rpartition("/")
    match = re.search(pattern, name)
    return site + slash + (next(filter(None, match.groups()), None) or match[0]) if match else None


def _unread_tables(root: Path, used: Collection[Path]) -> Iterator[Problem]:
    """Text or polygons beside the images would otherwise be missed without a word."""
    paths = [path for path in folders.find_files(root, (*_TABLES, ".txt")) if path not in used]
    if names := [path.relative_to(root).as_posix() for path in paths if _may_hold_labels(path)]:
        yield Problem(
            "unread_file",
            f"{root} holds files that may be annotations and are not read: "
            f"{folders.name_some(names)}. To use captions or questions, list them in a manifest. "
            "To use polygons, set data.folders.mask to the name of their file or folder.",
            serious=False,
        )


def _may_hold_labels(path: Path) -> bool:
    name = f"{path.parent.name}/{path.name}".lower()
    if name.endswith(".txt"):
        return bool(re.search(r"caption|question", name))
    return not name.endswith("_disaster.json")  # xBD's polygons are read, or repeat its masks.
