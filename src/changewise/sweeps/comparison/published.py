"""You may choose the table's columns, and quote published figures under them.

The file for `--published` is a CSV file or an Excel workbook. Its scores are on the 0 to 100 scale,
and its costs are in the table's units, such as millions of parameters. They are shown with the
digits that you give. Without `--columns`, the table gains all of its columns.
"""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from changewise.data_modules.annotations import Fields, documents
from changewise.errors import ChangewiseError, suggest
from changewise.reports.comparison import COSTS, TITLES, Figure, Quoted, Row
from changewise.reports.method_table import title_of

_NUMBER = r"[-+]?\d+(?:[.,]\d+)?"
_FIGURE = re.compile(rf"({_NUMBER})\s*%?(?:\s*(?:±|\+/?-)\s*({_NUMBER})\s*%?)?")
_BLANK = re.compile(r"[-\u2013\u2014]*|n/?a", re.IGNORECASE)
_NAME, _SOURCE = "method", "source"


def known_keys(rows: Iterable[Row]) -> set[str]:
    return {*TITLES, *COSTS, *(key for row in rows for key in row.scores)}


def parse_columns(text: str, rows: Collection[Row], published: Iterable[Quoted]) -> dict[str, str]:
    """`KEY,KEY=TITLE` as titles by their keys."""
    filled = {key for row in rows for key in (*row.scores, *row.costs)}
    filled |= {key for quoted in published for key in quoted.figures}
    columns = {}
    for column in filter(str.strip, text.split(",")):
        key, _, title = map(str.strip, column.partition("="))
        if key not in filled:
            usual = [x for x in filled if x.count("/") < 2 and not x.endswith(("rity", "fled"))]
            hint = suggest(key, usual or filled)
            raise ChangewiseError(f"--columns: no row has a figure for {key}. {hint}")
        columns[key] = title or title_of(key)
    return columns


def read_published(path: Path, keys: Collection[str]) -> list[Quoted]:
    """A table with the columns method, source, and any of `keys` or their titles."""
    by_header = {title_of(key).lower(): key for key in sorted(keys, key=TITLES.__contains__)}
    by_header |= {key.lower(): key for key in (*keys, _NAME, _SOURCE)}
    if not path.is_file():
        raise ChangewiseError(f"--published {path} is not a file. Check the path.")
    records = documents.load(path, Fields(), lambda header: header.lower() in by_header)
    if not (isinstance(records, list) and records and all(isinstance(x, dict) for x in records)):
        raise ChangewiseError(f"{path} has no rows. Give a CSV file, headed method,source,mask/f1.")
    published = []
    for number, record in enumerate(records, 1):
        for header in record.keys() - {h for h in record if h.lower() in by_header}:
            hint = suggest(header.lower(), [_NAME, _SOURCE, *TITLES, *COSTS])
            raise ChangewiseError(f"{path} has a column {header}, which is no score's key. {hint}")
        cells = {by_header[k.lower()]: str(x).strip() for k, x in record.items() if x is not None}
        if not (name := cells.pop(_NAME, "")):
            raise ChangewiseError(f"Row {number} of {path} has no {_NAME}. Name it in that column.")
        source = cells.pop(_SOURCE, "")
        filled = ((key, text) for key, text in cells.items() if not _BLANK.fullmatch(text))
        figures = {key: _figure(text, key, f"{path}: {name}") for key, text in filled}
        if not figures:
            raise ChangewiseError(f"{path} has no figure for {name}. Add one, or remove that row.")
        published.append(Quoted(name, source, figures))
    _refuse_fractions(published, path)
    return published


def _figure(text: str, key: str, where: str) -> Figure:
    """It keeps the digits that it was published with."""
    found = _FIGURE.fullmatch(text)
    # In a cost, 1,234 could be either number.
    if not found or (key in COSTS and re.search(r",\d{3}\b", text)):
        raise ChangewiseError(f"{where} has {text!r} under {key}. Write it as 80.9 or 80.9 ± 0.3.")
    numbers = [number.replace(",", ".") for number in found.groups() if number]
    return Figure(" ± ".join(numbers), *map(float, numbers))


def _refuse_fractions(published: Iterable[Quoted], path: Path) -> None:
    for quoted in published:
        scores = {k: x.mean for k, x in quoted.figures.items() if k in TITLES or k.count("/") == 1}
        # CIDEr-D passes 1 on that scale.
        if scores and all(x <= (3 if "cider" in key else 1) for key, x in scores.items()):
            raise ChangewiseError(
                f"{path}: the scores of {quoted.name} seem to run from 0 to 1, and those here run "
                "from 0 to 100. Multiply them by 100."
            )
