"""Settings that differ only in their synthetic share, as curves beside real pairs alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from changewise.reports.comparison import Curve, Row, rivals
from changewise.sweeps.choice import Scores, task_keys
from changewise.sweeps.entries import Entry
from changewise.sweeps.grouping import Groups, differences, setting_config
from changewise.sweeps.synthetic import RATIO
from changewise.sweeps.trials import digest


def find_curves(
    groups: Groups, rows: Sequence[Row], validated: Mapping[str, Scores]
) -> list[Curve]:
    """`validated` has each setting's scores on validation, which pick a curve's best ratio."""
    marks: dict[str, Row] = {}
    mixed: dict[tuple[str, str], dict[float, Row]] = defaultdict(dict)
    for row in rows:
        entry = groups[row.name][0]
        if entry.baseline or not (synthetic := entry.config.get("data", {}).get("synthetic")):
            continue
        if ratio := synthetic["ratio"]:
            mixed[_rest(entry), digest({**synthetic, "ratio": None})].setdefault(ratio, row)
        elif ratio == 0 or not synthetic["root"]:
            marks.setdefault(_rest(entry), row)
    lines = [(marks.get(rest), found) for (rest, _), found in mixed.items()]
    lines = [(mark, found) for mark, found in lines if mark or len(found) > 1]
    firsts = [groups[next(iter(found.values())).name][0] for _, found in lines]
    return [
        Curve(
            name,
            ({0.0: mark} if mark else {}) | dict(sorted(found.items())),
            _best(found, validated),
        )
        for name, (mark, found) in zip(_names(firsts), lines, strict=True)
    ]


def _rest(entry: Entry) -> str:
    config = setting_config(entry)
    real = {key: x for key, x in entry.data_ids.items() if not key.startswith("synthetic/")}
    unmixed = config | {"data": {**config["data"], "synthetic": None}}
    return digest([unmixed, entry.variant, entry.code, real])


def _names(firsts: Sequence[Entry]) -> Iterator[str]:
    names = differences(firsts, without=RATIO)
    for number, name in enumerate(names, 1):
        is_own = name and names.count(name) == 1
        yield "synthetic" if len(names) == 1 else name if is_own else f"set {number}"


def loses_to_real(curve: Curve, validated: Mapping[str, Scores]) -> bool:
    """Whether, on validation, no ratio does better than the real pairs alone."""
    return _best(curve.rows, validated) == 0


def _best(found: Mapping[float, Row], validated: Mapping[str, Scores]) -> float | None:
    """By the mean over tasks of a score's ratio to the best, as the objective does."""
    able = rivals(row for row in found.values() if validated.get(row.name))
    scores = {ratio: validated[row.name] for ratio, row in sorted(found.items()) if row in able}
    keys = [key for key in task_keys(scores.values()) if all(key in s for s in scores.values())]
    if not keys:
        return None
    tops = {key: max(1, *(own[key].mean for own in scores.values())) for key in keys}
    return max(scores, key=lambda ratio: fmean(scores[ratio][k].mean / tops[k] for k in keys))
