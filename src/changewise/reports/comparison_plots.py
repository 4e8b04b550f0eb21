"""A comparison's plots: each seed's scores, curves by synthetic ratio, and trade-offs."""

import itertools
from collections.abc import Sequence
from typing import Any

from changewise.metrics.spread import Spread, pareto_front
from changewise.reports.comparison import COSTS, TITLES, Comparison, Row, rivals
from changewise.reports.figures import wrapped

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#8c6d31")
_MARKERS = "osD^vPXh"
_GREY, _INK = "#9aa3ae", "#18202b"
_DASHED = {"color": _GREY, "linestyle": "--", "linewidth": 1}
_RING = {"c": _INK, "marker": "o", "markersize": 13, "mfc": "none", "markeredgewidth": 0.8}
_BEST, _REAL = "best on validation", "real pairs alone"
_BEST_RATIO = "best above 0, on validation"
_PANEL_INCHES = 3.5


def draw_scores(comparison: Comparison) -> Any:
    """A panel a task and a line a setting: a dot a seed, and a bar at their mean."""
    rows, keys = comparison.rows, comparison.keys
    if not keys:
        return None
    figure = _figure(comparison, 2 + 2.8 * len(keys), 1.5 + 0.32 * len(rows))
    panels = figure.subplots(1, len(keys), sharey=True, squeeze=False)[0]
    legend: dict[str, Any] = {}
    dot = {"linestyle": "", "alpha": 0.55}
    bar = {"marker": "|", "linestyle": "", "c": _INK, "markersize": 13, "markeredgewidth": 1.5}
    for axes, key in zip(panels, keys, strict=True):
        for line, row in enumerate(rows):
            if spread := row.scores.get(key):
                is_best = row is comparison.recommended
                look = dot | {"c": _COLOURS[is_best], "marker": "oD"[is_best]}
                dots = axes.plot(spread.values, [line] * len(row.runs), **look)
                legend[_BEST if is_best else "a seed"] = dots[0]
                legend["mean"] = axes.plot(spread.mean, line, **bar)[0]
        if alone := _alone(comparison, key):
            legend["the task alone"] = axes.axvline(alone.mean, **_DASHED)
        _at_least_a_point(axes.xaxis)
        _style(axes, TITLES[key], "")
    panels[0].set_yticks(range(len(rows)), [wrapped(row.name) for row in rows])
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    _legend(figure, legend, sorted(legend), loc="outside upper right", ncols=len(legend))
    return figure


def draw_ratios(comparison: Comparison) -> Any:
    """A panel a task and a line a curve, with the seeds' deviation and a ring on its best."""
    curves, keys = comparison.curves, comparison.keys
    if not (curves and keys):
        return None
    figure = _figure(comparison, _PANEL_INCHES * len(keys) + 3, _PANEL_INCHES + 0.3)
    legend: dict[str, Any] = {}
    looks = list(zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS[:-1]), curves))
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        for colour, marker, curve in looks:
            points = {
                ratio: row.scores[key] for ratio, row in curve.rows.items() if key in row.scores
            }
            if not points:
                continue
            means, errors = zip(*((s.mean, s.deviation or 0) for s in points.values()), strict=True)
            look = {"c": colour, "marker": marker, "capsize": 3, "elinewidth": 0.8}
            legend[curve.name] = axes.errorbar(list(points), means, errors, **look)
            if curve.best is not None and (best := points.get(curve.best)):
                (legend[_BEST_RATIO],) = axes.plot(curve.best, best.mean, linestyle="", **_RING)
            if mark := points.get(0):
                legend[_REAL] = axes.axhline(mark.mean, **_DASHED)
        axes.set_xlim(-0.06, 1.06)
        _at_least_a_point(axes.yaxis)
        _style(axes, "Synthetic share of the samples", TITLES[key])
    _legend(figure, legend, sorted(legend, key=lambda name: name in (_BEST_RATIO, _REAL)))
    return figure


def draw_tradeoffs(comparison: Comparison) -> Any:
    """Each pair of tasks, and each task against its cost where the models differ."""
    pairs = list(itertools.combinations(comparison.keys, 2))
    is_joint = pairs and any(row.gains for row in comparison.rows)
    if not is_joint or len(_having(comparison, *pairs[0])) < 2:
        sizes = (cost for cost in ("gmacs", "parameters") if _varies(comparison.rows, cost))
        pairs += [(cost, key) for cost in itertools.islice(sizes, 1) for key in comparison.keys]
    pairs = [pair for pair in pairs if len(_having(comparison, *pair)) > 1] or [
        pair for pair in pairs if _having(comparison, *pair) and set(pair) <= set(comparison.alone)
    ]
    if not pairs:
        return None
    columns, lines = min(len(pairs), 3), (len(pairs) + 2) // 3
    figure = _figure(comparison, _PANEL_INCHES * columns + 2.2, _PANEL_INCHES * lines + 0.3)
    shown = [row for row in comparison.rows if any(row in _having(comparison, *p) for p in pairs)]
    looks = _looks(comparison, shown)
    legend: dict[str, Any] = {}
    for place, pair in enumerate(pairs, 1):
        legend |= _panel(figure.add_subplot(lines, columns, place), comparison, *pair, looks)
    _legend(figure, legend, sorted(legend, key=lambda name: name not in looks))
    return figure


