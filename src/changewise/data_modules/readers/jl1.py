"""JL1-CC&QA: JL1-CD's 5,000 Jilin-1 pairs, with captions and questions (arXiv 2606.31745).

The images are `{train,test}/{A,B,label}/<name>.png`. This reader was written without the
published annotation files, so it infers their fields and prints what it inferred.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from changewise.data_modules.annotations import Annotations, Fields, read_annotations
from changewise.data_modules.annotations.selection import NO_IMAGES
from changewise.data_modules.config import DataConfig
from changewise.data_modules.files import folders
from changewise.data_modules.generated import MARKER
from changewise.data_modules.layouts import FolderNames, missing_labels, read_published
from changewise.errors import MissingLabels
from changewise.records import Corpus, Pair, Problem, Task

log = logging.getLogger(__name__)

GET_ANNOTATIONS = "The annotation files are linked from github.com/circleLZY/JL1-CD."
HOW_TO_GET = f"To get JL1, run `changewise data download jl1`. {GET_ANNOTATIONS}"
GENERATED_NOTE = (
    "The images are generated and their text is written by rule. "
    "Scores on them say nothing about real imagery."
)
PAPER_COUNTS = {"pairs": 5_000, "captions": 17_021, "questions": 20_060}
NAMES = FolderNames(before=("A",), after=("B",), mask=("label", "labels"))

Splits = Mapping[str, Sequence[Pair]]
Paths = Annotated[list[Path], BeforeValidator(lambda v: [v] if isinstance(v, str | Path) else v)]

_NOUNS: dict[Task, str] = {"caption": "captions", "qa": "questions"}
_UNREADABLE = (*folders.ARCHIVE_SUFFIXES, ".parquet", ".arrow", ".xlsx", ".xls", ".pkl")


class Config(DataConfig):
    annotations: dict[str, Paths] | Paths | None
    fields: Fields
    min_score: float | None


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    """Read JL1, or generated scenes that were written in its layout."""
    corpus = _read_pairs(config.name, config.root, tasks)
    if _NOUNS.keys() & set(tasks):
        options = (config.annotations, config.fields, config.min_score)
        found = read_annotations(corpus.splits, tasks, config.root, *options)
        if any(pair.captions or pair.questions for pair in _all(found.splits)):
            log.info("%s", found.description)
        corpus = _with_texts(corpus, found, tasks, config.root)
    splits = corpus.splits
    if _is_generated(config.root, splits):
        return replace(corpus, name="generated", notes=(GENERATED_NOTE,))
    return replace(corpus, notes=(*_compare_with_paper(splits, tasks), *_rule_notes(splits)))


def read_generated(root: Path, tasks: Collection[Task]) -> Corpus:
    """Read generated scenes, whose fields are known and so are not printed."""
    corpus = _read_pairs("generated", root, tasks)
    found = read_annotations(corpus.splits, tasks, root)
    return replace(_with_texts(corpus, found, tasks, root), notes=(GENERATED_NOTE,))


def _read_pairs(name: str, root: Path, tasks: Collection[Task]) -> Corpus:
    found = read_published(root, NAMES)
    if not found.splits:
        raise folders.missing_dataset("JL1", root, "{train,test}/{A,B,label}", HOW_TO_GET)
    if "mask" in tasks:
        found.problems += missing_labels(found.pairs, root, required=True)
    return Corpus(name, found.splits, problems=tuple(found.problems))


def _is_generated(root: Path, splits: Splits) -> bool:
    """The marker lies beside the split folders, wherever `root` is above or among them."""
    places = {root, *(pairs[0].before.parent.parent.parent for pairs in splits.values())}
    return any((place / MARKER).is_file() for place in places)


def _with_texts(corpus: Corpus, found: Annotations, tasks: Collection[Task], root: Path) -> Corpus:
    _require_texts(found, [task for task in _NOUNS if task in tasks], root)
    # Text for absent images is what any subset of the dataset has.
    problems = [
        Problem("unknown_pair", text, False) if NO_IMAGES in text else Problem("annotation", text)
        for text in found.warnings
    ]
    return replace(corpus, splits=found.splits, problems=(*corpus.problems, *problems))


def _require_texts(found: Annotations, tasks: Sequence[Task], root: Path) -> None:
    """Stop where a language head would have nothing to learn from. Rules never fill in."""
    first = next(iter(found.splits))
    if missing := [task for task in tasks if not _count(found.splits[first], _NOUNS[task])]:
        nouns = " or ".join(_NOUNS[task] for task in missing)
        off = " ".join(f"loss.weights.{task}=0" for task in missing)
        raise MissingLabels(
            f"Found no {nouns} for the {first} pairs in {root}. {GET_ANNOTATIONS} Put them in "
            f"that folder, or set data.annotations=FILE. To train without them, add {off}."
            + _clues(found, missing, root)
        )
    for split, pairs in found.splits.items():
        for task in tasks:
            if not _count(pairs, _NOUNS[task]):
                log.warning("The %s split has no %s to score against.", split, _NOUNS[task])


def _clues(found: Annotations, missing: Sequence[Task], root: Path) -> str:
    """Point at files that may hold the missing text."""
    clues = "".join(f"\n{warning}" for warning in found.warnings)
    if found.keys:
        roles = ("caption" if task == "caption" else "question" for task in missing)
        clues += (
            f"\nLooked in {folders.name_some([file.name for file in found.files])}, with the keys "
            f"{folders.name_some(found.keys, limit=20)}. If one of them holds the text, set "
            f"{' and '.join(f'data.fields.{role}=KEY' for role in roles)}."
        )
    if counts := [line.strip() for line in found.description.splitlines() if "left out" in line]:
        clues += f"\nTexts {'; '.join(counts)}."
    if closed := [p.name for f in folders.walk(root) for p in folders.list_files(f, _UNREADABLE)]:
        clues += (
            f"\nNot opened: {folders.name_some(closed)}. Unpack archives, and save tables as CSV."
        )
    return clues


def _compare_with_paper(splits: Splits, tasks: Collection[Task]) -> list[str]:
    pairs = _all(splits)
    counts = {"pairs": len(pairs)}
    counts |= {noun: _count(pairs, noun) for task, noun in _NOUNS.items() if task in tasks}
    if all(count == PAPER_COUNTS[noun] for noun, count in counts.items()):
        read = ", ".join(f"{count:,} {noun}" for noun, count in counts.items())
        log.info("Read %s, as in the JL1-CC&QA paper.", read)
        return []
    read = ", ".join(f"{n:,} {noun} (paper: {PAPER_COUNTS[noun]:,})" for noun, n in counts.items())
    log.info("Read %s.", read)
    return [f"This copy of JL1 has {read}. Its scores may not be comparable with published ones."]


def _rule_notes(splits: Splits) -> list[str]:
    origins = [c.origin for pair in _all(splits) for c in pair.captions]
    origins += [q.origin for pair in _all(splits) for q in pair.questions]
    count = origins.count("rule")
    return [f"{count:,} of the texts were written by rule, and are not JL1's own."] if count else []


def _all(splits: Splits) -> list[Pair]:
    return [pair for pairs in splits.values() for pair in pairs]


def _count(pairs: Sequence[Pair], noun: str) -> int:
    return sum(len(pair.captions if noun == "captions" else pair.questions) for pair in pairs)
