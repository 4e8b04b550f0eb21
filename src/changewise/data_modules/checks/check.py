"""The thorough check of a dataset: every pair decoded once, and every problem listed."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from changewise.console import track
from changewise.data_modules.checks.leakage import Leak, leak_problems, list_shots
from changewise.data_modules.checks.lenient import read_leniently
from changewise.data_modules.checks.likeness import fingerprint, near_leaks
from changewise.data_modules.checks.overview import read_overview
from changewise.data_modules.checks.statistics import Area, describe
from changewise.data_modules.checks.survey import Survey, all_pairs, survey
from changewise.data_modules.config import DataConfig
from changewise.data_modules.corpus import rule_subject
from changewise.data_modules.files.folders import name_some, pairs_have
from changewise.data_modules.plan import Plan, is_as_published, plan_splits, shared_scenes
from changewise.data_modules.synthetic import find_record, mixed_in, sets_behind
from changewise.errors import ChangewiseError
from changewise.language.claims import is_english, read_whether
from changewise.metrics.scoring import MIN_SCENES
from changewise.records import TASKS, Corpus, Pair, Problem, Task

#: Masks with more change than this are more likely inverted than not.
_INVERTED_RATIO = 0.7
_CARVED_FIX = (
    "Training carves these splits itself: remove the copies, or give them one scene in a manifest."
)


@dataclass(frozen=True)
class Findings:
    """`tasks` are those that the data can train, once any serious problems are fixed.

    `areas` has each decoded pair with a mask.
    """

    corpus: Corpus
    found: Survey
    tasks: tuple[Task, ...]
    areas: Mapping[str, Area]
    leaks: Sequence[Leak]
    problems: Sequence[Problem]
    statistics: dict[str, Any]


@dataclass
class _Decoded:
    """All that is kept of the pixels."""

    areas: dict[str, Area] = field(default_factory=dict)
    classes: Counter[int] = field(default_factory=Counter)
    prints: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def check(config: DataConfig) -> Findings:
    corpus = read_leniently(config)
    pairs, surveyed = all_pairs(corpus), survey(corpus, config)
    shown, found = _decodable(corpus, surveyed, config)
    decoded = _decode(all_pairs(shown), found)
    synthetic = find_record(config.root) is not None  # It is only ever trained on.
    plan = plan_splits(shown, replace(found, problems=surveyed.problems), config, TASKS, synthetic)
    known = {(leak.seen.pair.id, leak.held_out.side) for leak in plan.leaks}
    near = near_leaks(list_shots(shown.splits, found), decoded.prints, found)
    near = [leak for leak in near if (leak.seen.pair.id, leak.held_out.side) not in known]
    carved = _carved_leaks(plan, found, decoded)
    problems = [
        *plan.problems,
        *_decoding_problems(decoded.failures),
        *plan.leak_problems,
        *leak_problems(near, published=is_as_published(corpus, config)),
        *leak_problems(carved, _CARVED_FIX),
        *shared_scenes(corpus, config),
        *_synthetic_problems(pairs, config),
        *_mask_problems(decoded.areas),
        *_caption_problems(pairs, decoded.areas),
    ]
    problems.sort(key=lambda problem: not problem.serious)
    tasks = _trainable(corpus.splits.get("train") or pairs, config)
    notes = [*corpus.notes, *_carving_notes(plan)]
    is_sound = not any(problem.serious for problem in problems)
    if tasks and is_sound and not synthetic and not _can_train(plan, config):
        tasks = ()
        notes.append("Training needs labelled pairs for train and val. These can only be scored.")
    corpus = replace(corpus, notes=tuple(notes))
    statistics = describe(corpus, found, decoded.areas, decoded.classes)
    leaks = [*plan.leaks, *near, *carved]
    return Findings(corpus, found, tasks, decoded.areas, leaks, problems, statistics)


def _can_train(plan: Plan, config: DataConfig) -> bool:
    train, val = (_trainable(plan.splits.get(name, ()), config) for name in ("train", "val"))
    return any(task in val for task in train)


def _carving_notes(plan: Plan) -> list[str]:
    used = plan.splits
    if not (carved := [name for name in used if used[name] and not plan.given.get(name)]):
        return []
    sizes = " and ".join(f"{len(used[name]):,} for {name}" for name in carved)
    note = f"Training sets pairs aside from train: {sizes}."
    if few := [f"data.{name}_fraction" for name in carved if len(used[name]) < MIN_SCENES]:
        note += f" Scores on so few say little: add pairs, or raise {' and '.join(few)}."
    return [note, *plan.carving.notes]


def _carved_leaks(plan: Plan, found: Survey, decoded: _Decoded) -> list[Leak]:
    """Near copies between the parts that train is carved into."""
    used = plan.splits
    parts = {name: used[name] for name in used if name == "train" or not plan.given.get(name)}
    blocks = [pair for pairs in parts.values() for pair in pairs if pair.id not in found.headers]
    found = found.with_blocks(blocks)
    prints = decoded.prints | _decode(blocks, found).prints
    return near_leaks(list_shots(parts, found), prints, found)


def _decodable(corpus: Corpus, found: Survey, config: DataConfig) -> tuple[Corpus, Survey]:
    """Where the masks' meaning is unclear, the images are checked without them."""
    if found.decoder or not found.headers:
        return corpus, found
    splits = {
        name: [replace(pair, mask=None, cover=None) for pair in pairs if pair.id in found.headers]
        for name, pairs in corpus.splits.items()
    }
    bare = replace(corpus, splits=splits)
    no_labels = config.labels.model_copy(update={"classes": None, "ignore": None})
    return bare, survey(bare, config.model_copy(update={"labels": no_labels}))


