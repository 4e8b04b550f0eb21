"""Settings side by side: what validation chooses, and what is more than seed noise."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from changewise.errors import ChangewiseError
from changewise.metrics.selection import SELECTION
from changewise.metrics.spread import Gap, Spread
from changewise.reports.comparison import COSTS, TITLES, Comparison, Row
from changewise.sweeps.entries import Entry, Missing, Summary
from changewise.sweeps.grouping import group, setting_of, split_of

Groups = Mapping[str, Sequence[Entry]]
Scores = Mapping[str, Spread]

#: A reference below this many points counts as this many, or a ratio to it would swamp the rest.
_FLOOR = 1.0
_NAMED = 5
_VERDICTS = {True: "beyond seed noise", False: "within seed noise", None: "seed noise unknown"}


def compare(entries: Sequence[Entry], missing: Missing, allow_mixed: bool = False) -> Comparison:
    mixed = _other_splits([(entry.path, entry.summary) for entry in entries])
    if mixed and not allow_mixed:
        raise ChangewiseError(
            f"These were scored on different pairs:\n{mixed}\nScore them on the same data and "
            "split, as --split test does, or add --allow-mixed to list them without a ranking."
        )
    groups = group(entries)
    choice = _Choice({} if mixed else groups)
    shown = {name: _spreads(e.summary["metrics"] for e in runs) for name, runs in groups.items()}
    rows = [_row(name, runs, shown, choice) for name, runs in groups.items()]
    ranked = sorted((row for row in rows if row.objective), key=_by_objective)
    keys = _keys(shown.values())
    findings = [] if mixed else list(_findings(rows, ranked, keys))
    warning = "The rows were scored on different pairs, so their scores are not comparable."
    return Comparison(
        split="different splits" if mixed else split_of(entries[0].summary),
        is_mixed=bool(mixed),
        rows=rows,
        keys=keys,
        alone={key: name for key, name in choice.alone.items() if key in shown[name]},
        objective=choice.describe(),
        winner=ranked[0] if ranked else None,
        findings=findings,
        notes=[*[warning] * bool(mixed), *_notes(groups)],
        missing={str(folder): why for folder, why in missing.items()},
    )


def objectives(entries: Sequence[Entry]) -> dict[Path, float]:
    """For each run, its setting's objective."""
    groups = group(entries)
    found = _Choice(groups).objectives
    return {entry.path: found[name].mean for name in found for entry in groups[name]}


class _Choice:
    """All that is decided, from validation scores alone."""

    def __init__(self, groups: Groups) -> None:
        summaries = {
            name: [found for entry in runs if (found := entry.validation)]
            for name, runs in groups.items()
        }
        everything = [(Path(), summary) for found in summaries.values() for summary in found]
        summaries = {} if _other_splits(everything) else summaries
        scores = {name: _spreads(s["metrics"] for s in found) for name, found in summaries.items()}
        self.keys = _keys(scores.values())
        self.alone: dict[str, str] = {}
        self.marks: dict[str, float] = {}
        for key in self.keys:
            means = {name: found[key].mean for name, found in scores.items() if key in found}
            single = [name for name in means if len(scores[name].keys() & self.keys) == 1]
            best = max(single or means, key=means.__getitem__)
            self.marks[key] = max(means[best], _FLOOR)
            if single and len(self.keys) > 1:
                self.alone[key] = best
        self.objectives = {
            name: Spread(tuple(map(self._objective, (s["metrics"] for s in summaries[name]))))
            for name, found in scores.items()
            if self.keys and found.keys() >= set(self.keys)
        }

    def _objective(self, metrics: Mapping[str, float]) -> float:
        return fmean(100 * metrics[key] / mark for key, mark in self.marks.items())

    def describe(self) -> str:
        terms = (
            f"{key} / {mark:.2f} ({self.alone.get(key, 'the best setting')})"
            for key, mark in self.marks.items()
        )
        return f"Objective: on validation, 100 times the mean of {', '.join(terms)}."


def _other_splits(scored: Sequence[tuple[Path, Summary]]) -> str:
    """A line for each different set of pairs, if there are several."""
    by_content = all(summary.get("split_id") for _, summary in scored)
    lines: dict[str, str] = {}
    for path, summary in scored:
        words = split_of(summary) + (f", content {summary['split_id']}" if by_content else "")
        lines.setdefault(summary["split_id"] if by_content else words, f"  {path}: {words}")
    return "\n".join(lines.values()) if len(lines) > 1 else ""


