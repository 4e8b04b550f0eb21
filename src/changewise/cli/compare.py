"""`changewise compare`."""

import argparse
import logging
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.cli.command import Command, count, path
from changewise.cli.output import print_json, print_tables, say
from changewise.errors import ChangewiseError

if TYPE_CHECKING:
    from changewise.reports.comparison import Comparison

log = logging.getLogger(__name__)

_BEST, _MAX_GRID = "comparison-best.yaml", 30
_EXAMPLES = """
changewise compare runs/flood runs/flood-frozen
changewise compare runs/weights --split test
changewise compare runs/baselines runs/flood --split test --out paper
changewise compare runs/ours runs/rival --split test --out paper --label runs/ours Ours \\
    --columns mask/f1=F1,mask/iou=IoU,parameters --published published.csv --grid 4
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
    add("--columns", metavar="KEY,...", help="the table's scores and costs; KEY=TITLE renames one")
    add(
        "--label",
        nargs=2,
        action="append",
        default=[],
        metavar=("ROW", "NAME"),
        help="rename a row, given by its name or its folder; repeat it in the order of the rows",
    )
    add("--published", type=path, metavar="FILE", help="a table of figures to quote beside yours")
    add("--grid", type=count, metavar="N", help="draw each method's errors and text on N pairs")
    add("--pairs", nargs="+", default=[], metavar="ID", help="draw the grid on these pairs")
    parser.add_out("write HTML, Markdown, CSV, LaTeX, figures and the best config here")
    parser.add_json()


def run(arguments: argparse.Namespace) -> None:
    from changewise.evaluation.saving import refuse_run_folder
    from changewise.sweeps.comparison.entries import RECORD, find_entries
    from changewise.sweeps.comparison.published import known_keys, parse_columns, read_published
    from changewise.sweeps.comparison.ranking import compare
    from changewise.sweeps.comparison.splits import on_split

    paths, out, split = arguments.paths, arguments.out, arguments.split
    if out:
        refuse_run_folder(out)
    if split is not None and not re.fullmatch(r"\w[\w-]*", split):
        raise ChangewiseError(f"--split {split} is not a split's name. Give one such as test.")
    if split and not out and len(paths) == 1 and (paths[0] / RECORD).exists():
        out = paths[0] / split
    if (has_grid := arguments.grid or arguments.pairs) and not out:
        raise ChangewiseError("The grid is a file. Add --out DIR.")
    if max(arguments.grid or 0, len(arguments.pairs)) > _MAX_GRID:
        raise ChangewiseError(f"A grid has at most {_MAX_GRID} pairs. Ask for fewer.")
    found = find_entries(paths)
    found = on_split(found, split) if split else found
    comparison = compare(found, arguments.allow_mixed, arguments.label)
    if arguments.published:
        published = read_published(arguments.published, known_keys(comparison.rows))
        comparison = replace(comparison, published=published)
    if arguments.columns:
        columns = parse_columns(arguments.columns, comparison.rows, comparison.published)
        comparison = replace(comparison, columns=columns)
    grid = None
    if has_grid:
        from changewise.cli.compare_grid import grid_of

        grid = grid_of(comparison, arguments.grid, arguments.pairs)
    title = paths[0].resolve().name if len(paths) == 1 else f"{len(found.entries)} runs"
    report(comparison, title, out, arguments.json, grid)


def report(
    comparison: "Comparison", title: str, out: Path | None, as_json: bool, grid: Any = None
) -> None:
    """Write the comparison's files into `out`, and print it."""
    from changewise.reports.comparison_files import write_comparison
    from changewise.reports.comparison_tables import comparison_tables

    page = out and write_comparison(out, title, comparison, grid)
    experiment = out and _write_best(out / _BEST, comparison)
    if as_json:
        print_json({**comparison.to_plain(), "report": page and str(page)})
        return
    print_tables(comparison_tables(comparison))
    say("", *comparison.findings, *(f"Note: {note}" for note in comparison.caveats))
    if best := comparison.recommended:
        say(f"\nBest on validation: {best.name}\n  changewise train {best.overrides}")
        if experiment:
            say("Or, as a file:", f"  changewise train {shlex.quote(f'experiment={experiment}')}")
    if out:
        say(f"\nTable for a paper: {out / 'comparison-table.tex'}")
        if grid:
            say(f"Grid: {out / 'comparison-grid.pdf'}")
    say(f"Report: {page}" if page else "\n--out DIR writes a page with plots, and the tables.")


def _write_best(file: Path, comparison: "Comparison") -> Path | None:
    from changewise.config.experiments import as_experiment
    from changewise.files import write_text
    from changewise.sweeps.comparison.entries import read_entry

    file.unlink(missing_ok=True)  # An earlier winner's must not pass for this one's.
    if comparison.winner is None:
        return None
    entry = read_entry(Path(comparison.winner.runs[0]["path"]))
    try:
        write_text(file, as_experiment(entry.config, entry.overrides))
    except ChangewiseError as error:
        log.warning("%s is not written, since the run's config cannot be used: %s", file, error)
        return None
    if not entry.data_ids:
        log.warning("The winner is a run of version 1, so %s may train in another way.", file)
    return file