def _decode(pairs: Sequence[Pair], found: Survey) -> _Decoded:
    decoded = _Decoded()
    for pair in track([pair for pair in pairs if pair.id in found.headers], "Decoding"):
        try:
            overview = read_overview(pair, found)
        except ChangewiseError as error:
            decoded.failures[pair.id] = str(error).removesuffix(".")
            continue
        if overview.mask is not None:
            decoded.areas[pair.id] = Area(overview.changed, overview.labelled)
        decoded.classes += overview.classes
        decoded.prints[pair.id, "before"] = fingerprint(overview.before)
        decoded.prints[pair.id, "after"] = fingerprint(overview.after)
    return decoded


def _trainable(pairs: Sequence[Pair], config: DataConfig) -> tuple[Task, ...]:
    masks = any(pair.label_files for pair in pairs)
    captions, questions = any(p.captions for p in pairs), any(p.questions for p in pairs)
    by_rule = masks and bool(rule_subject(pairs, config))
    has: dict[Task, bool] = {
        "mask": masks,
        "caption": captions or by_rule,
        "qa": questions or by_rule,
    }
    return tuple(task for task in has if has[task])


def _decoding_problems(failures: Mapping[str, str]) -> Iterator[Problem]:
    if failures:
        causes = name_some(failures.values(), 3)
        message = f"{pairs_have(len(failures))} files that do not decode: {causes}."
        yield Problem("undecodable_file", message, True, tuple(failures))


def _synthetic_problems(pairs: Sequence[Pair], config: DataConfig) -> Iterator[Problem]:
    """A set that is synthetic throughout is sound, as one to train on."""
    sets = sets_behind(pairs)
    if sets and any(pair.before.parent.resolve().parent not in sets for pair in pairs):
        yield Problem("synthetic_pairs", mixed_in(config.root, sets))


def _mask_problems(areas: Mapping[str, Area]) -> Iterator[Problem]:
    total = Area.total(areas.values())
    if areas and not total.changed:
        yield Problem(
            "no_change",
            f"No mask marks any change, in {len(areas):,} read, so a model would learn nothing. "
            "Check how they were saved, and data.labels.",
        )
    if total.ratio == 1:
        yield Problem(
            "all_change",
            f"No mask has an unchanged pixel, in {len(areas):,} read, so a model would learn "
            "nothing. Check how they were saved, and data.labels.",
        )
    elif (ratio := total.ratio) and ratio > _INVERTED_RATIO:
        yield Problem(
            "inverted_masks",
            f"The masks mark {ratio:.0%} of their pixels as changed. If they are inverted, name "
            "the unchanged value first, as in 'data.labels.classes={unchanged:255,changed:0}'.",
            serious=False,
        )


def _caption_problems(pairs: Sequence[Pair], areas: Mapping[str, Area]) -> Iterator[Problem]:
    if not is_english([caption.text for pair in pairs for caption in pair.captions]):
        return
    denied, claimed = [], []
    for pair in pairs:
        if pair.captions and (area := areas.get(pair.id)) and area.labelled:
            denials = sum(read_whether(caption.text) is False for caption in pair.captions)
            if area.changed and 2 * denials >= len(pair.captions):
                denied.append(pair.id)
            elif not area.changed and not denials:
                claimed.append(pair.id)
    for kind, ids, fault in (
        ("caption_denies_change", denied, "captions that say nothing changed, but a marked mask"),
        ("caption_claims_change", claimed, "captions that describe a change, but an empty mask"),
    ):
        if ids:
            message = f"{pairs_have(len(ids))} {fault}: {name_some(ids)}. Training still runs."
            yield Problem(kind, message, False, tuple(ids))
