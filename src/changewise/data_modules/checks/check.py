"""`changewise data check`: the scan and splits of a run, and then every pair decoded once."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from changewise.console import counted, track
from changewise.data_modules.checks.faults import Faults
from changewise.data_modules.checks.leakage import Leak, leak_problems
from changewise.data_modules.checks.lenient import read_leniently
from changewise.data_modules.checks.near_duplicates import NearDuplicates
from changewise.data_modules.checks.overview import read_overview
from changewise.data_modules.checks.scan import Scan, all_pairs, scan_files
from changewise.data_modules.checks.statistics import Area, describe
from changewise.data_modules.config import DataConfig, LabelConfig
from changewise.data_modules.corpus import rule_subject
from changewise.data_modules.plan import Plan, is_as_published, plan_splits, shared_scenes
from changewise.data_modules.synthetic import find_record, mixed_in, sets_behind
from changewise.errors import ChangewiseError
from changewise.language.claims import is_english, read_whether
from changewise.metrics.scoring import MIN_SCENES
from changewise.records import TASKS, Corpus, Pair, Problem, Task

#: Masks with more change than this are more likely inverted than not.
_INVERTED_RATIO = 0.7
_HOLDOUT_FIX = (
    "Training makes these splits itself: remove the copies, or give them one scene in a manifest."
)


@dataclass(frozen=True)
class Findings:
    """`tasks` are those that the data can train, once any serious problems are fixed.

    `areas` has each decoded pair with a mask.
    """

    corpus: Corpus
    scan: Scan
    tasks: tuple[Task, ...]
    areas: Mapping[str, Area]
    leaks: Sequence[Leak]
    problems: Sequence[Problem]
    statistics: dict[str, Any]


def check(config: DataConfig) -> Findings:
    corpus = read_leniently(config)
    pairs = all_pairs(corpus)
    decodable, scan = _scan_leniently(corpus, config)
    synthetic = find_record(config.root) is not None  # It is only ever trained on.
    plan = plan_splits(decodable, scan, config, TASKS, train_only=synthetic)
    faults, duplicates = Faults(), NearDuplicates()
    areas, classes = _decode(scan.readable(all_pairs(decodable)), scan, faults, duplicates)
    _check_captions(pairs, areas, faults)

    known = {(leak.seen.pair.id, leak.held_out.side) for leak in plan.leaks}
    near = duplicates.find(decodable.splits, scan)
    near = [leak for leak in near if (leak.seen.pair.id, leak.held_out.side) not in known]
    within_train = _holdout_leaks(plan, scan, duplicates)
    problems = [
        *plan.problems,
        *faults.problems(),
        *plan.leak_problems,
        *leak_problems(near, published=is_as_published(corpus, config)),
        *leak_problems(within_train, _HOLDOUT_FIX),
        *shared_scenes(corpus, config),
        *_mask_problems(areas),
    ]
    # A set that is synthetic throughout is sound, as one to train on.
    sets = sets_behind(pairs)
    if sets and any(pair.before.parent.resolve().parent not in sets for pair in pairs):
        problems.append(Problem("synthetic_pairs", mixed_in(config.root, sets)))
    problems.sort(key=lambda problem: not problem.serious)

    tasks = _trainable(corpus.splits.get("train") or pairs, config)
    notes = [*corpus.notes, *_holdout_notes(plan)]
    if plan.unlabelled:
        notes.append(f"Only synthesis uses {counted(len(plan.unlabelled), 'unlabelled pair')}.")
    train, val = (set(_trainable(plan.splits.get(x, ()), config)) for x in ("train", "val"))
    if tasks and not (synthetic or train & val or any(x.serious for x in problems)):
        tasks = ()
        notes.append("Training needs labelled pairs for train and val. These can only be scored.")
    corpus = replace(corpus, notes=tuple(notes))
    leaks, statistics = [*plan.leaks, *near, *within_train], describe(corpus, scan, areas, classes)
    return Findings(corpus, scan, tasks, areas, leaks, problems, statistics)


def _scan_leniently(corpus: Corpus, config: DataConfig) -> tuple[Corpus, Scan]:
    """Where the masks' meaning is unclear, the images are checked without them."""
    scan = scan_files(corpus, config, thorough=True)
    if scan.decoder or not scan.headers:
        return corpus, scan
    splits = {
        name: [replace(pair, mask=None, cover=None) for pair in scan.readable(pairs)]
        for name, pairs in corpus.splits.items()
    }
    bare = replace(corpus, splits=splits)
    binary = config.model_copy(update={"labels": LabelConfig(classes=None, ignore=None)})
    return bare, replace(scan_files(bare, binary), problems=scan.problems)


