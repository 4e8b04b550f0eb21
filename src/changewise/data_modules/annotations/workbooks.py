"""A workbook's sheets are read as rows of text.

Numbers and dates are read as they are shown, such as `007` or `25%`. A formula gives its saved
result and is never run, and `#N/A` is an empty cell. Cells that are merged down a column give their
value to each row. Hidden rows are read, but hidden sheets and sheets of notes are not. Only one
visible sheet may hold a table. A workbook in the root counts only if no text file there is a
manifest.
"""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from changewise.data_modules.limits import MAX_WORKBOOK_BYTES
from changewise.errors import ChangewiseError

WORKBOOK = ".xlsx"


@dataclass
class Sheet:
    """`rows` are those that hold anything, all of one length. `faults` name unusable cells."""

    title: str
    rows: list[list[str]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def read_sheets(path: Path) -> list[Sheet]:
    """The visible ones. No formula is run: its result is the one that the file stores."""
    sheets = _load(path, results=False)
    has_formulas = any(cell.data_type == "f" for x in sheets for cell in x._cells.values())
    return list(map(_read, sheets, _load(path, results=True) if has_formulas else sheets))


def _load(path: Path, results: bool) -> list[Any]:
    import openpyxl  # slow to import

    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_WORKBOOK_BYTES:
            with warnings.catch_warnings(action="ignore"):  # About styles and charts.
                book = openpyxl.load_workbook(path, data_only=results, keep_links=False)
            return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    except Exception as error:  # openpyxl lets through whatever its parsers raise.
        cause = getattr(error, "strerror", None) or "it is damaged, locked or in another format"
        raise ChangewiseError(
            f'Cannot read the workbook {path}: {cause}. Save it as "Excel Workbook" with no '
            'password, or as "CSV UTF-8".'
        ) from error
    raise ChangewiseError(
        f"{path} unpacks to {size:,} bytes, and the limit for a workbook is "
        f'{MAX_WORKBOOK_BYTES:,}. Save it as "CSV UTF-8".'
    )


def _read(written: Any, computed: Any) -> Sheet:
    sheet, texts = Sheet(written.title), defaultdict[int, dict[int, str]](dict)
    # `iter_rows` would make every cell up to the last one that has a border or a colour.
    for (row, column), cell in computed._cells.items():
        if cell.value is None:
            if written.cell(row, column).data_type == "f" and cell.data_type == "n":
                sheet.faults.append(f"{cell.coordinate} has a formula with no saved result")
        elif cell.data_type != "e":
            texts[row][column] = _shown(cell)
        elif cell.value != "#N/A":  # What a look-up gives for nothing.
            sheet.faults.append(f"{cell.coordinate} shows {cell.value}")
    # Cells that are merged downwards give each row the value. Those merged across are titles.
    for span in computed.merged_cells.ranges:
        if text := texts[span.min_row].get(span.min_col):
            for row in range(span.min_row, span.max_row + 1):
                texts[row][span.min_col] = text
    filled = [cells for _, cells in sorted(texts.items()) if any(cells.values())]
    columns = sorted({column for cells in filled for column in cells})
    sheet.rows = [[cells.get(column, "") for column in columns] for cells in filled]
    return sheet


def _shown(cell: Any) -> str:
    """Typed into a cell, 007 and 25% become numbers, whose format keeps what was meant."""
    value, form = cell.value, cell.number_format
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if re.fullmatch(r"[0#.,]+ ?%", form):
            return f"{100 * value:.12g}%"
        return str(value).removesuffix(".0").zfill(len(form) if set(form) == {"0"} else 0)
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).replace("_x000D_", "").strip()
