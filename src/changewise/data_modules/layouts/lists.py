"""Splits from list files such as `list/train.txt`."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from changewise.data_modules.annotations import documents
from changewise.data_modules.files import folders
from changewise.data_modules.layouts.names import Vocabulary, fold, squeeze
from changewise.records import SPLITS, Pair, Problem

#: Each line of each list, with the id of the pair that it names.
Lists = dict[Path, dict[str, str | None]]

_HEADERS = {"name", "file", "filename", "image", "imagename", "id", "path", "a", "before"}
_HEADERS |= {"imageid", "imagepath", "filepath", "img", "pair", "pairid", "tile", "scene"}


def find_lists(root: Path, pairs: Sequence[Pair], words: Vocabulary) -> Lists:
    """The list files in the shallowest folder that has any."""
    index = cache(lambda: _index(pairs))
    lists: Lists = {}
    for folder in folders.walk(root):
        for path in folders.list_files(folder, (".txt", ".csv", ".tsv")):
            if not words.split_in(path.stem):
                continue
            lines = (line.strip() for line in documents.read_text(path).splitlines())
            named = {x: _look_up(x, index()) for x in lines if x.strip(",;") and x[0] != "#"}
            is_plain = words.split(re.sub(r"(?i)list|split", "", path.stem))
            # A file such as train_log.txt is a list only if it names a pair.
            if any(named.values()) or (is_plain and path.suffix.lower() == ".txt"):
                lists[path] = named
        if lists:
            break
    return lists


def split_by_lists(
    pairs: Sequence[Pair], lists: Lists, words: Vocabulary
) -> tuple[dict[str, list[Pair]], list[Problem]]:
    """Put each pair in its list's split. Unlisted ones are train, unless train has a list."""
    listed: dict[str, set[str]] = defaultdict(set)
    problems, folder = [], next(iter(lists)).parent
    for path, named in lists.items():
        split = str(words.split_in(path.stem))
        for pair_id in filter(None, named.values()):
            listed[pair_id].add(split)
        if not named:
            message = f"{path} is empty, so it puts no pair in {split}. Fill it in, or remove it."
            problems.append(Problem("unread_file", message, serious=False))
        if unknown := [line for line in named if not (named[line] or _is_header(line))]:
            message = (
                f"{path} lists {folders.name_some(unknown)}, but no single pair has such a name. "
                "Put one pair's name on each line, or restore the images."
            )
            problems.append(Problem("missing_file", message))
    if twice := [f"{name} ({' and '.join(sorted(s))})" for name, s in listed.items() if len(s) > 1]:
        message = (
            f"The lists in {folder} put {folders.name_some(twice)} in more than one split. "
            "Keep each pair in one list."
        )
        problems.append(Problem("leakage", message))
    if lists_train(lists, words) and (unlisted := [p.id for p in pairs if p.id not in listed]):
        message = (
            f"The lists in {folder} leave out {folders.name_some(unlisted)}. "
            "Add a pair to a list to use it."
        )
        problems.append(Problem("unlisted_pair", message, serious=False))
        pairs = [pair for pair in pairs if pair.id in listed]
    splits: dict[str, list[Pair]] = {split: [] for split in SPLITS}
    for pair in pairs:
        splits[max(listed.get(pair.id, ["train"]), key=SPLITS.index)].append(pair)
    return splits, problems


def lists_train(lists: Lists, words: Vocabulary) -> bool:
    return any(words.split_in(path.stem) == "train" for path in lists)


def _is_header(line: str) -> bool:
    return squeeze(re.split(r"[,;\t]", line)[0]) in _HEADERS or squeeze(line.split()[0]) in _HEADERS


def _index(pairs: Sequence[Pair]) -> dict[str, str | None]:
    """Every name by which a list may call a pair. One that fits several pairs gives None."""
    index: dict[str, str | None] = {}
    for pair in pairs:
        for path in (pair.before, pair.after, *pair.label_files):
            for start in (1, 2, 3):
                key = fold("/".join((*path.parts[-start:-1], path.stem)))
                index[key] = pair.id if index.get(key, pair.id) == pair.id else None
    return index | {fold(pair.id): pair.id for pair in pairs}


def _look_up(line: str, index: Mapping[str, str | None]) -> str | None:
    """Find the first column, which may hold spaces and may be a path, in the index."""
    up_to_suffix = re.match(r"(?i).*?\.(?:png|jpe?g|bmp|tiff?)\b", line)
    first_word = up_to_suffix[0] if up_to_suffix else line.split()[0]
    for text in (line, re.split(r"[,;\t|]", line)[0], first_word):
        name = fold(text).strip("\"' ").replace("\\", "/").rstrip("/")
        stem = name.rpartition(".")[0] if name.endswith(folders.IMAGE_SUFFIXES) else name
        parts = stem.split("/")
        for start in range(len(parts)):
            if found := index.get("/".join(parts[start:])):
                return found
    return None
