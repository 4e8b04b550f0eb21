"""JL1-CC&QA: JL1-CD's 5,000 Jilin-1 pairs, with captions and questions (arXiv 2606.31745).

The images are `{train,test}/{A,B,label}/<name>.png`. This reader was written without the
published annotation files, so it infers their fields and prints what it inferred.

The hub may hold only the images and masks. If so, add the annotation files that the homepage links
to, under any names and anywhere below the root. Rules never write text for JL1, so a task without
labels needs a loss weight of 0. Totals that differ from the paper's 5,000 pairs, 17,021 captions
and 20,060 questions become a note on the results.

If a field is inferred wrongly, name it, as in `data.fields.caption=blurb` or
`data.fields.score=judge.overall`. Paths in `data.annotations` are relative to the root, or else to
the working directory.
"""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from changewise.data_modules.annotations import Annotations, Fields, read_annotations
from changewise.data_modules.annotations.selection import NO_IMAGES
from changewise.data_modules.annotations.summary import NOUNS
from changewise.data_modules.config import DataConfig
from changewise.data_modules.files import folders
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

Paths = Annotated[list[Path], BeforeValidator(lambda v: [v] if isinstance(v, str | Path) else v)]

_UNREADABLE = (*folders.ARCHIVE_SUFFIXES, ".parquet", ".arrow", ".xlsx", ".xls", ".pkl")


class Config(DataConfig):
    annotations: dict[str, Paths] | Paths | None
    fields: Fields
    min_score: float | None


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    """Read JL1, or generated scenes that were written in its layout."""
    from changewise.data_modules.generated import MARKER  # slow to import

    corpus = _read_pairs(config.name, config.root, tasks)
    if NOUNS.keys() & set(tasks):
        options = (config.annotations, config.fields, config.min_score)
        found = read_annotations(corpus.splits, tasks, config.root, *options)
        if any(pair.captions or pair.questions for ps in found.splits.values() for pair in ps):
            log.info("%s", found.description)
        corpus = _with_texts(corpus, found, tasks, config.root)
    # The marker lies beside the split folders, wherever the root is above or among them.
    places = {config.root, *(pairs[0].before.parents[2] for pairs in corpus.splits.values())}
    if any((place / MARKER).is_file() for place in places):
        return replace(corpus, name="generated", notes=(GENERATED_NOTE,))
    pairs = [pair for pairs in corpus.splits.values() for pair in pairs]
    return replace(corpus, notes=tuple(_notes(pairs, tasks)))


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


def _with_texts(corpus: Corpus, found: Annotations, tasks: Collection[Task], root: Path) -> Corpus:
    """Stop where a language head would have nothing to learn from. Rules never fill in."""
    for place, (split, pairs) in enumerate(found.splits.items()):
        missing = [task for task in NOUNS if task in tasks and not _texts(pairs, task)]
        nouns = " or ".join(NOUNS[task] for task in missing)
        if missing and place == 0:
            off = " ".join(f"loss.weights.{task}=0" for task in missing)
            cause = (
                f"Found no {nouns} for the {split} pairs in {root}. {GET_ANNOTATIONS} Put them in "
                f"that folder, or set data.annotations=FILE. To train without them, add {off}."
            )
            raise MissingLabels("\n".join([cause, *_clues(found, missing, root)]))
        if missing:
            log.warning("The %s split has no %s to score against.", split, nouns)
    # Text for absent images is what any subset of the dataset has.
    problems = [
        Problem("unknown_pair", text, False) if NO_IMAGES in text else Problem("annotation", text)
        for text in found.warnings
    ]
    return replace(corpus, splits=found.splits, problems=(*corpus.problems, *problems))


def _clues(found: Annotations, missing: Sequence[Task], root: Path) -> Iterator[str]:
    """Point at files that may hold the missing text."""
    yield from found.warnings
    if found.keys:
        roles = ("caption" if task == "caption" else "question" for task in missing)
        yield (
            f"Looked in {folders.name_some(found.files)}, with the keys "
            f"{folders.name_some(found.keys, limit=20)}. If one of them holds the text, set "
            f"{' and '.join(f'data.fields.{role}=KEY' for role in roles)}."
        )
    if counts := [line.strip() for line in found.description.splitlines() if "left out" in line]:
        yield f"Texts {'; '.join(counts)}."
    if closed := [p.name for f in folders.walk(root) for p in folders.list_files(f, _UNREADABLE)]:
        yield f"Not opened: {folders.name_some(closed)}. Unpack archives, and save tables as CSV."


def _notes(pairs: Sequence[Pair], tasks: Collection[Task]) -> Iterator[str]:
    texts = {noun: _texts(pairs, task) for task, noun in NOUNS.items() if task in tasks}
    counts = {"pairs": len(pairs)} | {noun: len(found) for noun, found in texts.items()}
    read = ", ".join(f"{n:,} {noun} (paper: {PAPER_COUNTS[noun]:,})" for noun, n in counts.items())
    log.info("Read %s.", read)
    if any(count != PAPER_COUNTS[noun] for noun, count in counts.items()):
        yield f"This copy of JL1 has {read}. Its scores may not be comparable with published ones."
    if by_rule := sum(text.origin == "rule" for found in texts.values() for text in found):
        yield f"{by_rule:,} of the texts were written by rule, and are not JL1's own."


def _texts(pairs: Sequence[Pair], task: Task) -> list[Any]:
    return [text for p in pairs for text in (p.captions if task == "caption" else p.questions)]