def _decode(
    pairs: Sequence[Pair], scan: Scan, faults: Faults, duplicates: NearDuplicates
) -> tuple[dict[str, Area], Counter[int]]:
    """Gives each mask's area, and the changed pixels of each class."""
    areas, classes = {}, Counter[int]()
    for pair in track(pairs, "Decoding"):
        try:
            overview = read_overview(pair, scan)
        except ChangewiseError as error:
            faults.add("undecodable_file", pair, error)
            continue
        duplicates.add(pair, overview)
        classes += overview.classes
        if overview.mask is not None:
            areas[pair.id] = Area(overview.changed, overview.labelled)
    return areas, classes


def _holdout_leaks(plan: Plan, scan: Scan, duplicates: NearDuplicates) -> list[Leak]:
    """Near duplicates between train and the splits that a run takes from it."""
    parts = plan.holdout.splits
    blocks = [pair for pairs in parts.values() for pair in pairs if pair.id not in scan.headers]
    scan = scan.with_blocks(blocks)
    _decode(blocks, scan, Faults(), duplicates)
    return duplicates.find(parts, scan)


def _holdout_notes(plan: Plan) -> list[str]:
    sizes = {name: len(x) for name, x in plan.holdout.splits.items() if x and name != "train"}
    if not sizes:
        return []
    counts = " and ".join(f"{size:,} for {name}" for name, size in sizes.items())
    note = f"Training sets pairs aside from train: {counts}."
    if few := [f"data.{name}_fraction" for name, size in sizes.items() if size < MIN_SCENES]:
        note += f" Scores on so few say little: add pairs, or raise {' and '.join(few)}."
    return [note, *plan.holdout.notes]


def _trainable(pairs: Sequence[Pair], config: DataConfig) -> tuple[Task, ...]:
    masks = any(pair.label_files for pair in pairs)
    by_rule = masks and rule_subject(pairs, config)
    captions, questions = any(p.captions for p in pairs), any(p.questions for p in pairs)
    has_labels = {"mask": masks, "caption": captions or by_rule, "qa": questions or by_rule}
    return tuple(task for task in TASKS if has_labels[task])


def _mask_problems(areas: Mapping[str, Area]) -> Iterator[Problem]:
    ratio = Area.total(areas.values()).ratio
    useless = (
        f"in {len(areas):,} read, so a model would learn nothing. Check how they were saved, and "
        "data.labels."
    )
    if areas and not ratio:
        yield Problem("no_change", f"No mask marks any change, {useless}")
    elif ratio == 1:
        yield Problem("all_change", f"No mask has an unchanged pixel, {useless}")
    elif ratio and ratio > _INVERTED_RATIO:
        yield Problem(
            "inverted_masks",
            f"The masks mark {ratio:.0%} of their pixels as changed. If they are inverted, name "
            "the unchanged value first, as in 'data.labels.classes={unchanged:255,changed:0}'.",
            serious=False,
        )


def _check_captions(pairs: Sequence[Pair], areas: Mapping[str, Area], faults: Faults) -> None:
    if not is_english([caption.text for pair in pairs for caption in pair.captions]):
        return
    for pair in pairs:
        if pair.captions and (area := areas.get(pair.id)) and area.labelled:
            denials = sum(read_whether(caption.text) is False for caption in pair.captions)
            if area.changed and 2 * denials >= len(pair.captions):
                faults.add("caption_denies_change", pair, pair.id)
            elif not area.changed and not denials:
                faults.add("caption_claims_change", pair, pair.id)
