"""A comparison of settings: as plain data and as JSON."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from changewise.metrics.spread import Gap, Spread
from changewise.reports.tables import MISSING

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


@dataclass(frozen=True)
class Figure:
    """A published figure, whose `text` has the digits that it was published with."""

    text: str
    mean: float
    deviation: float | None = None


@dataclass(frozen=True)
class Quoted:
    """A method's published figures, by their keys."""

    name: str
    source: str
    figures: Mapping[str, Figure]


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
    #: The titles of the columns that were asked for, by their keys.
    columns: Mapping[str, str] = field(default_factory=dict)
    published: Sequence[Quoted] = ()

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
            "published": [asdict(quoted) for quoted in self.published],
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
