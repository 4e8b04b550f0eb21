"""Training and validation curves as SVG that reads on a light page and on a dark one."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from changewise.reports.pictures import data_uri

History = Sequence[Mapping[str, float]]

#: Longer curves are averaged down to this many points.
MAX_POINTS = 200
#: Each loss and the main score of each task get a chart, since their scales differ.
CHARTS = {
    "Training loss": {
        "train/loss": "Total",
        "train/mask": "Mask",
        "train/caption": "Captions",
        "train/qa": "Answers",
    },
    "Validation": {
        "val/score": "Overall score",
        "val/mask/iou": "Change IoU",
        "val/caption/cider_d": "Caption CIDEr-D",
        "val/qa/accuracy": "Answer accuracy",
    },
}
#: What training logs under train/ beside its losses.
_NOT_LOSSES = ("lr", "grad_norm", "grad_cosine", "weight")
_TASK_COLOURS = {"mask": "#2b8fd6", "caption": "#d98a00", "qa": "#12a37f"}
_TOTAL_COLOUR = "#9a6fd0"
_INK = "#7d8794"


@dataclass(frozen=True, slots=True)
class Curve:
    title: str
    last: float
    uri: str


def curves(history: History) -> dict[str, list[Curve]]:
    """The curves that this history has values for, by heading."""
    logged = dict.fromkeys(key for row in history for key in row if key.startswith("train/"))
    losses = dict(CHARTS["Training loss"])
    for key in logged:
        if key.split("/")[1] not in _NOT_LOSSES:
            losses.setdefault(key, key.removeprefix("train/"))
    drawn = {
        heading: [curve for key in titles if (curve := _curve(history, key, titles[key]))]
        for heading, titles in (CHARTS | {"Training loss": losses}).items()
    }
    return {heading: group for heading, group in drawn.items() if group}


def points_of(history: History, key: str) -> np.ndarray:
    """The finite values of one key as (step, value) rows, in step order."""
    by_step = {row["step"]: row[key] for row in history if math.isfinite(row.get(key, math.nan))}
    return np.array(sorted(by_step.items()), dtype=float).reshape(-1, 2)


def _curve(history: History, key: str, title: str) -> Curve | None:
    points = points_of(history, key)
    if not len(points):
        return None
    last = float(points[-1, 1])
    if len(points) > MAX_POINTS:
        points = np.array([run.mean(axis=0) for run in np.array_split(points, MAX_POINTS)])
    colour = _TASK_COLOURS.get(key.split("/")[1], _TOTAL_COLOUR)
    return Curve(title, last, data_uri(_draw(points, colour), "image/svg+xml"))


def _draw(points: np.ndarray, colour: str) -> bytes:
    # Importing matplotlib takes a second, which a page with no history need not spend.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    figure = Figure(figsize=(2.7, 1.8))
    axes = figure.add_axes((0.17, 0.22, 0.78, 0.74))
    axes.plot(*points.T, color=colour, linewidth=1.5, marker="o" if len(points) < 30 else "", ms=3)
    axes.set_xlim(left=0)
    axes.set_xlabel("step", color=_INK, fontsize=9, labelpad=2)
    axes.xaxis.set(
        major_locator=MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]),
        major_formatter=EngFormatter(sep=""),
    )
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.tick_params(colors=_INK, labelsize=9, length=0)
    axes.grid(axis="y", color=_INK, alpha=0.25, linewidth=0.6)
    axes.spines[:].set_visible(False)
    file = io.BytesIO()
    figure.savefig(file, format="svg", transparent=True, metadata={"Date": None})
    return file.getvalue()
