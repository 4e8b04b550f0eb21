"""A comparison ranks settings on validation, and tests their differences against seed noise.

Runs with the same code and data, whose configs differ only in the seed, are one setting. Deviations
are sample standard deviations. There is no interval with one seed, or with seeds that all tie.

A joint setting's gain on a task is against the run that trains that task alone. Only the other
heads, `loss.weights`, `loss.balance` and `loss.mask_warmup` may differ. Both must also draw the
same windows of the same pairs, which they do not if only some pairs have that task's labels. Runs
of format version 1 did not record their windows, and have no gains.
"""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from changewise.errors import ChangewiseError
from changewise.metrics.spread import Gap, Spread
from changewise.models.configs import start_of
from changewise.reports.comparison import COSTS, TITLES, Comparison, Curve, Row, rivals
from changewise.sweeps.comparison.caveats import caveats, some
from changewise.sweeps.comparison.entries import Entry, Found
from changewise.sweeps.comparison.grouping import group, labelled, lost_seeds, setting_of
from changewise.sweeps.comparison.objective import Objective, Scores, spreads, task_keys
from changewise.sweeps.comparison.ratios import find_curves
from changewise.sweeps.comparison.splits import other_splits, split_of
from changewise.sweeps.keys import as_words

_VERDICTS = {True: "beyond seed noise", False: "within seed noise", None: "seed noise unknown"}
_MIXED = "The rows were scored on different pairs or labels, so their scores are not comparable."


def compare(found: Found, allow_mixed: bool, labels: Sequence[Sequence[str]] = ()) -> Comparison:
    entries, missing = found.entries, found.missing
    mixed = other_splits([(entry.path, entry.summary) for entry in entries])
    if mixed and not allow_mixed:
        raise ChangewiseError(
            f"These were scored on different pairs or labels:\n{mixed}\nScore them on the same "
            "data and split, as --split test does, or add --allow-mixed to list them unranked."
        )
    unlabelled = group(entries)
    groups = labelled(unlabelled, labels)
    objective = Objective({} if mixed else groups)
    shown = {name: spreads(e.summary["metrics"] for e in runs) for name, runs in groups.items()}
    lost = lost_seeds(groups, missing)
    rows = [_row(name, runs, shown, objective, name not in lost) for name, runs in groups.items()]
    # Labels reorder the rows, and must not decide a tie.
    order = [runs[0].path for runs in unlabelled.values()]
    ranked = sorted(
        rivals(row for row in rows if row.objective),
        key=lambda row: (_by_objective(row), order.index(groups[row.name][0].path)),
    )
    keys = task_keys(shown.values())
    splits = some(list(dict.fromkeys(split_of(entry.summary) for entry in entries)))
    curves = [] if mixed else find_curves(groups, rows, objective.scores)
    findings = [*_ratio_findings(curves, keys), *_findings(rows, ranked, keys)]
    return Comparison(
        split="different splits" if mixed else splits,
        is_mixed=bool(mixed),
        rows=rows,
        keys=keys,
        objective=objective.describe(),
        winner=ranked[0] if ranked else None,
        front=objective.front([row.name for row in ranked]),
        findings=[] if mixed else findings,
        curves=curves,
        notes=[*[_MIXED] * bool(mixed), *found.notes, *caveats(groups, rows, objective)],
        missing={str(folder): why for folder, why in missing.items()},
    )


def objectives(entries: Sequence[Entry]) -> dict[Path, float]:
    """For each run of a search, its setting's objective."""
    objective = Objective(groups := group(entries))
    if objective.is_mixed:
        raise ChangewiseError(
            "The search's trials were validated on different pairs or labels, so their scores "
            "cannot steer it. Give one value to each key that changes the data."
        )
    return {e.path: found.mean for name, found in objective.values.items() for e in groups[name]}


