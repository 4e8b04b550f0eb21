"""A comparison's tables: scores, gains, costs and controls."""

from collections.abc import Mapping

from changewise.metrics.spread import Gap
from changewise.records import TASKS
from changewise.reports.comparison import COSTS, TITLES, Comparison, Curve, format_spread
from changewise.reports.method_table import method_table
from changewise.reports.tables import CONTROLS, MISSING, Table

_STAR = "* marks a gain or loss beyond seed noise (Welch's test, 95%)."

#: Each setting's cells, by their headers.
Cells = dict[str, dict[str, str]]


def _format_gap(gap: Gap | None) -> str:
    return f"{gap.difference:+.2f}{' *' if gap.is_clear else ''}" if gap else MISSING


def comparison_tables(comparison: Comparison) -> list[Table]:
    """Costs have a table of their own: they are timed, so unlike scores they never repeat."""
    makers = method_table, _own_scores, _ratios, _gains, _costs, _controls
    return [table for make in makers if (table := make(comparison)).rows]


def _table(title: str, cells: Cells, *notes: str, main: bool = True) -> Table:
    """Columns and rows that would be empty are left out."""
    filled = {name: row for name, row in cells.items() if set(row.values()) - {MISSING}}
    headers = next(iter(filled.values()), {})
    kept = [h for h in headers if any(row[h] != MISSING for row in filled.values())]
    rows = tuple((name, *(row[header] for header in kept)) for name, row in filled.items())
    return Table(title, ("Setting", *kept), rows, notes, main)


def _score_cells(comparison: Comparison, titles: Mapping[str, str]) -> Cells:
    return {
        row.name: {title: format_spread(row.scores.get(key)) for key, title in titles.items()}
        for row in comparison.rows
    }


def _own_scores(comparison: Comparison) -> Table:
    keys = (key for row in comparison.rows for key in row.scores)
    cells = _score_cells(comparison, {k: k for k in keys if k.partition("/")[0] not in TASKS})
    note = "They have their own scales, and no say in the objective."
    return _table(f"The models' own scores on {comparison.split}", cells, note)


def _ratios(comparison: Comparison) -> Table:
    keys = comparison.keys

    def cells(curve: Curve, ratio: float) -> tuple[str, ...]:
        scores, gains = curve.rows[ratio].scores, curve.gains(ratio, keys)
        both = ((format_spread(scores.get(key)), _format_gap(gains.get(key))) for key in keys)
        shown = f"{'best above 0: ' * (ratio == curve.best)}{ratio:g}"
        return curve.name, shown, *(cell for two in both for cell in two)

    title = f"Synthetic share of the samples, on {comparison.split}"
    headers = ("Pairs", "Ratio", *(header for key in keys for header in (TITLES[key], "Gain")))
    rows = tuple(cells(curve, ratio) for curve in comparison.curves for ratio in curve.rows)
    notes = "Gains are against ratio 0. The best ratio above 0 is picked on validation.", _STAR
    return Table(title, headers, rows, notes, main=True)


def _gains(comparison: Comparison) -> Table:
    alone, rows = comparison.alone, comparison.rows
    cells = {row.name: {TITLES[k]: _format_gap(row.gains.get(k)) for k in alone} for row in rows}
    notes = [_STAR] if alone else []
    if comparison.is_ranked:
        has_front = len(comparison.keys) > 1
        for row in rows:
            pareto = "yes" if row.name in comparison.front else "no"
            cells[row.name]["Objective"] = format_spread(row.objective)
            cells[row.name]["Pareto"] = pareto if has_front and row.objective else MISSING
        notes.append(comparison.objective)
        if has_front:
            notes.append("Pareto: on validation, no other setting beats it on every task.")
    elif alone:
        notes.append(" ".join(f"{TITLES[k]} is against {' or '.join(alone[k])}." for k in alone))
    title = f"Against single-task training, on {comparison.split}" if alone else "Objective"
    return _table(title, cells, *notes)


def _costs(comparison: Comparison) -> Table:
    cells = {
        row.name: {
            title: format(row.costs[key].mean / unit, form) if key in row.costs else MISSING
            for key, (title, unit, form) in COSTS.items()
        }
        for row in comparison.rows
    }
    runs = (run for row in comparison.rows for run in row.runs)
    hardware = " and ".join(sorted({str(run["hardware"]) for run in runs if run.get("hardware")}))
    return _table("Cost", cells, f"Means over seeds, on {hardware or 'unknown hardware'}.")


def _controls(comparison: Comparison) -> Table:
    titles = {
        f"{key}_{control}": f"{TITLES[key]}, {control}"
        for key in ("caption/cider_d", "qa/accuracy", "qa/form/open/cider_d")
        for control in CONTROLS
    }
    notes = (f"{name.capitalize()}: {meaning}" for name, meaning in CONTROLS.items())
    return _table("Blind controls", _score_cells(comparison, titles), *notes, main=False)
