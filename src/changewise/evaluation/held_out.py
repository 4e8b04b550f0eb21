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
from changewise.data_modules.config import DataConfig
from changewise.data_modules.corpus import split_of, spread
from changewise.evaluation.majority import Majority
from changewise.evaluation.predict import Outcome, predict_split
from changewise.evaluation.samples import answers_of, to_samples
from changewise.evaluation.scores import score
from changewise.files import write_json, write_text
from changewise.models.base import ChangeModel
from changewise.models.precision import Hardware
from changewise.records import Corpus
from changewise.reports.run import Report, Sample, write_report
from changewise.settings import Settings

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
METRICS, PREDICTIONS, REPORT = "metrics.json", "predictions.jsonl", "report.html"
_REPORT_PAIRS = 20
_SPLIT_NOTES = {
    "train": "These pairs were trained on, so the scores are not held out.",
    "val": "These pairs chose the weights. Scores to publish come from split=test.",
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
    corpus: Corpus,
    split: str,
    data: DataConfig,
    config: EvaluationConfig,
    hardware: Hardware,
    about: dict[str, Any],
) -> Evaluation:
    """Score `model` on a split. `about` adds facts to the summary, such as the seed."""
    pairs = split_of(corpus, split)
    notes = [*corpus.notes, *filter(None, [_SPLIT_NOTES.get(split)])]
    if not corpus.splits.get("train"):
        notes.append("With no training split, the majority control is fitted on this split.")
    shown = {pair.id for pair in spread(pairs, _REPORT_PAIRS)}
    log.info("Evaluating %s %s pairs", f"{len(pairs):,}", split)
    with progress_bar("Evaluating", len(pairs)) as advance:
        outcomes = predict_split(
            model.eval(),
            pairs,
            data,
            hardware,
            beams=config.beams,
            shuffled=True,
            keep_masks=shown,
            on_batch=advance,
        )
    summary = {
        "format_version": FORMAT_VERSION,
        "data": corpus.name,
        "split": split,
        "pairs": len(pairs),
        **about,
        "beams": config.beams,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "hardware": str(hardware),
        "changewise": __version__,
        "notes": notes,
        "metrics": score(outcomes, model.tasks, Majority(corpus.splits.get("train") or pairs)),
    }
    return Evaluation(summary, outcomes, to_samples(outcomes, shown))


def _record(outcome: Outcome) -> dict[str, Any]:
    answers = zip(outcome.pair.questions, answers_of(outcome), strict=False)
    return {
        "id": outcome.pair.id,
        "confusion": None if outcome.confusion is None else outcome.confusion.tolist(),
        "caption": outcome.prediction.caption,
        "references": [caption.text for caption in outcome.pair.captions],
        "answers": [{"id": q.id, "kind": q.kind, **asdict(answer)} for q, answer in answers],
    }
