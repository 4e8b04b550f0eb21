"""`changewise compare`."""

import argparse
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.errors import ChangewiseError

if TYPE_CHECKING:
    from changewise.reports.comparison import Comparison

_EXAMPLES = """examples:
  changewise compare runs/flood runs/flood-frozen
  changewise compare runs/weights --split test
  changewise compare runs/baselines runs/flood --split test --out paper"""


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="put runs side by side",
        description="Compare runs over their seeds: scores, gains, costs and the best setting.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="DIR", help="run, sweep or evaluation folders"
    )
    parser.add_argument(
        "--split",
        metavar="NAME",
        help="show this split, and evaluate the runs that lack it; validation still chooses",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write HTML, Markdown, CSV, LaTeX and plots here"
    )
    parser.add_argument(
        "--allow-mixed", action="store_true", help="list scores of different splits, unranked"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from changewise.evaluation.saving import refuse_run_folder
    from changewise.sweeps.comparison import compare
    from changewise.sweeps.entries import RECORD, earlier_trials, find_entries, on_split

    paths = [path.expanduser() for path in arguments.paths]
    out, split = arguments.out and arguments.out.expanduser(), arguments.split
    if out:
        refuse_run_folder(out)
    if split is not None and not re.fullmatch(r"\w[\w-]*", split):
        raise ChangewiseError(f"--split {split} is not a split's name. Give one such as test.")
    entries, missing = find_entries(paths)
    notes = list(earlier_trials(paths, entries))
    if split:
        entries, failed = on_split(entries, split)
        missing |= failed
        if not out and len(paths) == 1 and (paths[0] / RECORD).exists():
            out = paths[0] / split
    title = paths[0].resolve().name if len(paths) == 1 else f"{len(entries)} runs"
    report(compare(entries, missing, notes, arguments.allow_mixed), title, out, arguments.json)


def report(comparison: "Comparison", title: str, out: Path | None, as_json: bool) -> None:
    """Write the comparison's files into `out`, and print it."""
    from changewise.cli.output import print_tables
    from changewise.reports.comparison import comparison_tables
    from changewise.reports.comparison_files import write_comparison

    page = out and write_comparison(out, title, comparison)
    if as_json:
        print(json.dumps({**comparison.to_plain(), "report": page and str(page)}, indent=2))
        return
    print_tables(comparison_tables(comparison))
    print("", *comparison.findings, *(f"Note: {note}" for note in comparison.caveats), sep="\n")
    if best := comparison.recommended:
        print(f"\nBest on validation: {best.name}\n  changewise train {best.overrides}")
    print(f"\nReport: {page}" if page else "\n--out DIR writes a page with plots, and the tables.")
