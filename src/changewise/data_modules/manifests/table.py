"""Manifests: a dataset as one table of files and texts. The schema is in docs/own-data.md."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from changewise.data_modules.annotations import Fields, documents
from changewise.data_modules.files import folders
from changewise.data_modules.layouts import Listing, missing_labels
from changewise.data_modules.manifests.entries import FILES, BadEntry, column, parse_entry
from changewise.data_modules.manifests.merging import Merger
from changewise.data_modules.manifests.paths import relative_path
from changewise.errors import ChangewiseError, check_format_version
from changewise.files import atomic_path
from changewise.records import Caption, Origin, Pair, Problem, Question

FORMAT_VERSION = 1
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_UNCHECKED: dict[Origin, str] = {
    "model": "model-labelled, and no person has reviewed them",
    "rule": "rule-generated from the masks",
}


def write_manifest(path: Path, splits: Mapping[str, Sequence[Pair]]) -> None:
    """Write JSON Lines, one pair a line, which `read_manifest` gives back exactly."""
    folder = path.absolute().parent
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for split, pairs in splits.items():
            for pair in pairs:
                file.write(json.dumps(_line(pair, split, folder), ensure_ascii=False) + "\n")


def read_manifest(path: Path) -> Listing:
    """Read the pairs, which are all in train if no entry names a split. No image is opened."""
    path = path.absolute()
    rows = _rows(_load(path), path)
    headers = list(dict.fromkeys(chain.from_iterable(rows)))
    _require_dates(headers, path)
    merger, bad = Merger(path), []
    for number, row in enumerate(rows, start=1):
        try:
            merger.add(parse_entry(row), number)
        except BadEntry as error:
            bad.append(f"entry {number} ({error})")
    splits, problems = merger.finish()
    if bad:
        message = f"In {path}, correct {folders.name_some(bad)}."
        problems.insert(0, Problem("bad_entry", message))
    if not splits:
        raise ChangewiseError("\n".join([f"{path} has no pairs.", *(p.message for p in problems)]))
    problems += _unlabelled(splits, path.parent)
    problems += _unread_columns(headers, path)
    found = Listing(splits, has_splits="split" in _fields(headers), problems=problems)
    found.notes += origin_notes({pair.id: pair for pair in found.pairs}.values())
    return found


def origin_notes(pairs: Iterable[Pair]) -> list[str]:
    """What results must say of text that no person wrote or checked."""
    origins = Counter(text.origin for p in pairs for text in _texts(p))
    return [
        f"{origins[origin]:,} of the {origins.total():,} texts are {how}."
        for origin, how in _UNCHECKED.items()
        if origins[origin]
    ]


def find_manifest(root: Path) -> Path | None:
    """`root` if it is a file, else its manifest.*, else its one table of before and after files."""
    if root.is_file():  # Reading a workbook gives the advice to save it as CSV.
        return root if root.name.lower().endswith((*SUFFIXES, ".txt", ".xlsx", ".xls")) else None
    tables = folders.list_files(root, SUFFIXES)
    found = [path for path in tables if path.stem.lower() == "manifest"]
    found = found or [path for path in tables if _lists_pairs(path)]
    if len(found) > 1:
        raise ChangewiseError(
            f"{root} holds several manifests: {folders.name_some([path.name for path in found])}. "
            "Set data.root to the one you mean, or join them in one with a split column."
        )
    return found[0] if found else None


def _texts(pair: Pair) -> list[Caption | Question]:
    return [*pair.captions, *pair.questions]


def _line(pair: Pair, split: str, folder: Path) -> dict[str, Any]:
    paths = zip(FILES, (pair.before, pair.after, pair.mask, *(pair.cover or ())), strict=False)
    optional = {
        "window": pair.window and [int(number) for number in pair.window],
        "captions": [{"text": c.text, "origin": c.origin} for c in pair.captions],
        "questions": [
            {"id": q.id, "text": q.text, "answer": q.answer, "kind": q.kind, "origin": q.origin}
            for q in pair.questions
        ],
    }
    return {
        "format_version": FORMAT_VERSION,
        "id": pair.id,
        "scene": pair.scene,
        "split": split,
        **{name: relative_path(path, folder) for name, path in paths if path},
        **{name: value for name, value in optional.items() if value},
    }


def _load(path: Path) -> Any:
    return documents.load(path, Fields(), is_column=lambda name: bool(column(name)))


def _rows(content: Any, path: Path) -> list[dict[str, Any]]:
    """The entries of a table, a list, JSON Lines, or an object with a list of `pairs`."""
    rows = content if isinstance(content, list) else [content]
    _check_versions(rows, path)
    if isinstance(content, dict):
        lists = [v for k, v in content.items() if k.lower() == "pairs" and isinstance(v, list)]
        rows = lists[0] if lists else rows
        _check_versions(rows, path)
    if odd := [number for number, row in enumerate(rows, start=1) if not isinstance(row, dict)]:
        raise ChangewiseError(
            f"Entry {odd[0]} of {path} is not an object with before and after. "
            "A manifest is a .csv table, a .json list of objects, or .jsonl with one a line."
        )
    return rows


def _check_versions(rows: Sequence[Any], path: Path) -> None:
    found = {str(row.get("format_version")) for row in rows if isinstance(row, dict)}
    for version in sorted(found - {"None"}):
        number = version.removesuffix(".0")
        check_format_version(int(number) if number.isdecimal() else None, FORMAT_VERSION, path)


def _fields(headers: Sequence[str]) -> set[str]:
    return {key[0] for key in map(column, headers) if key}


def _require_dates(headers: Sequence[str], path: Path) -> None:
    if missing := [date for date in ("before", "after") if date not in _fields(headers)]:
        found = f"It has {folders.name_some(headers, 12)}" if headers else "It has no entries"
        raise ChangewiseError(
            f"{path} has no filled {' or '.join(missing)} column. {found}. "
            "Put the images' paths under the headers before and after."
        )


def _lists_pairs(path: Path) -> bool:
    """Whether both dates' columns hold image files, and not, say, the days they were taken."""
    try:
        content = _load(path)
    except ChangewiseError as error:  # Passing over a manifest would drop its texts and splits.
        raise ChangewiseError(f"{error} If it is no manifest, move it away.") from error
    try:
        rows = _rows(content, path)[:100]
    except ChangewiseError:
        return False
    cells = ((column(name), str(cell).lower()) for row in rows for name, cell in row.items())
    filled = {key[0] for key, cell in cells if key and cell.endswith(folders.IMAGE_SUFFIXES)}
    return {"before", "after"} <= filled


def _unlabelled(splits: Mapping[str, Sequence[Pair]], folder: Path) -> list[Problem]:
    """A manifest may give each pair other labels, so only a pair with none is suspect."""
    pairs = [pair for pairs in splits.values() for pair in pairs]
    bare = [p for p in pairs if not (p.label_files or p.captions or p.questions)]
    return missing_labels(bare, folder, required=any(pair.mask for pair in pairs))


def _unread_columns(headers: Sequence[str], path: Path) -> Iterator[Problem]:
    if unread := [name for name in headers if not column(name)]:
        yield Problem(
            "unread_column",
            f"{path} has columns that are not read: {folders.name_some(unread)}. If one holds "
            "labels, rename it to mask, caption, question or answer.",
            serious=False,
        )
