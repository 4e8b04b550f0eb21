"""From a `data` section to one checked dataset, cut into the tiles that a model sees."""

import gc
import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from changewise.console import track
from changewise.data_modules.checks.contract import check_types, split_problems
from changewise.data_modules.checks.scan import Scan, all_pairs, scan_files
from changewise.data_modules.config import DataConfig, find_reader
from changewise.data_modules.files.images import Decoder
from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.data_modules.plan import plan_splits
from changewise.data_modules.sampling.tiles import Tile, cut
from changewise.data_modules.splits import take_fraction
from changewise.errors import ChangewiseError
from changewise.language.claims import read_whether
from changewise.language.facts import MaskFacts, mask_facts
from changewise.language.generation.rules import write_captions, write_questions
from changewise.records import IGNORE, Corpus, Legend, Origin, Pair, Problem, Task

log = logging.getLogger(__name__)

#: Rules say nothing about a tile with more than this share unlabelled: it might be false.
_MAX_UNLABELLED = 0.1
#: Going on past these would misread the labels, or give runs with other heads other pairs.
_NEVER_SKIPPED = ("too_large", "unclear_role", "whole_cover")


@dataclass(frozen=True)
class Dataset:
    """`config` has the value range in use, unless 8-bit. `legend` is None for binary change.

    `withheld` are the training pairs that `real_fraction` leaves out, without their labels.
    `unlabelled` are those that never had any.
    `leaks` forbid training, and `kept_out` are pairs that would have leaked if trained on.
    """

    name: str
    config: DataConfig
    splits: dict[str, list[Tile]]
    notes: tuple[str, ...]
    decoder: Decoder
    legend: Legend | None
    scan: Scan
    withheld: tuple[Pair, ...]
    leaks: tuple[Problem, ...]
    kept_out: tuple[Pair, ...]
    unlabelled: tuple[Pair, ...]

    @property
    def bands(self) -> list[int] | None:
        """The numbers of those that are read, also where the config leaves them open."""
        return list(self.decoder.bands) if self.decoder.bands else None

    def pairs(self, split: str) -> list[Pair]:
        return list({tile.pair.id: tile.pair for tile in self.splits.get(split, ())}.values())

    @property
    def held_out(self) -> list[Pair]:
        others = (pair for split in self.splits if split != "train" for pair in self.pairs(split))
        return list({pair.id: pair for pair in others}.values())


def read_corpus(config: DataConfig, tasks: Collection[Task]) -> Corpus:
    # An index is many small objects and no cycles, so collecting would only scan it repeatedly.
    collecting = gc.isenabled()
    gc.disable()
    try:
        corpus = find_reader(config.reader).read(config, tasks)
    finally:
        if collecting:
            gc.enable()
    check_types(corpus, config.reader)
    if not any(corpus.splits.values()):
        empty = f"data.reader={config.reader} finds no pairs in {config.root}. Check data.root."
        raise ChangewiseError("\n".join([empty, *(p.message for p in corpus.problems)]))
    said = {problem.kind for problem in corpus.problems}
    unsaid = (problem for problem in split_problems(corpus) if problem.kind not in said)
    return replace(corpus, problems=(*corpus.problems, *unsaid))


def load_dataset(config: DataConfig, tasks: Collection[Task], train_only: bool = False) -> Dataset:
    """Read and check a dataset, add the splits it lacks, cut it, and write any text by rule.

    With `train_only`, every pair is for training, whatever split it came in.
    """
    if config.notice:
        log.warning(config.notice)
    corpus = read_corpus(config, tasks)
    if train_only:
        corpus = replace(corpus, splits={"train": all_pairs(corpus)}, notes=())
    scan = scan_files(corpus, config)
    plan = plan_splits(corpus, scan, config, tasks, train_only)
    _stop_at_problems(plan.problems, scan, config)
    assert scan.decoder is not None
    splits, notes = dict(plan.splits), [*corpus.notes, *plan.notes]
    pairs = [pair for split in splits.values() for pair in split]
    subject = rule_subject(pairs, config)
    withheld: list[Pair] = []
    if config.real_fraction < 1 and (train := splits.get("train")):
        splits["train"], withheld = take_fraction(train, config.real_fraction, config.real_seed)
        notes.append(f"Only {len(splits['train']):,} of {len(train):,} training pairs are used.")
    tiles = {
        name: _tiles(split, name == "train", tasks, subject, scan, config)
        for name, split in splits.items()
    }
    if subject and {"caption", "qa"} & set(tasks):
        notes.append("Captions and questions are rule-generated from the masks.")
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items())
    log.info("Data: %s in %s, with %s pairs", corpus.name, config.root, sizes)
    for note in notes:
        log.info("Note: %s", note)
    if scan.decoder.bands and not config.bands:
        log.info("Red, green and blue are read first: data.bands=%s", list(scan.decoder.bands))
    is_8_bit = next(iter(scan.headers.values())).dtype == "uint8"
    if is_8_bit and config.value_range:
        log.info("The images are 8-bit, so their value range is 0 to 255, not data.value_range.")
    used = None if is_8_bit else scan.decoder.value_range
    config = config.model_copy(update={"value_range": used})
    names = scan.decoder.encoding.names
    legend = Legend(names, any(pair.cover for pair in pairs)) if len(names) > 2 else None
    leaks = (x for x in plan.leak_problems if x.serious and not (config.skip_problems and x.pairs))
    return Dataset(
        corpus.name,
        config,
        tiles,
        tuple(filter(None, [config.notice, *notes])),
        scan.decoder,
        legend,
        scan.with_blocks(pairs),
        tuple(withheld),
        tuple(leaks),
        tuple(plan.kept_out),
        tuple(plan.unlabelled),
    )


