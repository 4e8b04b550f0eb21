"""Settings that differ only in their synthetic share form a curve that starts at a share of 0.

The best ratio above 0 is chosen on validation, by the mean over tasks of each score's share of the
curve's highest. That choice inflates its own gain on validation, so quote the gain on test. The
error bars cover training seeds, which share one real subset and one synthetic set.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from changewise.reports.comparison import Curve, Row, rivals
from changewise.sweeps.comparison.entries import Entry
from changewise.sweeps.comparison.grouping import Groups, differences, setting_config
from changewise.sweeps.comparison.objective import Scores, task_keys
from changewise.sweeps.keys import digest, without
from changewise.sweeps.synthetic import RATIO


def find_curves(
    groups: Groups, rows: Sequence[Row], validated: Mapping[str, Scores]
) -> list[Curve]:
    """`validated` has each setting's scores on validation, which pick a curve's best ratio."""
    real_only: dict[str, Row] = {}
    mixed: dict[tuple[str, str], dict[float, Row]] = defaultdict(dict)
    for row in rows:
        entry = groups[row.name][0]
        if entry.baseline or not (synthetic := entry.config.get("data", {}).get("synthetic")):
            continue
        if ratio := synthetic["ratio"]:
            mixed[_real_part(entry), digest(without(synthetic, "ratio"))].setdefault(ratio, row)
        elif ratio == 0 or not synthetic["root"]:
            real_only.setdefault(_real_part(entry), row)
    lines = [(real_only.get(real), found) for (real, _), found in mixed.items()]
    lines = [(zero, found) for zero, found in lines if zero or len(found) > 1]
    firsts = [groups[next(iter(found.values())).name][0] for _, found in lines]
    curves = []
    for name, (zero, found) in zip(_names(firsts), lines, strict=True):
        points = ({0.0: zero} if zero else {}) | dict(sorted(found.items()))
        helps = _best(points, validated) != 0
        curves.append(Curve(name, points, _best(found, validated), helps))
    return curves


def _real_part(entry: Entry) -> str:
    config = without(setting_config(entry), "data.synthetic")
    return digest([config, entry.variant, entry.code, without(entry.data_ids, "synthetic")])


def _names(firsts: Sequence[Entry]) -> Iterator[str]:
    names = differences(firsts, without=RATIO)
    for number, name in enumerate(names, 1):
        is_own = name and names.count(name) == 1
        yield "synthetic" if len(names) == 1 else name if is_own else f"set {number}"


def _best(found: Mapping[float, Row], validated: Mapping[str, Scores]) -> float | None:
    """By the mean over tasks of a score's ratio to the best, as the objective does."""
    able = rivals(row for row in found.values() if validated.get(row.name))
    scores = {ratio: validated[row.name] for ratio, row in sorted(found.items()) if row in able}
    keys = [key for key in task_keys(scores.values()) if all(key in s for s in scores.values())]
    if not keys:
        return None
    tops = {key: max(1, *(own[key].mean for own in scores.values())) for key in keys}
    return max(scores, key=lambda ratio: fmean(scores[ratio][k].mean / tops[k] for k in keys))
