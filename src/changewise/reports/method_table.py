"""The table of a paper: a row a method, the chosen columns, and the best of each in bold."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from changewise.metrics.spread import Spread
from changewise.records import RANDOM_START, TASKS
from changewise.reports.comparison import COSTS, TITLES, Comparison, Row, format_spread, rivals
from changewise.reports.tables import MISSING, Table, score_title

QUOTED = "†"
#: These get a column only where the objective uses them.
_IF_CHOSEN = ("qa/combined", "qa/rouge_l")
_LOWER_IS_BETTER = re.compile(r"parameters|gmacs|peak_memory_gb|.*/identical/.*|.*/repetition")
_HAS_NO_BEST = re.compile(
    r"steps|training_seconds|.*(/count|/checkable|/words|_majority|_shuffled|_all_marked)"
)


class _Cell(NamedTuple):
    """`value` is as it is shown, so that equal figures tie. It is None if it cannot be the best."""

    text: str
    value: float | None = None


def title_of(key: str) -> str:
    return COSTS[key][0] if key in COSTS else TITLES.get(key) or score_title(key)


def columns_of(comparison: Comparison) -> Mapping[str, str]:
    """Each column's title by its key: the chosen ones, or else the usual and the quoted ones."""
    if comparison.columns:
        return comparison.columns
    scored = {key for row in comparison.rows for key in row.scores}
    scored -= set(_IF_CHOSEN) - set(comparison.keys)
    quoted = [key for method in comparison.published for key in method.figures]
    usual = [key for key in TITLES if key in scored or key in quoted]
    return {key: title_of(key) for key in (*usual, *quoted)}


def method_table(comparison: Comparison) -> Table:
    rows, published, columns = comparison.rows, comparison.published, columns_of(comparison)
    able = {row.name for row in rivals(rows)}
    cells = [[_own_cell(row, key, row.name in able) for key in columns] for row in rows]
    for quoted in published:
        figures = (quoted.figures.get(key) for key in columns)
        cells.append(
            [_Cell(figure.text, figure.mean) if figure else _Cell(MISSING) for figure in figures]
        )
    about = _about(comparison)
    names = [*(row.name for row in rows), *(f"{quoted.name} {QUOTED}" for quoted in published)]
    filler = [MISSING] * len(published)
    leading = zip(names, *([*column, *filler] for column in about.values()), strict=True)
    bold = frozenset(
        (row, 1 + len(about) + column)
        for column, key in enumerate(columns)
        for row in _best(key, [own[column].value for own in cells])
        if not comparison.is_mixed
    )
    return Table(
        f"Scores on {comparison.split}",
        ("Method" if published else "Setting", *about, *columns.values()),
        tuple((*a, *(cell.text for cell in b)) for a, b in zip(leading, cells, strict=True)),
        tuple(_notes(comparison, bool(bold))),
        main=True,
        bold=bold,
        rule=len(rows) if published else None,
        label="tab:comparison",
    )


def method_rows(comparison: Comparison) -> list[list[object]]:
    """The same table for a spreadsheet: numbers at full precision, with their deviations apart."""
    columns = columns_of(comparison)
    headers = (x for title in columns.values() for x in (title, f"{title} deviation"))
    lines: list[list[object]] = [["method", "seeds", *headers, "quoted from"]]
    for row in comparison.rows:
        spreads = (_spread(row, key) for key in columns)
        numbers = (x for s in spreads for x in (s and s.mean, s and s.deviation))
        lines.append([row.name, len(row.runs), *numbers, None])
    for quoted in comparison.published:
        figures = (quoted.figures.get(key) for key in columns)
        given = (x for f in figures for x in (f and f.mean, f and f.deviation))
        lines.append([quoted.name, None, *given, quoted.source or "a publication"])
    return lines


def _spread(row: Row, key: str) -> Spread | None:
    """A cost is in the unit of its title."""
    if key in row.costs:
        return Spread(tuple(value / COSTS[key][1] for value in row.costs[key].values))
    return row.scores.get(key)


def _own_cell(row: Row, key: str, may_lead: bool) -> _Cell:
    if (spread := _spread(row, key)) is None:
        return _Cell(MISSING)
    text = format(spread.mean, COSTS[key][2]) if key in COSTS else format_spread(spread)
    return _Cell(text, float(text.split()[0].replace(",", "")) if may_lead else None)


def _best(key: str, values: list[float | None]) -> list[int]:
    """None is the best of one, or of several that all tie. A model's own score has no direction."""
    known = {value for value in values if value is not None}
    has_direction = key in COSTS or key.partition("/")[0] in TASKS
    if len(known) < 2 or not has_direction or _HAS_NO_BEST.fullmatch(key):
        return []
    best = min(known) if _LOWER_IS_BETTER.fullmatch(key) else max(known)
    return [row for row, value in enumerate(values) if value == best]


def _about(comparison: Comparison) -> dict[str, list[str]]:
    """The columns without which the scores would mislead."""
    rows, about = comparison.rows, {}
    if comparison.is_mixed:
        about["Scored on"] = [row.split for row in rows]
    if any(row.start == RANDOM_START for row in rows):
        about["Started from"] = [row.start or MISSING for row in rows]
    return about | {"Seeds": [str(len(row.runs)) for row in rows]}


def _notes(comparison: Comparison, has_bold: bool) -> Iterator[str]:
    has_seeds = any(len(row.runs) > 1 for row in comparison.rows)
    note = "Mean ± standard deviation over seeds." if has_seeds else "Each row is one run."
    if any("weights " in row.name for row in comparison.rows):
        note += " Weights are mask:caption:qa."
    yield note + " The best of each column is in bold." * has_bold
    if comparison.published:
        sources: dict[str, list[str]] = {}
        for quoted in (quoted for quoted in comparison.published if quoted.source):
            sources.setdefault(quoted.source, []).append(quoted.name)
        named = "; ".join(f"{', '.join(names)} from {source}" for source, names in sources.items())
        yield f"{QUOTED} Quoted, and not measured here{f': {named}' if named else ''}."
        if any(run.get("split") == "val" for row in comparison.rows for run in row.runs):
            yield "The other rows are of validation pairs, and papers usually score test pairs."
