"""A result as a picture."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from changewise.records import Window
from changewise.reports.prediction_plots import ShownFigure
from changewise.reports.predictions import paint_change

_WIDTH, _LINE_HEIGHT, _LINE_CHARACTERS = 10.0, 0.2, 125


def draw(
    before: np.ndarray,
    after: np.ndarray,
    mask: np.ma.MaskedArray | None,
    step: int,
    shown: Window,
    words: str,
    centres: Sequence[tuple[int, int]],
    frame: Window | None,
    north: np.ndarray | None,
) -> Figure:
    """The images hold every `step`th pixel of `shown`. `centres` and `frame` are in the scene's.

    `north` is its direction in rows and columns, where that is not up.
    """
    panels = {"Before": before, "After": after}
    if mask is not None:
        panels["Predicted change, in colour"] = paint_change(after, mask)
    lines = [x for line in words.splitlines() for x in textwrap.wrap(line, _LINE_CHARACTERS)]
    (height, width), (top, left) = before.shape[:2], shown[:2]
    heights = (
        np.clip(height / width, 0.2, 2) * _WIDTH / len(panels),
        _LINE_HEIGHT * max(1, len(lines)),
    )
    figure = ShownFigure((_WIDTH, sum(heights) + 0.4), layout="constrained")
    grid = figure.add_gridspec(2, len(panels), height_ratios=heights)
    for column, (title, image) in enumerate(panels.items()):
        axes = figure.add_subplot(grid[0, column])
        axes.imshow(image, extent=(left, left + step * width, top + step * height, top))
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
    _mark(axes, centres, frame)
    if north is not None:
        arrow = {"boxstyle": "rarrow", "facecolor": "white", "linewidth": 0}
        angle = np.degrees(np.arctan2(-north[0], north[1]))
        place = {"ha": "center", "va": "center", "transform": axes.transAxes}
        axes.text(0.13, 0.87, "north", rotation=angle, fontsize=8, bbox=arrow, **place)  # type: ignore[arg-type]
    text = figure.add_subplot(grid[1, :])
    text.set_axis_off()
    style = {"fontsize": 10, "linespacing": 1.4, "parse_math": False, "in_layout": False}
    text.text(0, 1, "\n".join(lines), va="top", **style)  # type: ignore[arg-type]
    return figure


def _mark(axes: Axes, centres: Sequence[tuple[int, int]], frame: Window | None) -> None:
    """Number the largest regions, and frame the part that the text is about."""
    badge = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0, "alpha": 0.85}
    for number, (row, column) in enumerate(centres, start=1):
        at = column + 0.5, row + 0.5
        axes.text(*at, str(number), ha="center", va="center", fontsize=8, bbox=badge)
    if frame:
        top, left, height, width = frame
        axes.add_patch(Rectangle((left, top), width, height, fill=False, edgecolor="yellow"))
