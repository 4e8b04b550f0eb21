"""The held-out protocol: one split, both controls, and the files that record the result."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from changewise import __version__
from changewise.console import progress_bar
from changewise.data_modules.mixture import Mixture
from changewise.data_modules.windows import spread
from changewise.evaluation.majority import Majority
from changewise.evaluation.predict import Outcome, predict_split
from changewise.evaluation.samples import answers_of, to_samples
from changewise.evaluation.scores import score
from changewise.files import write_json, write_text
from changewise.models.base import ChangeModel
from changewise.models.precision import Hardware
from changewise.reports.run import Report, Sample, write_report
from changewise.settings import Settings

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
METRICS, PREDICTIONS, REPORT = "metrics.json", "predictions.jsonl", "report.html"
_REPORT_PAIRS = 20
_SPLIT_NOTES = {
    "train": "Training pairs are held out only if the model was trained on other data.",
    "val": "Validation pairs choose the weights. Scores to publish come from split=test.",
    "all": "All splits together are held out only if the model was trained on other data.",
}


class EvaluationConfig(Settings):
    beams: int = Field(ge=1, le=16)


@dataclass
class Evaluation:
    """`summary` is what `metrics.json` holds."""

    summary: dict[str, Any]
    outcomes: list[Outcome]
    samples: list[Sample]

    def save(self, folder: Path, title: str, history: Sequence[dict[str, float]]) -> None:
        lines = (json.dumps(_record(outcome), ensure_ascii=False) for outcome in self.outcomes)
        write_text(folder / PREDICTIONS, "".join(f"{line}\n" for line in lines))
        summary = self.summary
        details = {
            key.replace("_", " "): f"{value:,}" if isinstance(value, int) else str(value)
            for key, value in summary.items()
            if key not in ("format_version", "notes", "metrics") and value is not None
        }
        report = Report(title, summary["metrics"], summary["notes"], details, history, self.samples)
        write_report(folder / REPORT, report)
        write_json(folder / METRICS, summary)


def evaluate(
    model: ChangeModel,
    data: Mixture,
    split: str,
    config: EvaluationConfig,
    hardware: Hardware,
    about: dict[str, Any],
) -> Evaluation:
    """Score `model` on a split. `about` adds facts to the summary, such as the seed."""
    tiles, train = data.split(split), data.splits.get("train")
    notes = [*data.notes, *filter(None, [_SPLIT_NOTES.get(split.partition("_")[0])])]
    if not train and {"caption", "qa"} & set(model.tasks):
        notes.append("With no training split, the majority control is fitted on this split.")
    if data.legend and data.legend != model.legend:
        notes.append("The model was trained on other classes, so only binary change is scored.")
    shown, pairs = {tile.id for tile in spread(tiles, _REPORT_PAIRS)}, {t.pair.id for t in tiles}
    log.info("Evaluating %s %s pairs", f"{len(pairs):,}", split)
    with progress_bar("Evaluating", len(tiles)) as advance:
        outcomes = predict_split(
            model.eval(),
            tiles,
            data.main.config,
            hardware,
            beams=config.beams,
            shuffled=True,
            keep_masks=shown,
            on_batch=advance,
        )
    summary = {
        "format_version": FORMAT_VERSION,
        "data": data.name,
        "split": split,
        "pairs": len(pairs),
        "tiles": len(tiles),
        "crop": data.main.config.crop,
        **about,
        "beams": config.beams,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "hardware": str(hardware),
        "changewise": __version__,
        "notes": notes,
        "metrics": score(outcomes, model.tasks, model.legend, Majority(train or tiles)),
    }
    return Evaluation(summary, outcomes, to_samples(outcomes, shown))


def _record(outcome: Outcome) -> dict[str, Any]:
    answers = zip(outcome.tile.questions, answers_of(outcome), strict=False)
    return {
        "id": outcome.tile.id,
        "confusion": None if outcome.confusion is None else outcome.confusion.tolist(),
        "caption": outcome.prediction.caption,
        "references": [caption.text for caption in outcome.tile.captions],
        "answers": [{"id": q.id, "kind": q.kind, **asdict(answer)} for q, answer in answers],
    }
