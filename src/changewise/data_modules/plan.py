"""Which pairs go into which split, and what stands in the way. Training and the check both ask."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from changewise.data_modules.checks.leakage import (
    Leak,
    find_leaks,
    leak_problems,
    pairs_by_side,
    seen_of_test,
)
from changewise.data_modules.checks.survey import Survey, all_pairs, has_publisher
from changewise.data_modules.config import DataConfig
from changewise.data_modules.files.folders import name_some, pairs_have
from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.data_modules.splits import Carving, complete_splits
from changewise.records import Corpus, Pair, Problem, Task

#: Anyone can arrange files in these layouts, so a split is the publisher's only in a copy of the
#: published number of pairs. WHU-CD and SECOND have no standard split.
_PUBLISHED_PAIRS = {
    "jl1": [5_000], "levir_cd": [637, 10_192], "ombria": [694], "second": [], "whu_cd": [],
}  # fmt: skip
#: Problems that results repeat, where they do not stop the run.
_CARRIED = ("absent_pair", "leakage", "shared_scene")


@dataclass(frozen=True)
class Plan:
    """`problems` stop any use of the data if serious, and `leak_problems` only a training.

    `given` are the usable pairs in the reader's splits, and `leaks` are among those splits.
    A model that was trained on pairs that are `kept_out` has met held-out ground.
    """

    given: dict[str, list[Pair]]
    carving: Carving
    problems: list[Problem]
    leaks: list[Leak]
    leak_problems: list[Problem]
    notes: list[str]
    kept_out: list[Pair]

    @property
    def splits(self) -> dict[str, list[Pair]]:
        return self.carving.splits


def plan_splits(
    corpus: Corpus, found: Survey, config: DataConfig, tasks: Collection[Task], train_only: bool
) -> Plan:
    """Find what leaks, leave out the pairs that the config says to, and add missing splits."""
    problems = [*corpus.problems, *found.problems, *_too_large(corpus, found, tasks)]
    leaks = find_leaks(corpus.splits, found)
    leaking = leak_problems(leaks, published=is_as_published(corpus, config))
    faulty = [*(problem for problem in problems if problem.serious), *leaking]
    skipped = {key for problem in faulty if config.skip_problems for key in problem.pairs}
    given = {
        name: [pair for pair in pairs if pair.id in found.headers and pair.id not in skipped]
        for name, pairs in corpus.splits.items()
    }
    carving = Carving(given) if train_only else complete_splits(given, config, found)
    remarks = [x for x in (*problems, *leaking) if not (x.serious or skipped & set(x.pairs))]
    remarks += shared_scenes(corpus, config)
    notes = [remark.message for remark in remarks if remark.kind in _CARRIED]
    if skipped:
        notes.append(f"{len(skipped):,} of the pairs had problems, and are left out.")
    if passed := dict.fromkeys(x.kind for x in faulty if config.skip_problems and not x.pairs):
        notes.append(f"data.skip_problems=true passed over serious problems: {name_some(passed)}.")
    return Plan(
        given,
        carving,
        problems,
        leaks,
        [*leaking, *carving.problems],
        [*notes, *carving.notes],
        [*(seen_of_test(leaks) if config.skip_problems else ()), *carving.kept_out],
    )


def is_as_published(corpus: Corpus, config: DataConfig) -> bool:
    count = len(all_pairs(corpus))
    return has_publisher(config) and count in _PUBLISHED_PAIRS.get(config.name, [count])


def shared_scenes(corpus: Corpus, config: DataConfig) -> Iterator[Problem]:
    scenes: dict[str, dict[str, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for side, pairs in pairs_by_side(corpus.splits).items():
        for pair in pairs:
            scenes[pair.scene][side].append(pair)
    shared = {scene: sides for scene, sides in scenes.items() if len(sides) > 1}
    if not shared:
        return
    seen = [pair for sides in shared.values() for part in [*sides.values()][:-1] for pair in part]
    # A dataset's own reader keeps its published split, and windows are drawn on purpose.
    by_design = config.reader != "folder" or all(pair.window for pair in seen)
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


def _too_large(corpus: Corpus, found: Survey, tasks: Collection[Task]) -> Iterator[Problem]:
    sizes = {
        pair.id: f"{pair.id} is {extent.width} x {extent.height} px"
        for pair in all_pairs(corpus)
        if (pair.captions and "caption" in tasks) or (pair.questions and "qa" in tasks)
        if pair.id in found.headers and max((extent := found.extent(pair))[2:]) > MAX_WHOLE_SIDE
    }
    if sizes:
        message = (
            f"{pairs_have(len(sizes))} text, and must be seen whole, for which the limit is "
            f"{MAX_WHOLE_SIDE} px: {name_some(sizes.values(), 3)}. Shrink the images, or train the "
            "mask alone with loss.weights.caption=0 loss.weights.qa=0."
        )
        yield Problem("too_large", message, True, tuple(sizes))
