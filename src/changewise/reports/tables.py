"""A flat dictionary of scores, laid out as tables beside their controls."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

Metrics = Mapping[str, float | None]

#: A score X may come with X_majority and X_shuffled.
CONTROLS = {
    "majority": "The commonest training text, given without looking at any image.",
    "shuffled": "The same model, shown another pair's images.",
}
#: The cell of a score that is undefined or was not computed.
MISSING = "n/a"

#: Scores in the order in which they are shown.
LABELS = {
    "iou": "IoU",
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "miou": "mIoU",
    "class_miou": "mIoU over classes",
    "accuracy": "Accuracy",
    "cider_d": "CIDEr-D",
    **{f"bleu{order}": f"BLEU-{order}" for order in range(1, 5)},
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
    "agreement": "Agreement with the mask",
}
TITLES = {"mask": "Change mask", "caption": "Captions", "qa": "Answers"}
_COVERAGE = ("checkable", "count")


@dataclass(frozen=True, slots=True)
class Table:
    """Text ready to print. `notes` say what the scores cover, and belong under the rows."""

    title: str
    headers: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...] = ()


def score_tables(metrics: Metrics) -> list[Table]:
    """A table for each task that has scores, then one for the kinds of question.

    A table has a control's column only if one of its scores has that control.
    """
    groups = dict.fromkeys([*TITLES, *(key.partition("/")[0] for key in metrics if "/" in key)])
    tables = [_task_table(metrics, group) for group in groups] + [_kinds_table(metrics)]
    return [table for table in tables if table.rows]


def format_score(score: float | None) -> str:
    return MISSING if score is None or not math.isfinite(score) else f"{score:.1f}"


def _task_table(metrics: Metrics, task: str) -> Table:
    labels = {
        key: _label(key.partition("/")[2])
        for key in _score_keys(metrics, task)
        if task != "qa" or key.count("/") == 1
    }
    return _table(TITLES.get(task, task), labels, metrics, _notes(metrics, task))


def _label(name: str) -> str:
    return LABELS.get(name) or name.replace("class_iou/", "IoU of ")


def _kinds_table(metrics: Metrics) -> Table:
    """One row a kind: its accuracy, or ROUGE-L where its answers cannot be checked."""
    labels = {}
    for kind in sorted({key[3:].rpartition("/")[0] for key in metrics if key[:3] == "qa/"} - {""}):
        name = "rouge_l" if metrics.get(f"qa/{kind}/accuracy") is None else "accuracy"
        count = metrics.get(f"qa/{kind}/count")
        asked = "" if count is None else f" ({count:,.0f})"
        title = kind.replace("_", " ").capitalize()
        labels[f"qa/{kind}/{name}"] = f"{title}{asked}: {LABELS[name]}"
    note = "Questions asked are in brackets. A kind with no checkable answers shows ROUGE-L."
    return _table("Answers by kind of question", labels, metrics, [note])


def _score_keys(metrics: Metrics, task: str) -> list[str]:
    """A task's scores, known ones first, without controls and counts."""
    controls = {f"{key}_{control}" for key in metrics for control in CONTROLS}
    known = [key for name in LABELS if (key := f"{task}/{name}") in metrics]
    return [
        key
        for key in dict.fromkeys([*known, *metrics])
        if key.startswith(f"{task}/")
        and key not in controls
        and key.rpartition("/")[2] not in _COVERAGE
    ]


def _table(title: str, labels: dict[str, str], metrics: Metrics, notes: list[str]) -> Table:
    controls = [name for name in CONTROLS if any(f"{key}_{name}" in metrics for key in labels)]
    rows = []
    for key, label in labels.items():
        beside = [f"{key}_{control}" for control in controls]
        cells = [format_score(metrics[each]) if each in metrics else "" for each in beside]
        rows.append((label, format_score(metrics.get(key)), *cells))
    return Table(title, ("score", "model", *controls), tuple(rows), tuple(notes))


def _notes(metrics: Metrics, task: str) -> list[str]:
    if task == "mask":
        return [
            "For the change class, from pixel counts pooled over the split. "
            "Only mIoU also averages in the unchanged class."
        ]
    if task == "qa":
        share = metrics.get("qa/checkable")
        covered = "the questions" if share is None else f"the {share:.4g}% of questions"
        return [
            f"Accuracy covers {covered} whose answers can be checked. "
            "ROUGE-L and CIDEr-D cover all questions."
        ]
    notes = []
    if task == "caption" and "caption/agreement" in metrics:
        notes.append(
            "Agreement is the share of captions whose place and amount "
            "both agree with the true mask."
        )
    if task == "caption" and metrics.get("caption/meteor", 0) is None:
        notes.append("METEOR is not computed.")
    return notes