def rule_subject(pairs: Iterable[Pair], config: DataConfig) -> str | None:
    """What rules write about, unless the pairs have text of their own."""
    return None if any(pair.captions or pair.questions for pair in pairs) else config.subject


def _stop_at_problems(problems: list[Problem], scan: Scan, config: DataConfig) -> None:
    serious = [problem for problem in problems if problem.serious]
    can_skip = scan.decoder is not None and not any(x.kind in _NEVER_SKIPPED for x in serious)
    if not can_skip or (serious and not config.skip_problems):
        raise refusal(f"The data in {config.root} has problems:", serious, can_skip)
    for problem in problems:
        log.warning(problem.message)


def refusal(heading: str, problems: Iterable[Problem], can_skip: bool) -> ChangewiseError:
    lines = [heading, *(f"- {problem.message}" for problem in problems)]
    if can_skip:
        lines.append("To leave those pairs out and go on, set data.skip_problems=true.")
    return ChangewiseError("\n".join(lines))


def _tiles(
    pairs: list[Pair],
    for_training: bool,
    tasks: Collection[Task],
    subject: str | None,
    scan: Scan,
    config: DataConfig,
) -> list[Tile]:
    assert scan.decoder is not None
    # Rule text ties a tile to its place, so training takes overlapping tiles, not random crops.
    # A run with no text head takes them too, or it would not compare with a joint run.
    stride = config.crop // 2 if for_training and subject else config.crop
    tiles: list[Tile] = []
    for pair in pairs:
        extent = scan.extent(pair)
        crop_area = extent if for_training and not subject else None
        captions = pair.captions if "caption" in tasks else ()
        used = replace(pair, captions=captions, questions=pair.questions if "qa" in tasks else ())
        origins = {c.origin for c in pair.captions} | {q.origin for q in pair.questions}
        stays_whole = origins and not config.crop_pairs_with_text
        side = MAX_WHOLE_SIDE if stays_whole and max(extent[2:]) <= MAX_WHOLE_SIDE else config.crop
        stored = _interned(*origins)
        asked = for_training and "qa" in tasks
        tells = asked and any(read_whether(caption.text) for caption in pair.captions)
        for tile in cut(used, extent, scan.decoder, side, stride):
            tiles.append(replace(tile, crop_area=crop_area, stored_text=stored, tells_change=tells))
    if not (subject and {"caption", "qa"} & set(tasks)):
        return tiles
    with_negatives = for_training and config.augment.unchanged > 0
    return _with_rule_text(tiles, subject, scan.has_gaps, with_negatives)


@cache
def _interned(*origins: Origin) -> frozenset[Origin]:
    """One set for all the pairs that share it."""
    return frozenset(origins)


def known_facts(mask: np.ndarray | None) -> MaskFacts | None:
    if mask is None or (mask == IGNORE).mean() > _MAX_UNLABELLED:
        return None
    return mask_facts(mask == 1)


def _with_rule_text(
    tiles: list[Tile], subject: str, has_gaps: bool, with_negatives: bool
) -> list[Tile]:
    facts: dict[str, MaskFacts] = {}
    for tile in track(tiles, "Writing text from masks"):
        decoder, at = tile.decoder, (tile.pair, tile.window)
        mask = decoder.read(*at).mask if has_gaps else decoder.read_labels(*at)[0]
        if found := known_facts(mask):
            facts[tile.id] = found
    questions = write_questions(facts, subject, with_negatives)
    return [
        replace(t, captions=write_captions(t.id, facts[t.id], subject), questions=questions[t.id])
        if t.id in facts
        else t
        for t in tiles
    ]
