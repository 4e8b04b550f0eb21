"""A manifest is a dataset as one table of files and texts, in UTF-8 or UTF-16.

`data.root` is the file, or a folder that holds `manifest.*` or one table whose `before` and `after`
columns name images. A `.json` file holds a list of entries, or `{"pairs": [...]}`. Commands that
write a dataset write `manifest.jsonl`.

A file that was typed by hand may also have:

- a byte-order mark, semicolons or tabs, blank rows, and title rows above the header;
- headers in any case, folder names such as `T1` or `pre_image` as headers, and `name`, `subset` or
  `type` for `id`, `split` or `kind`;
- line breaks and no-break spaces in its texts, which become plain spaces;
- `NA`, `null` or `-` for no file;
- paths with backslashes or the wrong case, and absolute paths from another machine, which are found
  by their last folders.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from changewise.data_modules.annotations import Fields, documents
from changewise.data_modules.annotations.workbooks import WORKBOOK, read_sheets
from changewise.data_modules.files import folders
from changewise.data_modules.layouts import Listing, missing_labels
from changewise.data_modules.manifests.entries import FILES, column, parse_entry
from changewise.data_modules.manifests.merging import merge
from changewise.data_modules.manifests.paths import Locator, relative_path
from changewise.errors import ChangewiseError, check_format_version
from changewise.files import atomic_path
from changewise.records import Origin, Pair, Problem

FORMAT_VERSION = 1
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", WORKBOOK)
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
    rows = _load_rows(path)
    fields = _check_rows(rows, path)
    find, entries, bad = cache(Locator(path.parent).find), [], []
    for number, row in enumerate(rows, start=1):
        try:
            entries.append(parse_entry(row, number, find))
        except documents.BadRecord as error:
            bad.append(f"entry {number} ({error})")
    splits, problems = merge(entries, path)
    if bad:
        problems.insert(0, Problem("bad_entry", f"In {path}, correct {folders.name_some(bad)}."))
    if not splits:
        raise ChangewiseError("\n".join([f"{path} has no pairs.", *(p.message for p in problems)]))
    found = Listing(splits, has_splits="split" in fields.values(), problems=problems)
    # A manifest may give each pair other labels, so only a pair with none is suspect.
    bare = [p for p in found.pairs if not (p.label_files or p.captions or p.questions)]
    found.problems += missing_labels(bare, path.parent, required=any(p.mask for p in found.pairs))
    if unread := [header for header, name in fields.items() if name is None]:
        message = (
            f"{path} has columns that are not read: {folders.name_some(unread)}. If one holds "
            "labels, rename it to mask, caption, question or answer."
        )
        found.problems.append(Problem("unread_column", message, serious=False))
    found.notes += origin_notes({pair.id: pair for pair in found.pairs}.values())
    return found


def origin_notes(pairs: Iterable[Pair]) -> list[str]:
    """What results must say of text that no person wrote or checked."""
    origins = Counter[Origin]()
    for pair in pairs:
        origins.update([c.origin for c in pair.captions] + [q.origin for q in pair.questions])
    return [
        f"{origins[origin]:,} of the {origins.total():,} texts are {how}."
        for origin, how in _UNCHECKED.items()
        if origins[origin]
    ]


def find_manifest(root: Path) -> Path | None:
    """`root` if it is a file, else its manifest.*, else its one table of before and after files."""
    if root.is_file():  # Reading an old workbook gives the advice to save it as CSV.
        return root if root.name.lower().endswith((*SUFFIXES, ".txt", ".xls")) else None
    tables = folders.list_files(root, SUFFIXES)
    # A workbook beside a manifest is most likely what that was exported from.
    books = [path for path in tables if path.suffix.lower() == WORKBOOK]
    found = _manifests([path for path in tables if path not in books]) or _manifests(books)
    if len(found) > 1:
        raise ChangewiseError(
            f"{root} holds several manifests: {folders.name_some([path.name for path in found])}. "
            "Set data.root to the one you mean, or join them in one with a split column."
        )
    return found[0] if found else None


def _manifests(tables: Sequence[Path]) -> list[Path]:
    named = [path for path in tables if path.stem.lower() == "manifest"]
    return named or [path for path in tables if _lists_pairs(path)]


def _line(pair: Pair, split: str, folder: Path) -> dict[str, Any]:
    paths = zip(FILES, (pair.before, pair.after, pair.mask, *(pair.cover or ())), strict=False)
    optional = {
        **{name: relative_path(path, folder) for name, path in paths if path},
        "window": pair.window and [int(number) for number in pair.window],
        "captions": [asdict(caption) for caption in pair.captions],
        "questions": [asdict(question) for question in pair.questions],
    }
    line = {"format_version": FORMAT_VERSION, "id": pair.id, "scene": pair.scene, "split": split}
    return line | {name: value for name, value in optional.items() if value}


def _load_rows(path: Path) -> list[Any]:
    """The entries of a table, a list, JSON Lines, or an object with a list of `pairs`."""
    content = documents.load(path, Fields(), is_column=lambda name: bool(column(name)[0]))
    if not isinstance(content, dict):
        return content if isinstance(content, list) else [content]
    lists = [v for key, v in content.items() if key.lower() == "pairs" and isinstance(v, list)]
    if lists:
        _check_version(content, path)
    return lists[0] if lists else [content]


def _check_version(row: Mapping[str, Any], path: Path) -> None:
    if (version := row.get("format_version")) is not None:
        number = str(version).removesuffix(".0")
        check_format_version(int(number) if number.isdecimal() else None, FORMAT_VERSION, path)


def _check_rows(rows: Sequence[Any], path: Path) -> dict[str, str | None]:
    """Refuse what is no manifest of this version. Returns the field that each header stands for."""
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise ChangewiseError(
                f"Entry {number} of {path} is not an object with before and after. "
                "A manifest is a table, a .json list of objects, or .jsonl with one a line."
            )
        _check_version(row, path)
    fields = {header: column(header)[0] for header in chain.from_iterable(rows)}
    if missing := [date for date in ("before", "after") if date not in fields.values()]:
        found = f"It has {folders.name_some(fields, 12)}" if fields else "It has no entries"
        raise ChangewiseError(
            f"{path} has no filled {' or '.join(missing)} column. {found}. "
            "Put the images' paths under the headers before and after."
        )
    return fields


def _lists_pairs(path: Path) -> bool:
    """Whether both dates' columns hold image files, and not, say, the days they were taken."""
    try:
        if path.suffix.lower() == WORKBOOK and not _has_date_columns(path):
            return False  # It may have errors and several tables, which a manifest may not.
        rows = [row for row in _load_rows(path)[:100] if isinstance(row, dict)]
    except ChangewiseError as error:  # Passing over a manifest would drop its texts and splits.
        raise ChangewiseError(f"{error} If it is no manifest, move it away.") from error
    cells = ((header, str(cell).lower()) for row in rows for header, cell in row.items())
    filled = {column(header)[0] for header, cell in cells if cell.endswith(folders.IMAGE_SUFFIXES)}
    return {"before", "after"} <= filled


def _has_date_columns(workbook: Path) -> bool:
    rows = (row for sheet in read_sheets(workbook) for row in sheet.rows[:100])
    return any({"before", "after"} <= {column(cell)[0] for cell in row} for row in rows)
