"""Loading JSON, JSON Lines, CSV, workbooks and plain text as editors and spreadsheets save them."""

import ast
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path
from typing import Any

from changewise.data_modules.annotations.fields import Fields, resolve_key
from changewise.data_modules.annotations.workbooks import WORKBOOK, read_sheets
from changewise.data_modules.files.folders import name_some
from changewise.data_modules.limits import MAX_ANNOTATION_BYTES
from changewise.errors import ChangewiseError

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt")
#: A spreadsheet may have a title and notes above its header.
_MAX_TITLE_ROWS = 10
_MAX_DEPTH = 50
_TOO_DEEP = f"is nested over {_MAX_DEPTH} levels deep. Take its texts out of the extra brackets."
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
_NOT_JSON = {"```": "a code fence", "//": "a comment", "/*": "a comment", "#": "a comment"}


class BadRecord(Exception):
    """One record cannot be read. Whoever catches this adds the file and the place."""

    def __init__(self, cause: str, kind: str = "bad_entry") -> None:
        super().__init__(cause)
        self.kind = kind


def load(
    path: Path,
    fields: Fields,
    is_column: Callable[[str], bool] | None = None,
    blanks: bool = False,
) -> Any:
    """Read a file into lists, dicts and scalars. A table becomes a list of dicts.

    Its header is the row with the most names that `is_column` knows, or else that `fields` does.
    Its empty cells are left out, unless `blanks` asks for them.
    """

    def is_field(name: str) -> bool:
        return resolve_key(name, fields).role not in ("", "group")

    suffix = path.suffix.lower()
    if suffix == WORKBOOK:
        return _checked(_parse_workbook(path, is_column or is_field, blanks), path)
    text = read_text(path)
    if suffix in (".csv", ".tsv"):
        return _checked(_parse_table(text, path, is_column or is_field, blanks), path)
    if suffix == ".txt" and not text.lstrip().startswith(("{", "[", "```")):
        return text.splitlines()
    return _checked(_parse_json(text, path), path)


def read_text(path: Path) -> str:
    """A user's file, which is UTF-8 or UTF-16. No other encoding can be told from its bytes."""
    try:
        if (size := path.stat().st_size) > MAX_ANNOTATION_BYTES:
            raise ChangewiseError(
                f"{path} has {size:,} bytes, and the limit for a manifest or annotation file is "
                f"{MAX_ANNOTATION_BYTES:,}. Split it into several datasets and mix them."
            )
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ChangewiseError(f"Cannot read {path}: {error.strerror}. Restore it.") from error
    except UnicodeDecodeError as error:
        raise ChangewiseError(
            f'{path} is not UTF-8 or UTF-16 text. Save it as UTF-8 (in Excel, "CSV UTF-8").'
        ) from error


def _checked(content: Any, path: Path) -> Any:
    """Refuse what JSON can spell, and the code that walks or writes it cannot take."""
    level = [content]
    for _ in range(_MAX_DEPTH):
        texts = "".join(item for item in level if isinstance(item, str))
        if half := _HALF_CHARACTER.search(texts):
            text = next(item for item in level if isinstance(item, str) and half[0] in item)
            raise ChangewiseError(
                f"{path} has half of a character, {half[0]!a}, in {text[:60]!a}. Remove it."
            )
        lists = ([*item, *item.values()] if isinstance(item, dict) else item for item in level)
        if not (level := [child for item in lists if isinstance(item, list) for child in item]):
            return content
    raise ChangewiseError(f"{path} {_TOO_DEEP}")


def _parse_json(text: str, path: Path) -> Any:
    """Parse one value, or several in a row: the extension often says the other."""

    def without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(items)
        if len(record) < len(items) and any(record[key] != value for key, value in items):
            key = next(key for key, value in items if record[key] != value)
            raise ChangewiseError(
                f'{path} has the key "{key}" twice in one object, so one value would be lost. '
                "Merge the two, or give each split its own file."
            )
        return record

    decoder = json.JSONDecoder(object_pairs_hook=without_repeats, strict=False)
    values, end = [], 0
    try:
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            value, end = decoder.raw_decode(text, space.end())
            values.append(value)
    except RecursionError as error:
        raise ChangewiseError(f"{path} {_TOO_DEEP}") from error
    except ValueError as error:
        advice = "Correct it, or download it again."
        for mark, name in _NOT_JSON.items():
            if text.startswith(mark, getattr(error, "pos", 0)) or f"\n{mark}json" in text:
                advice = f"It has {name} ({mark}). Remove all but the JSON itself."
        raise ChangewiseError(f"{path} is not valid JSON: {error}. {advice}") from error
    return values[0] if len(values) == 1 else values


