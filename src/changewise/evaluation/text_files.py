"""Joining a file of any model's captions or answers with its references."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from changewise.data_modules.annotations import Fields, documents
from changewise.data_modules.files.folders import SPLIT_NAMES, name_some
from changewise.errors import ChangewiseError, suggest
from changewise.evaluation.coverage import coverage_notes
from changewise.evaluation.free_form import UNSPLIT
from changewise.evaluation.ids import IdIndex
from changewise.evaluation.reference_files import read_references
from changewise.evaluation.text_tables import read_said
from changewise.metrics.controls import FITTED_HERE, Majority, derangement
from changewise.metrics.results import Result, Results, Said
from changewise.records import Corpus, Pair, Task

Rows = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class _Joined:
    """`said` holds the predictions by their references' ids."""

    pairs: list[Pair]
    said: dict[str, str]
    majority: Majority
    notes: list[str]


def read_captions(
    predictions: Path,
    references: Path,
    split: str | None = None,
    allow_missing: bool = False,
    column: str | None = None,
) -> Results:
    """With no `split`, it is the one that the ids fit best. `column` holds the predictions."""
    joined = _join(predictions, references, "caption", split, allow_missing, column)
    # Sorted, so that the shuffled control does not depend on the order of either file.
    pairs = sorted((p for p in joined.pairs if p.id in joined.said), key=lambda pair: pair.id)
    items = [
        Result(p.id, p.scene, references=[c.text for c in p.captions], said=Said(joined.said[p.id]))
        for p in pairs
    ]
    for item in items:
        item.controls["majority"] = Said(joined.majority.caption)
    if len(items) > 1:
        for item, other in zip(items, derangement(len(items)), strict=True):
            item.controls["shuffled"] = Said(items[other].said.caption)
    return Results(items, notes=joined.notes)


def read_answers(
    predictions: Path,
    references: Path,
    split: str | None = None,
    allow_missing: bool = False,
    column: str | None = None,
) -> Results:
    """There is no shuffled control: only the model could answer from another pair's images."""
    joined, items = _join(predictions, references, "qa", split, allow_missing, column), []
    for pair in joined.pairs:
        if asked := [question for question in pair.questions if question.id in joined.said]:
            said = Said(answers=[joined.said[question.id] for question in asked])
            items.append(Result(pair.id, pair.scene, questions=asked, said=said))
            items[-1].controls["majority"] = Said(answers=joined.majority.said(items[-1]).answers)
    return Results(items, notes=joined.notes)


def _join(
    predictions: Path,
    references: Path,
    task: Task,
    split: str | None,
    allow_missing: bool,
    column: str | None,
) -> _Joined:
    split = split and SPLIT_NAMES.get(split.lower(), split.lower())
    rows = _read_predictions(predictions, task, column)
    corpus = read_references(references, task, split)
    if task == "caption" and all(name.isdecimal() for name, _ in rows):
        rows = _by_image_table(rows, references)
    index = _choose_split(corpus, task, split, rows, references)
    pairs, train = corpus.splits[index.split], corpus.splits.get("train")
    if task == "qa":
        _refuse_shared_ids(pairs, references)
    said, notes = _assign(rows, index, predictions, task, allow_missing)
    if split and not index.split:
        notes.insert(0, f"The references have no splits, so --split {split} chose nothing.")
    if index.split and not split:
        notes.insert(0, f"The references are the {index.split} split. --split chooses another.")
    notes += [] if train else [FITTED_HERE]
    return _Joined(pairs, said, Majority(train or pairs), [*notes, *corpus.notes])


def _read_predictions(path: Path, task: Task, column: str | None) -> Rows:
    rows = read_said(path, task, column)
    if several := [name for name, texts in rows if len(texts) > 1]:
        raise ChangewiseError(
            f"{path} has several texts for {name_some(several)}. Keep one prediction for each, "
            "and give the predictions before the references."
        )
    return [(name, "".join(texts)) for name, texts in rows]


def _by_image_table(rows: Rows, references: Path) -> Rows:
    """COCO results name a pair by its number in the references' list of images."""
    content = documents.load(references, Fields()) if references.is_file() else None
    images = content.get("images") if isinstance(content, dict) else None
    table = {
        str(image.get("id", image.get("imgid"))): image.get("file_name", image.get("filename"))
        for image in (images if isinstance(images, list) else ())
        if isinstance(image, dict)
    }
    return [(str(table.get(name) or name), text) for name, text in rows]


def _choose_split(
    corpus: Corpus, task: Task, split: str | None, rows: Rows, references: Path
) -> IdIndex:
    if split in corpus.splits or list(corpus.splits) == [UNSPLIT]:
        chosen = split if split and split in corpus.splits else UNSPLIT
        return IdIndex(corpus.splits[chosen], task, chosen)
    if split:
        known = suggest(split, filter(None, corpus.splits))
        raise ChangewiseError(f"{references} has no {split} split. {known}")
    indexes = {name: IdIndex(pairs, task, name) for name, pairs in corpus.splits.items()}
    fits = {name: {key for key, _ in rows if index.find(key)} for name, index in indexes.items()}
    # Where ids restart in each split, the training split fits any predictions.
    held_out = [name for name in fits if name != "train" and fits[name]]
    best = max(held_out or fits, key=lambda name: (len(fits[name]), name == "test"))
    rivals = [n for n in fits if fits[n] > fits[best] or (n in held_out and fits[n] == fits[best])]
    if others := [name for name in rivals if name != best and fits[best]]:
        raise ChangewiseError(
            f"The predictions' ids are in the splits {name_some([best, *others])} of {references}. "
            "Choose one with --split."
        )
    return indexes[best]


def _refuse_shared_ids(pairs: Sequence[Pair], references: Path) -> None:
    counts = Counter(question.id for pair in pairs for question in pair.questions)
    if shared := [name for name, count in counts.items() if count > 1]:
        raise ChangewiseError(
            f"{references} has duplicate question ids: {name_some(shared)}. Give each its own."
        )


def _assign(
    rows: Rows, index: IdIndex, source: Path, task: Task, allow_missing: bool
) -> tuple[dict[str, str], list[str]]:
    given: dict[str, list[str]] = defaultdict(list)
    extra, duplicates = [], []
    for name, text in rows:
        found = sorted(index.find(name))
        if len(found) == 1:
            given[found[0]].append(text)
        elif found:
            duplicates.append(f"{name} (which fits {name_some(found, 3)})")
        else:
            extra.append(name)
    duplicates += [name for name, texts in given.items() if len(set(texts)) > 1]
    missing = [name for name in index.ids if name not in given]
    noun = "pairs" if task == "caption" else "questions"
    notes = coverage_notes(source, noun, len(given), missing, extra, duplicates, allow_missing)
    if repeated := [name for name, texts in given.items() if len(texts) > 1]:
        notes.append(f"Duplicate predictions, the same each time: {name_some(repeated)}.")
    if empty := [name for name, texts in given.items() if not texts[0]]:
        notes.append(f"Empty predictions, scored as they are: {name_some(empty)}.")
    return {name: texts[0] for name, texts in given.items()}, notes
