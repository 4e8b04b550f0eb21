"""A run's report: one HTML page that needs no network and no other file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from changewise.reports.curves import curves
from changewise.reports.page import write_page
from changewise.reports.pictures import COLOURS, TRUE_CHANGE, image_uri, paint_errors, paint_truth
from changewise.reports.tables import AREAS, CONTROLS, Intervals, format_score, score_tables

#: The scores at the head of the page.
HEADLINES = {
    "mask/iou": "Change IoU",
    "caption/cider_d": "Caption CIDEr-D",
    "qa/accuracy": "Answer accuracy",
    "qa/form/open/cider_d": "Open-answer CIDEr-D",
}
#: The scores that are drawn as bars beside their controls.
_AGAINST_CONTROLS = {
    "qa/accuracy": "Answer accuracy",
    "qa/form/open/rouge_l": "Open-answer ROUGE-L",
    "caption/true_mask/both": "Captions right on where and how much",
    "caption/bleu4": "Caption BLEU-4",
}


@dataclass(frozen=True, slots=True)
class Answer:
    """`correct` is None where the question is open."""

    question: str
    answer: str
    reference: str
    correct: bool | None


@dataclass(frozen=True, slots=True)
class Sample:
    """A pair to show: uint8 (H, W, 3) images, a truth of 0, 1 and `IGNORE`, a boolean mask."""

    id: str
    before: np.ndarray
    after: np.ndarray
    truth: np.ndarray | None
    mask: np.ndarray | None
    caption: str | None
    references: Sequence[str]
    answers: Sequence[Answer]
    group: str = "Typical"
    merit: float | None = None


@dataclass(frozen=True, slots=True)
class Report:
    """`notes` are caveats that head the page. A `history` row has "step" and any logged values."""

    title: str
    metrics: dict[str, float | None]
    notes: Sequence[str]
    details: dict[str, str]
    history: Sequence[dict[str, float]]
    samples: Sequence[Sample]
    intervals: Intervals = field(default_factory=dict)


def write_report(path: Path, report: Report) -> None:
    """Write the page, replacing an earlier one only once the new one is whole."""
    write_page(
        path,
        "run.html",
        {"score": format_score, "panels": _panels},
        report=report,
        headlines=HEADLINES,
        tables=score_tables(report.metrics, report.intervals),
        charts=_bar_charts(report.metrics),
        controls=CONTROLS,
        curves=curves(report.history),
        colours={"true change": TRUE_CHANGE, **COLOURS},
        has_errors=any(s.mask is not None and s.truth is not None for s in report.samples),
    )


def overlay(sample: Sample) -> np.ndarray:
    """What was found, missed and falsely marked, over the after image: uint8 (H, W, 3).

    With no predicted mask, this is the after image.
    """
    if sample.mask is None:
        return sample.after.copy()
    return paint_errors(sample.after, sample.mask, sample.truth)


def _bar_charts(metrics: dict[str, float | None]) -> dict[str, dict[str, str]]:
    """The charts that have something to compare, by title. Each has its bars' labels by score."""
    changed = {f"mask/area/{band}/iou": label for band, label in AREAS.items() if band != "none"}
    charts = {"Change IoU by true changed area": changed}
    for key, title in _AGAINST_CONTROLS.items():
        charts[title] = {key: "model", **{f"{key}_{control}": control for control in CONTROLS}}
    defined = {
        title: {key: label for key, label in labels.items() if metrics.get(key) is not None}
        for title, labels in charts.items()
    }
    return {title: bars for title, bars in defined.items() if len(bars) > 1}


def _panels(sample: Sample) -> dict[str, str]:
    pictures = {"Before": sample.before, "After": sample.after}
    if sample.truth is not None:
        pictures["True change"] = paint_truth(sample.truth, TRUE_CHANGE)
    if sample.mask is not None:
        pictures["Predicted change"] = overlay(sample)
    return {title: image_uri(pixels) for title, pixels in pictures.items()}