def _parse_table(
    text: str, path: Path, is_column: Callable[[str], bool], blanks: bool
) -> list[dict[str, Any]]:
    _, start, delimiter = max(_find_header(text, mark, is_column) for mark in ",;\t|")
    # Unless it is strict, the reader takes the rows after a stray quote for part of that cell.
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, list(map(str.strip, row))) for row in reader][-start:]
    except csv.Error as error:
        raise ChangewiseError(
            f"{path}, line {reader.line_num}: {error}. Look for a quote that is not closed."
        ) from error
    for line, row in rows:
        if any(row[len(rows[0][1]) :]):
            raise ChangewiseError(
                f"{path}, line {line} has {len(row)} cells under {len(rows[0][1])} column names. "
                f"Put quotes around text that holds {delimiter!r}."
            )
    return _records([row for _, row in rows], blanks)


def _parse_workbook(
    path: Path, is_column: Callable[[str], bool], blanks: bool
) -> list[dict[str, Any]]:
    """Its one sheet with a table. Others may hold notes."""
    rated = [(*_best_header(x.rows[:_MAX_TITLE_ROWS], is_column), x) for x in read_sheets(path)]
    if len(tables := [sheet.title for (known, _), _, sheet in rated if known > 1]) > 1:
        raise ChangewiseError(
            f"{path} has tables on several sheets: {name_some(tables)}. Join them on one, with a "
            "split column if they are splits, or hide the sheets that are not to be read."
        )
    if not rated:
        return []
    _, start, sheet = max(rated, key=lambda found: found[0])
    if sheet.faults:
        raise ChangewiseError(
            f"In {path}, sheet {sheet.title}: {name_some(sheet.faults, 3)}. Open it in a "
            "spreadsheet program, correct any errors, and save it."
        )
    return _records(sheet.rows[-start:], blanks)


def _records(rows: list[list[str]], blanks: bool) -> list[dict[str, Any]]:
    """The rows below the first, by its names."""
    header = _number_repeats(rows[0]) if rows else []
    return [
        {
            name: cell and _parse_cell(cell)
            for name, cell in zip(header, row, strict=False)
            if name and (cell or blanks)
        }
        for row in rows[1:]
        if any(row) and row != rows[0]
    ]


def _find_header(
    text: str, delimiter: str, is_column: Callable[[str], bool]
) -> tuple[tuple[int, bool], int, str]:
    lines = text[:20_000].splitlines()[:_MAX_TITLE_ROWS]
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return *_best_header(rows, is_column), delimiter


def _best_header(
    rows: Iterable[list[str]], is_column: Callable[[str], bool]
) -> tuple[tuple[int, bool], int]:
    """Rate the row with the most known column names. Its index is negated: the first wins ties."""
    rated = [((0, False), 0)]
    for index, row in enumerate(rows):
        names = [cell.strip() for cell in row if 0 < len(cell.split()) <= 3]
        rated.append(((sum(map(is_column, names)), len(names) > 1), -index))
    return max(rated)


def _number_repeats(header: list[str]) -> list[str]:
    """Give columns that share a name a number each, so that none hides another."""
    numbers = {name: count(1) for name, total in Counter(header).items() if name and total > 1}
    return [f"{name}_{next(numbers[name])}" if name in numbers else name for name in header]


def _parse_cell(cell: str) -> Any:
    """Recover a list or dict that was written into one cell, as JSON or by pandas."""
    if cell[0] in "[{" and cell[0] + cell[-1] in ("[]", "{}"):
        for parse in (json.loads, lambda text: json.loads(json.dumps(ast.literal_eval(text)))):
            try:
                return parse(cell)
            except (ValueError, SyntaxError, TypeError, RecursionError):
                continue
    return cell
