"""`changewise data check`."""

import argparse
import logging
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.cli.command import Command
from changewise.cli.dataset import add_root, data_config, train_command, with_layout
from changewise.cli.output import format_facts, print_json, say
from changewise.config.overrides import split_overrides
from changewise.console import counted
from changewise.errors import ChangewiseError
from changewise.records import TASKS, Problem

if TYPE_CHECKING:
    from changewise.data_modules.checks.check import Findings

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
REPORT, SUMMARY, MANIFEST = "report.html", "check.json", "manifest.jsonl"
_EXAMPLES = """
changewise data check data/jl1
changewise data check pairs.csv --json
changewise data check scenes data=folder data.labels.ignore=255
"""
_NOTES = "The exit status is 2 if a problem would make training or scores wrong."


def register(commands: Command) -> None:
    summary = "find a dataset's layout, decode all of it, and list its problems"
    parser = commands.add_command("check", summary, run, _EXAMPLES, _NOTES)
    add_root(parser)
    parser.add_out("for the report (default: runs/checks/NAME)")
    parser.add_json()


def run(arguments: argparse.Namespace) -> None:
    from changewise.data_modules.checks.check import check
    from changewise.data_modules.synthetic import find_record

    root = arguments.root.resolve()
    summary: dict[str, Any] = {"format_version": FORMAT_VERSION, "root": str(root)}
    try:
        out = _out_folder(arguments.out, root)
        overrides = with_layout(root, split_overrides(arguments.overrides))
        summary["layout"] = overrides["data"]
        findings = check(data_config(overrides, arguments.config_dir))
    except ChangewiseError as error:
        if arguments.json:
            problems = [asdict(Problem("unreadable_dataset", str(error)))]
            print_json({**summary, "pairs": 0, "change_ratio": None, "problems": problems})
        raise
    off = {f"loss.weights.{task}": "0" for task in TASKS if task not in findings.tasks}
    command = train_command(overrides | off, arguments.config_dir)
    summary |= findings.statistics | {
        "notes": list(findings.corpus.notes),
        "problems": [asdict(problem) for problem in findings.problems],
        "train_command": command if findings.tasks and not find_record(root) else None,
        "report": str(out / REPORT),
    }
    try:
        _write(out, summary, findings)
    except OSError as error:
        summary["report"] = None
        log.warning("Cannot write the report to %s: %s. Choose a folder with --out.", out, error)
    (print_json if arguments.json else _print_text)(summary)
    if serious := [problem.kind for problem in findings.problems if problem.serious]:
        count = counted(len(serious), "serious problem")
        raise ChangewiseError(f"{root} has {count}: {', '.join(dict.fromkeys(serious))}.")


def _out_folder(given: Path | None, root: Path) -> Path:
    out = given or Path("runs/checks") / (root.name if root.is_dir() else root.stem)
    if not out.resolve().is_relative_to(root) and out.resolve() / MANIFEST != root:
        return out
    if given:
        raise ChangewiseError(f"--out {given} would write into the data. Choose another folder.")
    return Path(tempfile.mkdtemp(prefix="changewise-check-"))


def _write(out: Path, summary: dict[str, Any], findings: "Findings") -> None:
    from changewise.data_modules.checks.contact_sheet import contact_sheet
    from changewise.data_modules.manifests.table import write_manifest
    from changewise.files import write_json
    from changewise.reports.dataset import write_dataset_report

    write_manifest(out / MANIFEST, findings.corpus.splits)
    write_dataset_report(out / REPORT, summary, contact_sheet(findings))
    write_json(out / SUMMARY, summary)


def _print_text(summary: Mapping[str, Any]) -> None:
    from changewise.reports.dataset import details

    lines = [format_facts(details(summary))]
    remarks = [f"Note: {note}" for note in summary["notes"]]
    for problem in summary["problems"]:
        remarks.append(f"{'Problem' if problem['serious'] else 'Remark'}: {problem['message']}")
    is_sound = not any(problem["serious"] for problem in summary["problems"])
    ending = ["No serious problems."] if is_sound else []
    if summary["report"]:
        ending.append(f"Report: {summary['report']}")
    if command := summary["train_command"]:
        ending.append(f"{'Train' if is_sound else 'Once they are fixed, train'} with: {command}")
    say("\n\n".join("\n".join(part) for part in (lines, remarks, ending) if part))
