"""Score tables as Markdown, CSV and LaTeX. Text from data stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from changewise.console import printable
from changewise.files import write_text
from changewise.reports.tables import MISSING, Intervals, Metrics, Table, score_tables

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "±": r"$\pm$", "*": "{*}", "†": r"\dag{}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}  # fmt: skip


def write_tables(
    folder: Path, metrics: Metrics, intervals: Intervals, notes: Sequence[str] = ()
) -> None:
    """Write scores.md, scores.tex and scores.csv. Each carries the caveats in `notes`."""
    tables = score_tables(metrics, intervals)
    scores = [[k, value, *intervals.get(k, (None, None)), None] for k, value in metrics.items()]
    caveats = [["note", None, None, None, note] for note in notes]
    write_text(folder / "scores.md", as_markdown(tables, notes))
    write_text(folder / "scores.tex", as_latex(tables, notes))
    header = ["score", "value", "low", "high", "note"]
    write_text(folder / "scores.csv", as_csv([header, *scores, *caveats]))


def as_markdown(tables: Iterable[Table], notes: Iterable[str]) -> str:
    quoted = (f"> {escape_markdown(note)}\n" for note in notes)
    return "\n".join([*quoted, *map(_markdown_table, tables)])


def as_latex(tables: Iterable[Table], notes: Iterable[str]) -> str:
    comments = (f"% {_one_line(note)}" for note in notes)
    return "\n".join(
        [r"% Needs \usepackage{booktabs,graphicx}.", *comments, *map(_latex_table, tables)]
    )


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Numbers keep their full precision."""
    text = io.StringIO()
    # Quoted throughout, so that a semicolon in a name cannot start a cell of its own.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue()


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", _one_line(text))


def _markdown_table(table: Table) -> str:
    rule = ["---", *["--:"] * (len(table.headers) - 1)]
    header, rows = map(escape_markdown, table.headers), table.cells(escape_markdown, "**{}**")
    grid = "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
    notes = (f"{escape_markdown(note)}\n" for note in table.notes)
    return "\n".join([f"### {escape_markdown(table.title)}\n", grid, *notes])


def _latex(text: str) -> str:
    return "--" if text == MISSING else _one_line(text).translate(str.maketrans(_LATEX))


def _latex_table(table: Table) -> str:
    cells = [list(map(_latex, table.headers)), *table.cells(_latex, r"{{\boldmath\bfseries {}}}")]
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    if table.rule:
        rows.insert(table.rule, r"\midrule")
    caption = _latex(" ".join([f"{table.title}.", *table.notes]))
    label = rf"\label{{{table.label}}}" if table.label else ""
    columns = "l" + "r" * (len(table.headers) - 1)
    return "\n".join([
        r"\begin{table}", r"\centering", rf"\caption{{{caption}}}{label}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows,
        r"\bottomrule", r"\end{tabular}}", r"\end{table}", "",
    ])  # fmt: skip


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts as a formula does."""
    line = _one_line(text)
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line
