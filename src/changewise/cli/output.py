"""What commands print on standard output."""

import json
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table


def print_result(summary: dict[str, Any], report: Path, as_json: bool) -> None:
    if as_json:
        print(json.dumps({**summary, "report": str(report)}, indent=2))
        return
    from changewise.reports.tables import score_tables

    out = Console(markup=False, highlight=False, emoji=False)
    out.print(f"\n{summary['data']}, {summary['split']} split, {summary['pairs']:,} pairs")
    for scores in score_tables(summary["metrics"]):
        table = Table(title=scores.title, title_justify="left", box=None, title_style="bold")
        for i, header in enumerate(scores.headers):
            table.add_column(header, justify="right" if i else "left")
        for row in scores.rows:
            table.add_row(*row)
        out.print()
        out.print(table)
        for note in scores.notes:
            out.print(note, style="dim")
    print("", *(f"Note: {note}" for note in summary["notes"]), f"Report: {report}", sep="\n")
