"""Scores as bars with their intervals. The page draws them in CSS, so they follow its theme."""

from collections.abc import Sequence
from dataclasses import dataclass

from changewise.reports.tables import AREAS, CONTROLS, Intervals, Metrics

_AGAINST_CONTROLS = {
    "qa/accuracy": "Answer accuracy",
    "qa/form/open/rouge_l": "Open-answer ROUGE-L",
    "caption/true_mask/both": "Captions right on where and how much",
    "caption/bleu4": "Caption BLEU-4",
}


@dataclass(frozen=True, slots=True)
class Bar:
    label: str
    value: float
    interval: Sequence[float] | None
    is_control: bool


def bar_charts(metrics: Metrics, intervals: Intervals) -> dict[str, list[Bar]]:
    """The charts that have something to compare, by title."""
    changed = {f"mask/area/{band}/iou": label for band, label in AREAS.items() if band != "none"}
    charts = {"Change IoU by true changed area": changed} | {
        title: {key: "model", **{f"{key}_{control}": control for control in CONTROLS}}
        for key, title in _AGAINST_CONTROLS.items()
    }
    drawn = {
        title: [
            Bar(label, value, intervals.get(key), label in CONTROLS)
            for key, label in labels.items()
            if (value := metrics.get(key)) is not None
        ]
        for title, labels in charts.items()
    }
    return {title: bars for title, bars in drawn.items() if len(bars) > 1}
