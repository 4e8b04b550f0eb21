"""`changewise score` joins a file of any model's captions or answers with its references.

References may be `{id: [captions]}`, `{question id: answer}`, COCO annotations, a manifest, or the
annotation file of any built-in dataset. For CDVQA, give a file such as `Test_questions.json`, with
its two partners beside it. The images need not exist.

A caption's id is its pair's name, or its number in a COCO `images` list. A question's id is the one
in its file, or else `PAIR/qN`. If the references do not hold the questions, a count or a place is
compared as a label.

The shuffled control uses another pair's predicted caption, so answers have none. The majority
control is fitted on the references' train split or, with a note, on the scored pairs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from changewise.data_modules.files.folders import SPLIT_NAMES, name_some
from changewise.errors import ChangewiseError, suggest
from changewise.evaluation.files.free_form import UNSPLIT
from changewise.evaluation.files.ids import IdIndex, coverage_notes
from changewise.evaluation.files.references import coco_names, read_references
from changewise.evaluation.files.tables import read_predictions
from changewise.metrics.controls import FITTED_HERE, Majority, derangement
from changewise.metrics.results import Result, Results, Said
from changewise.records import Corpus, Pair, Task

Rows = Sequence[tuple[str, str]]


def read_texts(
    task: Task,
    predictions: Path,
    references: Path,
    split: str | None = None,
    allow_missing: bool = False,
    column: str | None = None,
) -> Results:
    """With no `split`, it is the one that the ids fit best. `column` holds the predictions."""
    split = split and SPLIT_NAMES.get(split.lower(), split.lower())
    rows = read_predictions(predictions, task, column)
    corpus = read_references(references, task, split)
    if task == "caption" and all(name.isdecimal() for name, _ in rows):
        names = coco_names(references)
        rows = [(str(names.get(name) or name), text) for name, text in rows]
    index = _choose_split(corpus, task, split, rows, references)
    pairs, train = corpus.splits[index.split], corpus.splits.get("train")
    uses = Counter(question.id for pair in pairs for question in pair.questions)
    if task == "qa" and (shared := [name for name in uses if uses[name] > 1]):
        raise ChangewiseError(
            f"{references} has duplicate question ids: {name_some(shared)}. Give each its own."
        )
    texts, notes = _by_reference_id(rows, index, predictions, task, allow_missing)
    if split and not index.split:
        notes.insert(0, f"The references have no splits, so --split {split} chose nothing.")
    if index.split and not split:
        notes.insert(0, f"The references are the {index.split} split. --split chooses another.")
    notes += [] if train else [FITTED_HERE]
    join = _join_captions if task == "caption" else _join_answers
    items = list(join(pairs, texts, Majority(train or pairs)))
    return Results(items, notes=[*notes, *corpus.notes])


read_captions = partial(read_texts, "caption")
read_answers = partial(read_texts, "qa")


def _join_captions(
    pairs: Sequence[Pair], captions: Mapping[str, str], majority: Majority
) -> Iterator[Result]:
    # Sorted, so that the shuffled control does not depend on the order of either file.
    pairs = sorted((pair for pair in pairs if pair.id in captions), key=lambda pair: pair.id)
    for pair, other in zip(pairs, derangement(len(pairs)), strict=True):
        item = Result(pair.id, pair.scene, said=Said(captions[pair.id]))
        item.references = [caption.text for caption in pair.captions]
        item.controls["majority"] = Said(majority.caption)
        if len(pairs) > 1:
            item.controls["shuffled"] = Said(captions[pairs[other].id])
        yield item


def _join_answers(
    pairs: Sequence[Pair], answers: Mapping[str, str], majority: Majority
) -> Iterator[Result]:
    """There is no shuffled control: only the model could answer from another pair's images."""
    for pair in pairs:
        if asked := [question for question in pair.questions if question.id in answers]:
            item = Result(pair.id, pair.scene, questions=asked)
            item.said = Said(answers=[answers[question.id] for question in asked])
            item.controls["majority"] = Said(answers=majority.said(item).answers)
            yield item


def _choose_split(
    corpus: Corpus, task: Task, split: str | None, rows: Rows, references: Path
) -> IdIndex:
    if list(corpus.splits) == [UNSPLIT]:
        return IdIndex(corpus.splits[UNSPLIT], task, UNSPLIT)
    if split:
        if split not in corpus.splits:
            known = suggest(split, filter(None, corpus.splits))
            raise ChangewiseError(f"{references} has no {split} split. {known}")
        return IdIndex(corpus.splits[split], task, split)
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


def _by_reference_id(
    rows: Rows, index: IdIndex, source: Path, task: Task, allow_missing: bool
) -> tuple[dict[str, str], list[str]]:
    """The predictions under their references' ids, and the notes on how well those match."""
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
