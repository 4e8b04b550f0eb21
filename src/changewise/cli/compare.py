"""`changewise compare`."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from changewise.cli.command import Command, path
from changewise.cli.output import print_json, print_tables, say
from changewise.errors import ChangewiseError

if TYPE_CHECKING:
    from changewise.reports.comparison import Comparison

_EXAMPLES = """
changewise compare runs/flood runs/flood-frozen
changewise compare runs/weights --split test
changewise compare runs/baselines runs/flood --split test --out paper
"""


def register(commands: Command) -> None:
    summary = "compare runs over their seeds: scores, gains, costs and the best setting"
    parser = commands.add_command("compare", summary, run, _EXAMPLES)
    add = parser.add_argument
    add("paths", nargs="+", type=path, metavar="DIR", help="run, sweep or evaluation folders")
    add(
        "--split",
        metavar="NAME",
        help="show this split, and evaluate the runs that lack it; validation still chooses",
    )
    add("--allow-mixed", action="store_true", help="list scores of different splits, unranked")
    parser.add_out("write HTML, Markdown, CSV, LaTeX and plots here")
    parser.add_json()


def run(arguments: argparse.Namespace) -> None:
    from changewise.evaluation.saving import refuse_run_folder
    from changewise.sweeps.comparison.entries import RECORD, find_entries
    from changewise.sweeps.comparison.ranking import compare
    from changewise.sweeps.comparison.splits import on_split

    paths, out, split = arguments.paths, arguments.out, arguments.split
    if out:
        refuse_run_folder(out)
    if split is not None and not re.fullmatch(r"\w[\w-]*", split):
        raise ChangewiseError(f"--split {split} is not a split's name. Give one such as test.")
    found = find_entries(paths)
    if split:
        found = on_split(found, split)
        if not out and len(paths) == 1 and (paths[0] / RECORD).exists():
            out = paths[0] / split
    title = paths[0].resolve().name if len(paths) == 1 else f"{len(found.entries)} runs"
    report(compare(found, arguments.allow_mixed), title, out, arguments.json)


def report(comparison: "Comparison", title: str, out: Path | None, as_json: bool) -> None:
    """Write the comparison's files into `out`, and print it."""
    from changewise.reports.comparison import comparison_tables
    from changewise.reports.comparison_files import write_comparison

    page = out and write_comparison(out, title, comparison)
    if as_json:
        print_json({**comparison.to_plain(), "report": page and str(page)})
        return
    print_tables(comparison_tables(comparison))
    say("", *comparison.findings, *(f"Note: {note}" for note in comparison.caveats))
    if best := comparison.recommended:
        say(f"\nBest on validation: {best.name}\n  changewise train {best.overrides}")
    say(f"\nReport: {page}" if page else "\n--out DIR writes a page with plots, and the tables.")
