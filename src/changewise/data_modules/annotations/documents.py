"""Loading JSON, JSON Lines, CSV and plain text as editors and spreadsheets save them."""

import ast
import codecs
import csv
import io
import json
import logging
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from changewise.data_modules.annotations.fields import Fields, resolve_key
from changewise.data_modules.limits import MAX_ANNOTATION_BYTES
from changewise.errors import ChangewiseError

log = logging.getLogger(__name__)

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt")
#: A spreadsheet may have a title and notes above its header.
_MAX_TITLE_ROWS = 10
_SPACE = re.compile(r"[\s\ufeff\x1a]*")


def load(path: Path, fields: Fields, is_column: Callable[[str], bool] | None = None) -> Any:
    """Read a file into lists, dicts and scalars. A table becomes a list of dicts.

    Its header is the row with the most names that `is_column` knows, or else that `fields` does.
    """

    def is_field(name: str) -> bool:
        return resolve_key(name, fields).role not in ("", "group")

    text = read_text(path)
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return _parse_table(text, path, is_column or is_field)
    if suffix == ".txt" and not text.lstrip().startswith(("{", "[")):
        return text.splitlines()
    return _parse_json(text, path)


def read_text(path: Path) -> str:
    try:
        if (size := path.stat().st_size) > MAX_ANNOTATION_BYTES:
            raise ChangewiseError(
                f"{path} has {size:,} bytes, and the limit for a manifest or annotation file is "
                f"{MAX_ANNOTATION_BYTES:,}. Split it into several datasets and mix them."
            )
        data = path.read_bytes()
    except OSError as error:
        raise ChangewiseError(f"Cannot read {path}: {error.strerror}. Restore it.") from error
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise ChangewiseError(f"{path} is not valid {encoding}. Save it as UTF-8.") from error
    log.warning("%s is not UTF-8, so it is read as Windows-1252. Check accented letters.", path)
    return codecs.decode(data, "cp1252", errors="replace")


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
    except (ValueError, RecursionError) as error:
        raise ChangewiseError(
            f"{path} is not valid JSON: {error}. Correct it, or download it again."
        ) from error
    return values[0] if len(values) == 1 else values


def _parse_table(text: str, path: Path, is_column: Callable[[str], bool]) -> list[dict[str, Any]]:
    _, start, delimiter = max(_find_header(text, mark, is_column) for mark in ",;\t|")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, list(map(str.strip, row))) for row in reader][-start:]
    except csv.Error as error:
        raise ChangewiseError(
            f"{path}, line {reader.line_num}: {error}. Look for a quote that is not closed."
        ) from error
    if not rows:
        return []
    header = _number_repeats(rows[0][1])
    for line, row in rows:
        if any(row[len(header) :]):
            raise ChangewiseError(
                f"{path}, line {line} has {len(row)} cells under {len(header)} column names. "
                f"Put quotes around text that holds {delimiter!r}."
            )
    return [
        {name: _parse_cell(cell) for name, cell in zip(header, row, strict=False) if name and cell}
        for _, row in rows[1:]
        if any(row) and row != rows[0][1]
    ]


def _find_header(
    text: str, delimiter: str, is_column: Callable[[str], bool]
) -> tuple[tuple[int, bool], int, str]:
    """Rate the row with the most known column names. Its index is negated: the first wins ties."""
    lines = text[:20_000].splitlines()[:_MAX_TITLE_ROWS]
    rated = [((0, False), 0, delimiter)]
    for index, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)):
        names = [cell.strip() for cell in row if 0 < len(cell.split()) <= 3]
        known = sum(map(is_column, names))
        rated.append(((known, len(names) > 1), -index, delimiter))
    return max(rated)


def _number_repeats(header: list[str]) -> list[str]:
    """Give columns that share a name a number each, so that none hides another."""
    total, seen = Counter(header), Counter[str]()
    names = []
    for name in header:
        seen[name] += 1
        names.append(f"{name}_{seen[name]}" if name and total[name] > 1 else name)
    return names


def _parse_cell(cell: str) -> Any:
    """Recover a list or dict that was written into one cell, as JSON or by pandas."""
    if cell[0] in "[{" and cell[0] + cell[-1] in ("[]", "{}"):
        for parse in (json.loads, lambda text: json.loads(json.dumps(ast.literal_eval(text)))):
            try:
                return parse(cell)
            except (ValueError, SyntaxError, TypeError, RecursionError):
                continue
    return cell