def _panel(
    axes: Any, comparison: Comparison, x: str, y: str, looks: dict[str, dict[str, str]]
) -> dict[str, Any]:
    """Returns what the legend should show."""
    rows, legend = _having(comparison, x, y), {}
    title, unit, _ = COSTS.get(x) or (TITLES[x], 1, "")
    points = [(_value(row, x).mean / unit, row.scores[y].mean) for row in rows]
    for row, point in zip(rows, points, strict=True):
        errors = {"xerr": (_value(row, x).deviation or 0) / unit, "yerr": row.scores[y].deviation}
        look = looks.get(row.name, {"color": _GREY, "marker": "."})
        bars = axes.errorbar(*point, **errors, **look, linestyle="", elinewidth=0.8, zorder=3)
        legend[row.name if row.name in looks else "other settings"] = bars[0]
    sign = -1 if x in COSTS else 1
    points = [points[rows.index(row)] for row in rivals(rows) or rows]
    front = sorted(points[i] for i in pareto_front([(sign * a, b) for a, b in points]))
    (legend["Pareto front"],) = axes.plot(*zip(*front, strict=True), linewidth=0.8, **_RING)
    for key, draw in ((x, axes.axvline), (y, axes.axhline)):
        if x not in COSTS and (alone := _alone(comparison, key)):
            legend["the task alone"] = draw(alone.mean, **_DASHED)
    if x in COSTS:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        low, high = axes.get_xlim()
        if high < 20 * low:
            axes.set_xscale("linear")
    axes.margins(0.1)
    for axis in [axes.yaxis] if x in COSTS else [axes.xaxis, axes.yaxis]:
        _at_least_a_point(axis)
    _style(axes, title, TITLES[y])
    return legend


def _looks(comparison: Comparison, rows: Sequence[Row]) -> dict[str, dict[str, str]]:
    """A colour and a shape for as many settings as can be told apart, the best first."""
    front = comparison.front
    ranked = sorted(rows, key=lambda row: (row is not comparison.winner, row.name not in front))
    named = [row.name for row in rows if row in ranked[: len(_COLOURS)]]
    return {
        name: {"color": colour, "marker": marker}
        for name, colour, marker in zip(named, _COLOURS, _MARKERS, strict=False)
    }


def _having(comparison: Comparison, *keys: str) -> list[Row]:
    return [row for row in comparison.rows if all(k in row.scores or k in row.costs for k in keys)]


def _value(row: Row, key: str) -> Spread:
    return row.costs[key] if key in COSTS else row.scores[key]


def _varies(rows: Sequence[Row], cost: str) -> bool:
    return len({row.costs[cost].mean for row in rows if cost in row.costs}) > 1


def _alone(comparison: Comparison, key: str) -> Spread | None:
    """The single-task score, if every gain is against the same one."""
    names = comparison.alone.get(key)
    return next((row.scores[key] for row in comparison.rows if [row.name] == names), None)


def _figure(comparison: Comparison, width: float, height: float) -> Any:
    """A plot travels without its page, so it says what was scored."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height))
    figure.set_layout_engine("constrained", wspace=0.05)
    origins = (note for note in comparison.notes if "generated" in note)
    source = " ".join([f"Scored on {comparison.split}.", *origins])
    figure.supxlabel(wrapped(source, int(16 * width)), fontsize=8, color=_INK)
    return figure


def _legend(figure: Any, handles: dict[str, Any], names: Sequence[str], **place: Any) -> None:
    look = {"loc": "outside right upper", "frameon": False, "fontsize": 9} | place
    figure.legend([handles[name] for name in names], list(map(wrapped, names)), **look)


def _at_least_a_point(axis: Any) -> None:
    """Equal scores would zoom the axis in on their rounding errors."""
    low, high = axis.get_view_interval()
    if high - low < 1:
        start = max((low + high - 1) / 2, min(low, -0.05))
        axis.axes.set(**{f"{axis.axis_name}lim": (start, start + 1)})


def _style(axes: Any, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.tick_params(labelsize=9, length=0, which="both")
    axes.grid(color=_GREY, alpha=0.25, linewidth=0.6)
    axes.spines[:].set_color(_GREY)
    axes.spines[["top", "right"]].set_visible(False)
