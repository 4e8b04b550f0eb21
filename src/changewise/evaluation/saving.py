"""The files that record a set of scores, whichever command made them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from changewise.errors import ChangewiseError
from changewise.files import write_json
from changewise.metrics.results import PREDICTIONS, Results, write_results
from changewise.reports.exports import write_tables
from changewise.reports.run import Report, Sample, write_report

FORMAT_VERSION = 1
METRICS, REPORT = "metrics.json", "report.html"


def refuse_run_folder(folder: Path) -> None:
    if (folder / "config.yaml").exists():
        raise ChangewiseError(f"{folder} is a run's own folder, with its results. Choose another.")


def save_scores(
    folder: Path,
    title: str,
    summary: Mapping[str, Any],
    results: Results,
    history: Sequence[dict[str, float]] = (),
    samples: Sequence[Sample] = (),
) -> None:
    details = {
        key.replace("_", " "): f"{value:,}" if isinstance(value, int) else str(value)
        for key, value in summary.items()
        if isinstance(value, str | int | float) and key != "format_version"
    }
    metrics, intervals, notes = (summary[key] for key in ("metrics", "intervals", "notes"))
    write_results(folder / PREDICTIONS, results)
    write_tables(folder, metrics, intervals, notes)
    write_report(
        folder / REPORT, Report(title, metrics, notes, details, history, samples, intervals)
    )
    write_json(folder / METRICS, summary)
