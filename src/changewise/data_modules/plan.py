"""Training and `changewise data check` put the same pairs into the same splits.

Published splits are kept, and the results note where they share scenes, images or ground. Your own
data could have the layout of JL1, LEVIR-CD, CLCD or OMBRIA. So their splits count as published only
if a copy has the published number of pairs. In any other copy, a leak stops training. It also does
so in tiles of `whu_cd`, in `second` and in `conversations`.

A subset of a published dataset can be used. Listed pairs that lack both images are left out, and
the results say so. A pair that lacks only some of its files is a serious problem.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from changewise.console import counted
from changewise.data_modules.checks import leakage
from changewise.data_modules.checks.faults import Faults
from changewise.data_modules.checks.scan import Scan, all_pairs, has_publisher
from changewise.data_modules.config import DataConfig
from changewise.data_modules.files.folders import name_some
from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.data_modules.splits import Holdout, hold_out
from changewise.data_modules.unlabelled import apart_from, excusing, is_unlabelled
from changewise.records import Corpus, Pair, Problem, Task

#: Anyone can arrange files in these layouts, so a split is the publisher's only in a copy of the
#: published number of pairs. WHU-CD's is two mosaics, and SECOND has no standard split.
_PUBLISHED_PAIRS = {
    "clcd": [600, 2_400], "jl1": [5_000], "levir_cd": [637, 10_192], "ombria": [694],
    "second": [], "whu_cd": [2],
}  # fmt: skip
#: Problems that results repeat, where they do not stop the run.
_CARRIED = (
    "absent_pair", "leakage", "shared_scene", "band_order", "scale_differs", "shift_removed",
    "shifted_labels",
)  # fmt: skip


@dataclass(frozen=True)
class Plan:
    """`problems` stop any use of the data if serious, and `leak_problems` only a training.

    `leaks` are among the reader's splits, and `holdout` makes those that it lacks.
    A model that was trained on pairs that are `kept_out` has met held-out ground.
    """

    splits: dict[str, list[Pair]]
    holdout: Holdout
    problems: list[Problem]
    leaks: list[leakage.Leak]
    leak_problems: list[Problem]
    notes: list[str]
    kept_out: list[Pair]
    unlabelled: list[Pair]


def plan_splits(
    corpus: Corpus, scan: Scan, config: DataConfig, tasks: Collection[Task], train_only: bool
) -> Plan:
    """Find what leaks, leave out the pairs that the config says to, and add missing splits."""
    bare = {p.id for p in corpus.splits.get("train", ()) if config.unlabelled and is_unlabelled(p)}
    problems = [*excusing(corpus.problems, bare), *scan.problems, *_too_large(corpus, scan, tasks)]
    leaks = leakage.find_leaks(corpus.splits, scan)
    leaking = leakage.leak_problems(leaks, published=is_as_published(corpus, config))
    passed_over = [x for x in problems if x.serious] + leaking if config.skip_problems else []
    skipped = {key for problem in passed_over for key in problem.pairs}
    given = {
        name: [pair for pair in scan.readable(pairs) if pair.id not in skipped]
        for name, pairs in corpus.splits.items()
    }
    if spare := [pair for pair in given.get("train", ()) if pair.id in bare]:
        given["train"] = [pair for pair in given["train"] if pair.id not in bare]
    holdout = Holdout({}) if train_only else hold_out(given, config, scan)
    splits = given | holdout.splits
    unlabelled = apart_from(spare, splits, scan)
    remarks = [x for x in (*problems, *leaking) if not (x.serious or skipped & set(x.pairs))]
    notes = [x.message for x in (*remarks, *shared_scenes(corpus, config)) if x.kind in _CARRIED]
    if skipped:
        notes.append(f"{len(skipped):,} of the pairs had problems, and are left out.")
    if kinds := dict.fromkeys(problem.kind for problem in passed_over if not problem.pairs):
        notes.append(f"data.skip_problems=true passed over serious problems: {name_some(kinds)}.")
    if spare:
        notes.append(
            f"The data has {counted(len(spare), 'unlabelled pair')}. Only synthesis uses these, "
            f"less {len(spare) - len(unlabelled):,} that share ground with validation or test."
        )
    notes += holdout.notes
    leaking += holdout.problems
    kept_out = [*(leakage.seen_of_test(leaks) if config.skip_problems else ()), *holdout.kept_out]
    return Plan(splits, holdout, problems, leaks, leaking, notes, kept_out, unlabelled)


def is_as_published(corpus: Corpus, config: DataConfig) -> bool:
    count = len(all_pairs(corpus))
    return has_publisher(config) and count in _PUBLISHED_PAIRS.get(config.name, [count])


def shared_scenes(corpus: Corpus, config: DataConfig) -> Iterator[Problem]:
    scenes: dict[str, dict[str, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for side, pairs in leakage.pairs_by_side(corpus.splits).items():
        for pair in pairs:
            scenes[pair.scene][side].append(pair)
    shared = {scene: sides for scene, sides in scenes.items() if len(sides) > 1}
    if not shared:
        return
    seen = [pair for sides in shared.values() for part in [*sides.values()][:-1] for pair in part]
    # A dataset's own reader keeps its published split, and windows are drawn on purpose.
    by_design = config.reader not in ("folder", "whu_cd") or all(pair.window for pair in seen)
    names = name_some([f"{scene} ({' and '.join(sides)})" for scene, sides in shared.items()])
    count = "1 scene is" if len(shared) == 1 else f"{len(shared):,} scenes are"
    message = (
        f"{count} in more than one split: {names}. Scores there measure accuracy within known "
        "scenes, not on new ones."
    )
    if not by_design:
        message += (
            " Keep each scene's pairs in one split. If the file names only seem to name scenes, "
            "set data.scene_pattern=null."
        )
    yield Problem("shared_scene", message, not by_design, tuple(pair.id for pair in seen))


def _too_large(corpus: Corpus, scan: Scan, tasks: Collection[Task]) -> list[Problem]:
    faults = Faults()
    for pair in scan.readable(all_pairs(corpus)):
        _, _, height, width = scan.extent(pair)
        has_text = (pair.captions and "caption" in tasks) or (pair.questions and "qa" in tasks)
        if has_text and max(height, width) > MAX_WHOLE_SIDE:
            faults.add("too_large", pair, f"{pair.id} is {width} x {height} px")
    return faults.problems()
