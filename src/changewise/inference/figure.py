"""A result as a picture."""

import io
import textwrap
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from changewise.inference.changes import NAMED
from changewise.reports.pictures import paint_errors

if TYPE_CHECKING:
    from changewise.inference.result import Result

_WIDTH, _LINE_HEIGHT, _LINE_CHARACTERS = 10.0, 0.2, 125


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows plain figures only once pyplot has been used."""
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def draw(result: "Result") -> Figure:
    before, after, mask, step = result.preview()
    panels = {"Before": before, "After": after}
    if mask is not None:
        panels["Predicted change"] = paint_errors(after, mask, None)
    lines = [x for line in str(result).splitlines() for x in textwrap.wrap(line, _LINE_CHARACTERS)]
    height, width = before.shape[:2]
    heights = (
        np.clip(height / width, 0.2, 2) * _WIDTH / len(panels),
        _LINE_HEIGHT * max(1, len(lines)),
    )
    figure = _Figure((_WIDTH, sum(heights) + 0.4), layout="constrained")
    grid = figure.add_gridspec(2, len(panels), height_ratios=heights)
    for column, (title, image) in enumerate(panels.items()):
        axes = figure.add_subplot(grid[0, column])
        axes.imshow(image, extent=(0, step * width, step * height, 0))
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
    _mark(
        axes,
        result,
        framed=result.window.height < step * (height - 1)
        or result.window.width < step * (width - 1),
    )
    text = figure.add_subplot(grid[1, :])
    text.set_axis_off()
    style = {"fontsize": 10, "linespacing": 1.4, "parse_math": False, "in_layout": False}
    text.text(0, 1, "\n".join(lines), va="top", **style)  # type: ignore[arg-type]
    return figure


def _mark(axes: Axes, result: "Result", framed: bool) -> None:
    """Number the largest regions, and frame the part that the text is about."""
    for region in result.regions[:NAMED]:
        top, left, height, width = region.window
        badge = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0, "alpha": 0.85}
        at = left + width / 2, top + height / 2
        axes.text(*at, str(region.id), ha="center", va="center", fontsize=8, bbox=badge)
    if framed and (result.caption is not None or result.exchanges):
        top, left, height, width = result.window
        axes.add_patch(Rectangle((left, top), width, height, fill=False, edgecolor="yellow"))
