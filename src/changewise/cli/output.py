"""What commands print on standard output."""

import json
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from changewise.reports.tables import score_tables


def print_result(summary: dict[str, Any], report: Path | None, as_json: bool) -> None:
    if as_json:
        print(json.dumps({**summary, "report": report and str(report)}, indent=2))
        return
    out = Console(markup=False, highlight=False, emoji=False)
    split = f"{summary['split']} split, " if summary.get("split") else ""
    out.print(f"\n{summary['data']}, {split}{summary['pairs']:,} pairs")
    for scores in score_tables(summary["metrics"], summary["intervals"]):
        if scores.main:
            table = Table(title=scores.title, title_justify="left", box=None, title_style="bold")
            for i, header in enumerate(scores.headers):
                table.add_column(header, justify="right" if i else "left")
            for row in scores.rows:
                table.add_row(*row)
            out.print()
            out.print(table)
            for note in scores.notes:
                out.print(note, style="dim")
    ending = [f"Report: {report}" if report else "--json gives every score."]
    print("", *(f"Note: {note}" for note in summary["notes"]), *ending, sep="\n")


def print_trial_run(measured: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(measured, indent=2))
        return
    print("\nThe trial run trained, validated, saved and read back its checkpoint.")
    for key, value in measured.items():
        print(f"  {key.replace('_', ' ').replace(' gb', ', GB'):27}{value}")
    print("The first steps are the slowest, and a longer text can need more memory than these did.")
