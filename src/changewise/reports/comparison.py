"""A comparison of settings: as plain data, as tables, and as JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from changewise.metrics.spread import Gap, Spread
from changewise.records import RANDOM_START, TASKS
from changewise.reports.tables import CONTROLS, MISSING, Table

FORMAT_VERSION = 1
TITLES = {
    "mask/iou": "Change IoU",
    "mask/f1": "Change F1",
    "mask/class_miou": "Class mIoU",
    "caption/bleu4": "BLEU-4",
    "caption/meteor": "METEOR",
    "caption/rouge_l": "Caption ROUGE-L",
    "caption/cider_d": "CIDEr-D",
    "qa/accuracy": "Answer accuracy",
    "qa/form/open/cider_d": "Open-answer CIDEr-D",
    "qa/combined": "Combined answer score",
    "qa/rouge_l": "Answer ROUGE-L",
}
#: These get a column only where the objective uses them.
_IF_CHOSEN = ("qa/combined", "qa/rouge_l")
#: Each cost's title, unit and format.
COSTS = {
    "parameters": ("Parameters, M", 1e6, ",.2f"),
    "gmacs": ("GMACs", 1, ",.2f"),
    "pairs_per_second": ("Pairs/s", 1, ",.1f"),
    "training_pairs_per_second": ("Training pairs/s", 1, ",.1f"),
    "peak_memory_gb": ("Peak GB", 1, ".2f"),
    "steps": ("Steps", 1, ",.0f"),
    "training_seconds": ("Minutes", 60, ",.1f"),
}
_STAR = "* marks a gain or loss beyond seed noise (Welch's test, 95%)."

#: Each setting's cells, by their headers.
Cells = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Row:
    """One setting over its seeds. `gains` are against the single-task rows that `alone` names.

    It is not complete if some of its seeds have no scores, nor fair if it trained on these pairs.
    """

    name: str
    split: str
    runs: list[dict[str, Any]]
    scores: Mapping[str, Spread]
    costs: Mapping[str, Spread]
    alone: Mapping[str, str]
    gains: Mapping[str, Gap]
    objective: Spread | None
    overrides: str
    is_complete: bool
    is_fair: bool
    #: What its weights started from.
    start: str | None = None


def rivals(rows: Iterable[Row]) -> list[Row]:
    """Those that may lead. The seed that survives a bad setting tends to be its luckiest."""
    fair = [row for row in rows if row.is_fair]
    return [row for row in fair if row.is_complete] or fair


@dataclass(frozen=True)
class Curve:
    """Settings by their synthetic ratio, in order.

    `best` is validation's pick of those above 0, and `helps` says whether it beats ratio 0 there.
    """

    name: str
    rows: Mapping[float, Row]
    best: float | None
    helps: bool

    def gains(self, ratio: float, keys: Iterable[str]) -> dict[str, Gap]:
        """Against the real pairs alone."""
        if not ratio or 0 not in self.rows:
            return {}
        own, mark = self.rows[ratio].scores, self.rows[0].scores
        return {key: Gap.between(own[key], mark[key]) for key in keys if key in own and key in mark}


@dataclass(frozen=True)
class Comparison:
    """`keys` has one score a task, and `front` names the Pareto front on validation."""

    split: str
    is_mixed: bool
    rows: list[Row]
    keys: list[str]
    objective: str
    winner: Row | None
    front: list[str]
    findings: list[str]
    curves: list[Curve]
    notes: list[str]
    missing: Mapping[str, str]

    @property
    def is_ranked(self) -> bool:
        return sum(row.objective is not None for row in self.rows) > 1

    @property
    def recommended(self) -> Row | None:
        """The winner, if it had a rival and is known to be repeatable."""
        return self.winner if self.is_ranked and self.winner and self.winner.overrides else None

    @property
    def caveats(self) -> list[str]:
        return [*(f"{run} has no scores. {why}" for run, why in self.missing.items()), *self.notes]

    @property
    def alone(self) -> dict[str, list[str]]:
        """For each task that has gains, the rows that they are against."""
        found: dict[str, dict[str, None]] = {}
        for key, name in (item for row in self.rows for item in row.alone.items()):
            found.setdefault(key, {})[name] = None
        return {key: list(found[key]) for key in TITLES if key in found}

    def to_plain(self) -> dict[str, Any]:
        winner, front = self.winner, self.front
        return {
            "format_version": FORMAT_VERSION,
            "split": self.split,
            "runs": [{**run, "setting": row.name} for row in self.rows for run in row.runs],
            "settings": [_plain_row(row) | {"pareto": row.name in front} for row in self.rows],
            "objective": self.objective if winner else None,
            "winner": winner and {"setting": winner.name, "overrides": winner.overrides},
            "ratios": [_plain_curve(curve, self.keys) for curve in self.curves],
            "findings": self.findings,
            "failed": [{"path": run, "error": why} for run, why in self.missing.items()],
            "notes": self.notes,
        }


def _plain_gap(gap: Gap) -> dict[str, Any]:
    return vars(gap) | {"is_clear": gap.is_clear}


def _plain_curve(curve: Curve, keys: list[str]) -> dict[str, Any]:
    points = [
        {
            "ratio": ratio,
            "setting": row.name,
            "gains": {key: _plain_gap(gap) for key, gap in curve.gains(ratio, keys).items()},
        }
        for ratio, row in curve.rows.items()
    ]
    return {"name": curve.name, "best": curve.best, "points": points}


def _plain_row(row: Row) -> dict[str, Any]:
    def plain(spread: Spread) -> dict[str, float | None]:
        return {"mean": spread.mean, "deviation": spread.deviation}

    return {
        "setting": row.name,
        "overrides": row.overrides,
        "start": row.start,
        "seeds": [run["seed"] for run in row.runs],
        "objective": row.objective and plain(row.objective),
        "metrics": {key: plain(spread) for key, spread in row.scores.items()},
        "gains": {
            key: _plain_gap(gap) | {"against": row.alone[key]} for key, gap in row.gains.items()
        },
        **{key: plain(row.costs[key]) if key in row.costs else None for key in COSTS},
    }


def format_spread(spread: Spread | None) -> str:
    if spread is None:
        return MISSING
    return f"{spread.mean:.2f}" + ("" if spread.deviation is None else f" ± {spread.deviation:.2f}")


def _format_gap(gap: Gap | None) -> str:
    return f"{gap.difference:+.2f}{' *' if gap.is_clear else ''}" if gap else MISSING


def comparison_tables(comparison: Comparison) -> list[Table]:
    """Costs have a table of their own: they are timed, so unlike scores they never repeat."""
    makers = _scores, _own_scores, _ratios, _gains, _costs, _controls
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


def _scores(comparison: Comparison) -> Table:
    titles = {k: x for k, x in TITLES.items() if k not in _IF_CHOSEN or k in comparison.keys}
    cells = _score_cells(comparison, titles)
    any_random = any(row.start == RANDOM_START for row in comparison.rows)
    for row in comparison.rows:
        split = row.split if comparison.is_mixed else MISSING
        start = row.start if any_random and row.start else MISSING
        about = {"Scored on": split, "Started from": start, "Seeds": str(len(row.runs))}
        cells[row.name] = about | cells[row.name]
    note = "Mean ± standard deviation over seeds."
    if any("weights " in name for name in cells):
        note += " Weights are mask:caption:qa."
    return _table(f"Scores on {comparison.split}", cells, note)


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