def _row(
    name: str,
    runs: Sequence[Entry],
    shown: Mapping[str, Scores],
    objective: Objective,
    is_complete: bool,
) -> Row:
    costs = [{key: entry.cost(key) for key in COSTS} for entry in runs]
    first, scores = runs[0], shown[name]
    alone = {k: s for k, s in objective.alone(name).items() if k in scores and k in shown[s]}
    # Version 1 did not record it.
    start = first.summary.get("start") or (None if first.baseline else start_of(first.config))
    return Row(
        name=name,
        split=split_of(first.summary),
        runs=[
            {"path": str(entry.path), "seed": entry.config.get("seed"), **entry.summary, **cost}
            for entry, cost in zip(runs, costs, strict=True)
        ],
        scores=scores,
        costs=spreads(costs),
        alone=alone,
        gains={key: Gap.between(scores[key], shown[single][key]) for key, single in alone.items()},
        objective=objective.values.get(name),
        overrides=shlex.join(as_words(setting_of(first.overrides) | _recipe_of(first))),
        is_complete=is_complete,
        is_fair=not (first.config.get("refit") and first.summary.get("split") == "val"),
        start=start,
    )


def _recipe_of(entry: Entry) -> dict[str, str]:
    """Unless it is named, a machine with GPUs would take another recipe for this data."""
    recipe, data = entry.config.get("recipe"), entry.overrides.get("data", "auto")
    return {"recipe": recipe} if recipe and data in ("auto", "jl1") else {}


def _by_objective(row: Row) -> float:
    return -row.objective.mean if row.objective else math.inf


def _findings(rows: Sequence[Row], ranked: Sequence[Row], keys: Sequence[str]) -> Iterator[str]:
    yield from _lead("Objective on val", {row.name: row.objective for row in ranked})
    if len(ranked) > 1 and ranked[0].gains:
        for key, gap in ranked[0].gains.items():
            verb = "gains" if gap.difference >= 0 else "loses"
            yield (
                f"{_title(key, ranked)}: {ranked[0].name} {verb} {abs(gap.difference):.2f} against "
                f"the task alone ({_VERDICTS[gap.is_clear]})."
            )
    elif len(keys) > 1 or len(ranked) < 2:
        for key in keys:
            able = rivals(row for row in rows if key in row.scores)
            yield from _lead(_title(key, able), {row.name: row.scores[key] for row in able})
    if len(rows) > 1 and any(len(r.runs) == 1 and not r.runs[0].get("baseline") for r in rows):
        yield (
            "With one seed, a difference cannot be told from seed noise. For the noise from the "
            "choice of scenes, run: changewise score saved RUN OTHER"
        )


def _ratio_findings(curves: Sequence[Curve], keys: Sequence[str]) -> Iterator[str]:
    is_flattered = False
    for curve in curves:
        if curve.best and (gains := curve.gains(curve.best, keys)):
            against = (
                f"{_title(key, [curve.rows[0]])} {gap.difference:+.2f} ({_VERDICTS[gap.is_clear]})"
                for key, gap in gains.items()
            )
            pick = f"picks the ratio {curve.best:g}"
            if not curve.helps:
                pick = f"finds no ratio better than 0, and the best above it is {curve.best:g}"
            yield f"For {curve.name}, validation {pick}. Against ratio 0: {'; '.join(against)}."
            is_flattered |= len(curve.rows) > 2 and curve.rows[0].runs[0].get("split") == "val"
    if is_flattered:
        yield (
            "These pairs also picked the best ratio, which flatters its gain. For a fair figure, "
            "run: changewise compare DIR --split test"
        )


def _title(key: str, rows: Sequence[Row]) -> str:
    """A score and its split. Scores of files may name none."""
    split = next(filter(None, (row.runs[0].get("split") for row in rows)), None)
    return f"{TITLES[key]} on {split}" if split else TITLES[key]


def _lead(title: str, scores: Mapping[str, Spread | None]) -> Iterator[str]:
    known = sorted(((n, s) for n, s in scores.items() if s), key=lambda item: -item[1].mean)
    if len(known) < 2:
        return
    (best, top), (second, _), *_ = known
    gaps = {name: Gap.between(top, spread) for name, spread in known[1:]}
    close = [name for name, gap in gaps.items() if gap.is_clear is False and name != second]
    gap = gaps[second]
    lead = f"{title}: {best} leads {second} by {gap.difference:.2f} ({_VERDICTS[gap.is_clear]})."
    lead = lead if gap.difference else f"{title}: {best} ties with {second}."
    yield f"{lead} Others within seed noise of the leader: {some(close)}." if close else lead
