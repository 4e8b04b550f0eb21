"""What commands print on standard output."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.table import Table
from rich.text import Text

from changewise.console import PlainConsole, counted, printable
from changewise.reports import tables


def say(*lines: object) -> None:
    """Print lines for people to read. Names and notes in them come from the data."""
    print(printable("\n".join(map(str, lines))), flush=True)


def print_json(content: Mapping[str, Any]) -> None:
    print(json.dumps(content, indent=2))


def format_facts(facts: Mapping[str, str]) -> str:
    width = max(map(len, facts)) + 2
    return "\n".join(f"{name + ':':<{width}}{value}" for name, value in facts.items())


def print_tables(found: Iterable[tables.Table]) -> None:
    """The main ones. A table too wide for the terminal goes on below, so no figure is cut."""
    out = PlainConsole()
    if not out.is_terminal and "COLUMNS" not in os.environ:
        out.width = 1000  # A file or a pipe has room for whole rows.
    for scores in (scores for scores in found if scores.main):
        out.print(f"\n{scores.title}", style="bold")
        for columns in _fitting(scores, out.width):
            if columns[1:2] > [1]:
                out.print()
            table = Table(box=None)
            for i in columns:
                justify: Any = "right" if i else "left"
                table.add_column(scores.headers[i], justify=justify, overflow="fold", no_wrap=i > 0)
            for number, row in enumerate(scores.rows):
                styles = ("bold" if (number, i) in scores.bold else "" for i in columns)
                table.add_row(*map(Text, (printable(row[i]) for i in columns), styles))
            out.print(table)
        for note in scores.notes:
            out.print(note, style="dim")


def _fitting(table: tables.Table, room: int) -> list[list[int]]:
    """Runs of columns that fit, each led by the first."""
    widths = [2 + max(map(len, column)) for column in zip(table.headers, *table.rows, strict=True)]
    widths[0] = min(widths[0], room // 2)
    runs = [[0]]
    for column in range(1, len(widths)):
        if len(runs[-1]) > 1 and sum(widths[i] for i in [*runs[-1], column]) > room:
            runs.append([0])
        runs[-1].append(column)
    return runs


def print_result(
    summary: dict[str, Any], report: Path | None, as_json: bool, in_brief: bool = False
) -> None:
    """`in_brief` leaves all but the headline scores to the report."""
    if as_json:
        print_json({**summary, "report": report and str(report)})
        return
    split = f"{summary['split']} split, " if summary.get("split") else ""
    say("", f"{summary['data']}, {split}{counted(summary['pairs'], 'pair')}")
    scores = summary["metrics"], summary["intervals"]
    print_tables([tables.headline_table(*scores)] if in_brief else tables.score_tables(*scores))
    ending = [f"Report: {report}" if report else "--json gives every score."]
    say("", *(f"Note: {note}" for note in summary["notes"]), *ending)


def print_trial_run(measured: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(measured)
        return
    print("\nThe trial run trained, validated, saved and read back its checkpoint.")
    for key, value in measured.items():
        print(f"  {key.replace('_', ' ').replace(' gb', ', GB'):27}{value}")
    if not measured["warm"]:
        print("There was time only for the first steps, which are the slowest.")
    print("A longer text can need more memory than these did.")
