"""Every command that gives scores records them in the same files.

They are `metrics.json`, `report.html`, `predictions.jsonl`, and `scores.md`, `.csv` and `.tex`.
`metrics.json` is what `--json` prints:

- `metrics`, `intervals`, `notes`: the scores, their intervals and their caveats. A score outside
  `mask/`, `caption/` and `qa/` is one that the model returned itself.
- `data`, `split`, `pairs`, `tiles`, `crop`, `split_sizes`: what was scored.
- `overlap`: what the split shares with the pairs that the model has met.
- `split_id`, `label_ids`: hashes of the images and the labels, which tell whether two results are
  comparable.
- `data_ids`, `weights_id`, `code_id`: hashes that tell whether a result is still current.
- `seed`, `threshold`, `views`, `beams`, `embedder`: the settings.
- `start`: what the weights started from, such as `random weights`, or null if that is not known.
- `used_unlabelled`: whether the model learned from a synthetic set that used unlabelled pairs.
- `parameters`, `gmacs`, `pairs_per_second`, `hardware`: the cost from pixels to masks, with no
  text.
- `steps`, `training_seconds`, `training_pairs_per_second`, `peak_memory_gb`: the cost of training.

Other data is read with the training data's `data.bands` and `data.value_range`, unless it sets its
own or you pass `null`.
"""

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
        if type(value) in (str, int, float) and key != "format_version"
    }
    metrics, intervals, notes = (summary[key] for key in ("metrics", "intervals", "notes"))
    write_results(folder / PREDICTIONS, results)
    write_tables(folder, metrics, intervals, notes)
    write_report(
        folder / REPORT, Report(title, metrics, notes, details, history, samples, intervals)
    )
    write_json(folder / METRICS, summary)
