"""Splits that no folder gives: from list files such as `list/train.txt`, or from pairs' names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from changewise.data_modules.annotations import Fields, documents
from changewise.data_modules.files import folders
from changewise.data_modules.layouts.names import Vocabulary, fold, squeeze
from changewise.records import SPLITS, Pair, Problem

_HEADERS = {"name", "file", "filename", "image", "imagename", "id", "path", "a", "before"}
_HEADERS |= {"imageid", "imagepath", "filepath", "img", "pair", "pairid", "tile", "scene"}


def find_lists(root: Path, pairs: Sequence[Pair], words: Vocabulary) -> dict[Path, str]:
    """The list files in the shallowest folder that has any, with their splits."""
    index = cache(lambda: _index(pairs))

    def is_list(path: Path) -> bool:
        """A file such as train_log.txt is one only if it names a pair."""
        if path.suffix.lower() == ".txt" and words.split(re.sub(r"(?i)list|split", "", path.stem)):
            return True
        return any(_look_up(line, index()) for line in _lines(path))

    for folder in folders.walk(root):
        paths = folders.list_files(folder, (".txt", ".csv", ".tsv"))
        named = {path: words.split_in(path.stem) for path in paths}
        if lists := {path: split for path, split in named.items() if split and is_list(path)}:
            return lists
    return {}


def split_by_lists(
    pairs: Sequence[Pair], lists: Mapping[Path, str]
) -> tuple[dict[str, list[Pair]], list[Problem]]:
    """Put each pair in its list's split. Unlisted ones are train, unless train has a list."""
    index, problems = _index(pairs), []
    listed: dict[str, set[str]] = defaultdict(set)
    for path, split in lists.items():
        found = {line: _look_up(line, index) for line in _lines(path)}
        if not found:
            message = f"{path} is empty, so it puts no pair in {split}. Fill it in, or remove it."
            problems.append(Problem("unread_file", message, serious=False))
        for pair_id in filter(None, found.values()):
            listed[pair_id].add(split)
        if unknown := [
            line for line, pair_id in found.items() if not (pair_id or _is_header(line))
        ]:
            message = (
                f"{path} lists {folders.name_some(unknown)}, but no single pair has such a name. "
                "Restore the images, or correct the list."
            )
            problems.append(Problem("missing_file", message))
    splits: dict[str, list[Pair]] = {split: [] for split in SPLITS}
    for pair in pairs:
        if pair.id in listed or "train" not in lists.values():
            splits[max(listed.get(pair.id, ["train"]), key=SPLITS.index)].append(pair)
    unlisted = [p.id for p in pairs if p.id not in listed] if "train" in lists.values() else []
    problems += _list_problems(next(iter(lists)).parent, listed, unlisted)
    return {split: pairs for split, pairs in splits.items() if pairs}, problems


def split_by_prefix(pairs: Sequence[Pair], words: Vocabulary) -> dict[str, list[Pair]]:
    """Follow names such as test_7 if every pair has one. Otherwise all pairs are train."""
    named = [_said(pair, words) for pair in pairs]
    if not all(named):
        return {"train": list(pairs)}
    return {
        split: [pair for pair, name in zip(pairs, named, strict=True) if name == split]
        for split in SPLITS
        if split in named
    }


def misplaced(train: Sequence[Pair], words: Vocabulary) -> Iterator[Problem]:
    """Among pairs that are train only by default, those whose names say otherwise."""
    said = {pair.id: _said(pair, words) for pair in train}
    held_out = [name for name, split in said.items() if split in ("val", "test")]
    if held_out and "train" in said.values():
        unnamed = [name for name, split in said.items() if not split]
        cause = f", since names such as {unnamed[0]} give no split" if unnamed else ""
        yield Problem(
            "unclear_split",
            f"{folders.name_some(held_out)} would be trained on{cause}. Give every name its "
            "split, or use split folders or list files.",
            pairs=tuple(held_out),
        )


def _said(pair: Pair, words: Vocabulary) -> str | None:
    return words.split_in(pair.id.rpartition("/")[2])


def _list_problems(
    folder: Path, listed: Mapping[str, set[str]], unlisted: Sequence[str]
) -> Iterator[Problem]:
    if twice := [f"{name} ({' and '.join(sorted(s))})" for name, s in listed.items() if len(s) > 1]:
        yield Problem(
            "leakage",
            f"The lists in {folder} put {folders.name_some(twice)} in more than one split. "
            "Keep each pair in one list.",
        )
    if unlisted:
        yield Problem(
            "unlisted_pair",
            f"The lists in {folder} leave out {folders.name_some(unlisted)}. "
            "Add a pair to a list to use it.",
            serious=False,
        )


def _lines(path: Path) -> list[str]:
    text = documents.read_text(path)
    is_json = text.lstrip().startswith("[") and path.suffix.lower() == ".txt"
    content = documents.load(path, Fields()) if is_json else text.splitlines()
    lines = (str(line).strip() for line in content)
    return [line for line in lines if line.strip(",;") and not line.startswith("#")]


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
    cell = re.split(r"[,;\t|]", line)[0]
    with_suffix = re.match(r"(?i).*?\.(?:png|jpe?g|bmp|tiff?)\b", line)
    for text in (line, cell, with_suffix[0]) if with_suffix else (line, cell, line.split()[0]):
        name = fold(text).strip("\"' ").replace("\\", "/").rstrip("/")
        parts = (name.rpartition(".")[0] if name.endswith(folders.IMAGE_SUFFIXES) else name).split(
            "/"
        )
        for start in range(len(parts)):
            if found := index.get("/".join(parts[start:])):
                return found
    return None