def _spreads(runs: Iterable[Mapping[str, float | None]]) -> dict[str, Spread]:
    """The values that every run has."""
    runs = list(runs)
    columns = {key: [run.get(key) for run in runs] for run in runs[:1] for key in run}
    return {
        key: Spread(tuple(numbers))
        for key, values in columns.items()
        if len(numbers := [v for v in values if isinstance(v, int | float) and math.isfinite(v)])
        == len(runs)
    }


def _keys(settings: Iterable[Scores]) -> list[str]:
    """One score a task: the first that all the settings with that task have."""
    settings = list(settings)
    keys = []
    for options in SELECTION.values():
        able = [scores for scores in settings if scores.keys() & options]
        keys += [key for key in options if able and all(key in scores for scores in able)][:1]
    return keys


def _row(name: str, runs: Sequence[Entry], shown: Mapping[str, Scores], choice: _Choice) -> Row:
    costs = [{key: entry.cost(key) for key in COSTS} for entry in runs]
    scores = shown[name]
    is_joint = len(scores.keys() & choice.keys) > 1 and runs[0].validation is not None
    words = (
        f"{key}={value}" if key[0] != "~" else key for key, value in setting_of(runs[0]).items()
    )
    return Row(
        name=name,
        split=split_of(runs[0].summary),
        runs=[
            {"path": str(entry.path), "seed": entry.config.get("seed"), **entry.summary, **cost}
            for entry, cost in zip(runs, costs, strict=True)
        ],
        scores=scores,
        costs=_spreads(costs),
        gains={
            key: Gap.between(scores[key], shown[single][key])
            for key, single in choice.alone.items()
            if is_joint and key in scores and key in shown[single]
        },
        objective=choice.objectives.get(name),
        overrides=shlex.join(words),
    )


def _by_objective(row: Row) -> float:
    return -row.objective.mean if row.objective else math.inf


def _findings(rows: Sequence[Row], ranked: Sequence[Row], keys: Sequence[str]) -> Iterator[str]:
    yield from _lead("Objective", {row.name: row.objective for row in ranked})
    if len(ranked) > 1 and ranked[0].gains:
        for key, gap in ranked[0].gains.items():
            verb = "gains" if gap.difference >= 0 else "loses"
            yield (
                f"{TITLES[key]}: {ranked[0].name} {verb} {abs(gap.difference):.2f} against the "
                f"task alone ({_VERDICTS[gap.is_clear]})."
            )
    elif len(keys) > 1 or len(ranked) < 2:
        for key in keys:
            yield from _lead(TITLES[key], {row.name: row.scores.get(key) for row in rows})
    if len(rows) > 1 and any(len(row.runs) == 1 for row in rows):
        yield (
            "With one seed, a difference cannot be told from seed noise. For the noise from the "
            "choice of scenes, run: changewise score saved RUN OTHER"
        )


def _lead(title: str, spreads: Mapping[str, Spread | None]) -> Iterator[str]:
    known = sorted(((n, s) for n, s in spreads.items() if s), key=lambda item: -item[1].mean)
    if len(known) < 2:
        return
    (best, top), (second, _), *_ = known
    gaps = {name: Gap.between(top, spread) for name, spread in known[1:]}
    close = [name for name, gap in gaps.items() if gap.is_clear is False and name != second]
    gap = gaps[second]
    lead = f"{title}: {best} leads {second} by {gap.difference:.2f} ({_VERDICTS[gap.is_clear]})."
    yield f"{lead} Others within seed noise of the leader: {_some(close)}." if close else lead


def _some(names: Sequence[str]) -> str:
    rest = [f"{len(names) - _NAMED} more"] * (len(names) > _NAMED)
    return "; ".join([*names[:_NAMED], *rest])


def _notes(groups: Groups) -> Iterator[str]:
    """The runs' caveats. Those that differ only in their figures are given once."""
    alike: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name, runs in groups.items():
        for note in (note for entry in runs for note in entry.summary.get("notes", [])):
            alike[re.sub(r"\d[\d.,]*", "", note)].append((name, note))
    for found in alike.values():
        names, notes = (list(dict.fromkeys(column)) for column in zip(*found, strict=True))
        remarks = [f"Said of {_some(names)}."] * (len(names) < len(groups))
        remarks += ["The figures are one run's."] * (len(notes) > 1)
        yield f"{notes[0]} ({' '.join(remarks)})" if remarks else notes[0]
