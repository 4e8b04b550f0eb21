"""Score tables as Markdown, CSV and LaTeX. Text from data stays text in each."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from changewise.files import write_text
from changewise.reports.tables import Intervals, Metrics, Table, score_tables

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}  # fmt: skip


def write_tables(
    folder: Path, metrics: Metrics, intervals: Intervals, notes: Sequence[str] = ()
) -> None:
    """Write scores.md, scores.tex and scores.csv. Each carries the caveats in `notes`."""
    tables = score_tables(metrics, intervals)
    markdown = [*(f"> {_markdown(note)}\n" for note in notes), *map(_markdown_table, tables)]
    latex = [*(f"% {_one_line(note)}" for note in notes), *map(_latex_table, tables)]
    write_text(folder / "scores.md", "\n".join(markdown))
    write_text(folder / "scores.tex", "\n".join([r"% Needs \usepackage{booktabs}.", *latex]))
    write_text(folder / "scores.csv", _csv(metrics, intervals, notes))


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", _one_line(text))


def _markdown_table(table: Table) -> str:
    rule = ["---", *["--:"] * (len(table.headers) - 1)]
    rows = [table.headers, rule, *(list(map(_markdown, row)) for row in table.rows)]
    grid = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return "\n".join([f"### {table.title}\n", grid, *(f"{note}\n" for note in table.notes)])


def _latex(text: str) -> str:
    return _one_line(text).translate(str.maketrans(_LATEX))


def _latex_table(table: Table) -> str:
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (table.headers, *table.rows))
    caption = _latex(" ".join([f"{table.title}.", *table.notes]))
    columns = "l" + "r" * (len(table.headers) - 1)
    return "\n".join([
        r"\begin{table}", r"\centering", rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows,
        r"\bottomrule", r"\end{tabular}", r"\end{table}", "",
    ])  # fmt: skip


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts as a formula does."""
    line = _one_line(text)
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line


def _csv(metrics: Metrics, intervals: Intervals, notes: Sequence[str]) -> str:
    """Every score at full precision, by its key in metrics.json."""
    text = io.StringIO()
    # Quoted throughout, so that a semicolon in a name cannot start a cell of its own.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["score", "value", "low", "high", "note"])
    writer.writerows(
        [_inert(k), v, *intervals.get(k, (None, None)), None] for k, v in metrics.items()
    )
    writer.writerows(["note", None, None, None, _inert(note)] for note in notes)
    return text.getvalue()
