"""What a reader of a comparison must know before trusting it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from changewise.reports.comparison import Row
from changewise.sweeps.comparison.grouping import Groups, setting_config
from changewise.sweeps.comparison.objective import Objective
from changewise.sweeps.keys import digest

_NAMED = 5


def caveats(groups: Groups, rows: Sequence[Row], objective: Objective) -> Iterator[str]:
    if objective.is_mixed:
        yield "The runs were validated on different pairs or labels, so no setting is chosen."
    if lost := [row.name for row in rows if not row.is_complete]:
        yield f"Seeds are missing from {some(lost)}. Settings that have all theirs rank first."
    marked = {key for key, singles in objective.singles.items() if singles}
    joint = (row for row in rows if objective.is_joint(row.name))
    if unmatched := [row.name for row in joint if marked & row.scores.keys() - row.gains.keys()]:
        yield (
            f"Gains against single-task training are left out for {some(unmatched)}, where no "
            "single-task setting has the same config apart from its tasks, the same code and the "
            "same training samples."
        )
    trained = {n: runs for n, runs in groups.items() if runs[0].config and not runs[0].baseline}
    yield from _unequal_steps(trained)
    yield from _other_origins(trained)
    yield from _unequal_views(rows)
    yield from _own_notes(groups)


def some(names: Sequence[str]) -> str:
    rest = [f"{len(names) - _NAMED} more"] * (len(names) > _NAMED)
    return "; ".join([*names[:_NAMED], *rest])


def _unequal_steps(groups: Groups) -> Iterator[str]:
    counts = {name: [entry.cost("steps") or 0 for entry in runs] for name, runs in groups.items()}
    steps = sorted((fmean(found), name) for name, found in counts.items())
    trainers = [entry.config.get("trainer", {}) for runs in groups.values() for entry in runs]
    # A clock beside another limit ends only some of the runs.
    clocks = {
        None if trainer.get("max_steps") or trainer.get("max_epochs") else trainer.get("max_time")
        for trainer in trainers
    }
    is_equal_time = len(clocks) == 1 and None not in clocks
    if steps and steps[0][0] != steps[-1][0] and not is_equal_time:
        fewest, most = (f"{count:,.0f} ({name})" for count, name in (steps[0], steps[-1]))
        yield (
            f"The settings trained for unequal steps, from {fewest} to {most}, which may explain "
            "a difference. trainer.max_steps alone gives equal steps."
        )


def _unequal_views(rows: Sequence[Row]) -> Iterator[str]:
    views = {row.name: row.runs[0].get("views") or 1 for row in rows if "mask/f1" in row.scores}
    if len(set(views.values())) > 1:
        averaged = some([f"{name} ({count})" for name, count in views.items() if count > 1])
        yield (
            f"The masks are averaged over unequal numbers of flips and turns: {averaged}. This may "
            "explain a difference."
        )


def _other_origins(groups: Groups) -> Iterator[str]:
    if len({runs[0].code for runs in groups.values()}) > 1:
        yield "The rows were trained by different code, which may explain a difference."
    by_config = defaultdict(set)
    for entry, *_ in groups.values():
        config = digest([setting_config(entry), entry.config.get("data")])
        by_config[config].add(digest(entry.data_ids))
    if any(len(found) > 1 for found in by_config.values()):
        yield "Runs with one config were trained on different data, and are rows of their own."


def _own_notes(groups: Groups) -> Iterator[str]:
    """The runs' caveats. Those that differ only in their figures are given once."""
    alike: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name, runs in groups.items():
        for note in (note for entry in runs for note in entry.summary.get("notes", [])):
            alike[re.sub(r"\d[\d.,]*", "", note)].append((name, note))
    for found in alike.values():
        names, notes = (list(dict.fromkeys(column)) for column in zip(*found, strict=True))
        remarks = [f"Said of {some(names)}."] * (len(names) < len(groups))
        remarks += ["The figures are one run's."] * (len(notes) > 1)
        yield f"{notes[0]} ({' '.join(remarks)})" if remarks else notes[0]
