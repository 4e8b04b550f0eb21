"""A series as a picture: the changed area over time, and a map of when each pixel first changed."""

import datetime
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from changewise.reports.predictions import UNCHANGED, Colour

#: More dates than this get a label only every few.
_LABELS = 10


class ShownFigure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows plain figures only once pyplot has been used."""
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def time_colours(count: int) -> list[Colour]:
    """From dark for the first interval to light for the last."""
    found = colormaps["plasma"](np.linspace(0.1, 0.8, count), bytes=True).tolist()
    return [(red, green, blue) for red, green, blue, _ in found]


def draw_series(
    rows: Sequence[Mapping[str, Any]],
    names: Sequence[str],
    dates: Sequence[datetime.date] | None,
    first_change: np.ndarray,
) -> Figure:
    """`rows` are the table's, one an interval. Without `dates`, the images are evenly spaced."""
    figure = ShownFigure((10, 4.4), layout="constrained")
    chart, picture = figure.subplots(1, 2, width_ratios=(3, 2))
    times = date2num(dates) if dates else np.arange(len(names))
    colours = np.divide(time_colours(len(rows)), 255)
    _draw_areas(chart, rows, times, colours)
    shown = slice(None, None, -(-len(names) // _LABELS))
    labels = [name if len(name) <= 24 else f"{name[:11]}…{name[-11:]}" for name in names]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    chart.set_xticks(times[shown], labels[shown], fontsize=9, parse_math=False, **slant)
    palette = ListedColormap(colours).with_extremes(under=tuple(np.divide(UNCHANGED, 255)), bad="w")
    steps = BoundaryNorm(np.arange(len(names)) + 0.5, len(rows))
    picture.imshow(first_change, cmap=palette, norm=steps, interpolation="nearest")
    picture.set(xticks=[], yticks=[], title="First change")
    picture.set_xlabel("In its interval's colour. White is not known.", fontsize=9)
    return figure


def _draw_areas(
    axes: Axes, rows: Sequence[Mapping[str, Any]], times: np.ndarray, colours: np.ndarray
) -> None:
    key, scale, unit = "pixels", 1.0, "pixels"
    if (total := rows[-1]["cumulative_area_m2"]) is not None:
        key, (scale, unit) = "area_m2", (1e6, "km²") if total >= 1e5 else (1, "m²")
    changed, first, so_far = (
        np.array([row[f"{name}_{key}"] for row in rows]) / scale
        for name in ("changed", "first_changed", "cumulative")
    )
    bars: dict[str, Any] = {"x": times[:-1], "width": np.diff(times), "align": "edge"}
    bars |= {"color": colours, "edgecolor": "white"}
    axes.bar(height=first, label="Changed for the first time", **bars)
    axes.bar(height=changed - first, bottom=first, alpha=0.35, label="Changed again", **bars)
    line: dict[str, Any] = {"color": "#18202b", "ms": 4, "clip_on": False}
    line["path_effects"] = [withStroke(linewidth=3.5, foreground="white")]
    axes.plot(times, [0, *so_far], "o-", label="Changed at least once", **line)
    axes.set(ylabel=unit, title="Changed area", ylim=(0, 1.3 * so_far[-1] or 1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", frameon=False, fontsize=9)
