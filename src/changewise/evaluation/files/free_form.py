"""Annotation files of unknown shape, such as JL1's and COCO's, read with no list of images."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from changewise.data_modules.annotations import Fields
from changewise.data_modules.annotations.fields import infer_key
from changewise.data_modules.annotations.kinds import question_kind
from changewise.data_modules.annotations.references import Certainty, PairIndex, Reference
from changewise.data_modules.annotations.scopes import scope_of_file
from changewise.data_modules.annotations.search import Search, Text
from changewise.data_modules.annotations.selection import select
from changewise.data_modules.annotations.summary import unclear_flags
from changewise.data_modules.layouts.names import squeeze
from changewise.evaluation.files.tables import ID_COLUMNS, as_text, is_model_column, truth_column
from changewise.records import Caption, Corpus, Pair, Problem, Question, Task

UNSPLIT = ""


def bare_pair(
    name: str, captions: Iterable[Caption] = (), questions: Iterable[Question] = ()
) -> Pair:
    """A pair that has texts and no images."""
    return Pair(name, name, Path(name), Path(name), None, tuple(captions), tuple(questions))


class _AnyPair(PairIndex):
    """Takes every pair that the file mentions to exist."""

    def references(self, value: Any, key: str, least: Certainty | None) -> Iterator[Reference]:
        found = list(super().references(value, key, least))
        if not found and least and isinstance(value, str) and not key.startswith("("):
            found = [Reference(least, value.strip().lower(), None, key)]
        return iter(found)

    def find(self, reference: Reference, split: str | None) -> list[str]:
        name = f"{split}/{reference.name}" if split else reference.name
        self.split_of[name] = split or UNSPLIT
        return [name]


def search_file(path: Path, content: Any, task: Task) -> Corpus:
    """Find and select the texts as `data=jl1` does."""
    index, truth = _AnyPair({}), _truth_key(path, content, task)
    fields = Fields.model_validate({"answer" if task == "qa" else "caption": truth})
    search = Search(path, index, fields)
    search.visit(content, scope_of_file(Path(path.name), index)._replace(image=None))
    asked = [text for text in search.texts if text.task == "qa"]
    own_ids = _own_ids(content, asked)
    for text in asked:
        if text.scope.image is None and id(text) in own_ids:
            image = Reference(Certainty.ID, own_ids[id(text)], None, "")
            text.scope = text.scope._replace(image=image)
    texts = [text for text in search.texts if text.task == task and not (text.doubtful and asked)]
    selection = select(texts, index, _jl1_min_score(), [path] if asked else [])
    by_pair: dict[str, list[Text]] = defaultdict(list)
    for name, text in selection.kept:
        by_pair[name].append(text)
    splits: dict[str, list[Pair]] = defaultdict(list)
    for name, own in by_pair.items():
        splits[index.split_of[name]].append(_pair(name, own, own_ids))
    notes = [f"References left out, {why}: {n:,}." for why, n in selection.left_out.items()]
    notes += [f"The references are the texts under {truth}."] if truth else []
    problems = [
        Problem("annotation", f"In {path}, {len(lost):,} texts {why.partition(' (')[0]}, such as "
                f"{(lost[0].text or lost[0].answer)[:60]!r}. Complete or remove them.")
        for why, lost in selection.lost.items()
    ]  # fmt: skip
    problems += [Problem("annotation", message) for message in unclear_flags([search])]
    return Corpus(path.stem, splits, tuple(notes), tuple(problems))


def _truth_key(path: Path, content: Any, task: Task) -> str | None:
    """A key such as gt that stands beside the usual one, which is then a model's text."""
    records = [one for one in _objects(content) if any(is_model_column(key, task) for key in one)]
    found = truth_column(path, task, records)
    return found if found and not is_model_column(found, task) else None


def _jl1_min_score() -> float | None:
    config = files("changewise").joinpath("conf/data/jl1.yaml")
    return yaml.safe_load(config.read_bytes())["min_score"]


def _pair(name: str, texts: Sequence[Text], own_ids: dict[int, str]) -> Pair:
    captions = (Caption(text.text) for text in texts if text.task == "caption")
    questions = (
        Question(
            own_ids.get(id(text), f"{name}/q{number}"),
            text.text,
            text.answer,
            question_kind(text.scope.kind, text.text),
        )
        for number, text in enumerate((text for text in texts if text.task == "qa"), start=1)
    )
    return bare_pair(name, captions, questions)


def _own_ids(content: Any, asked: Sequence[Text]) -> dict[int, str]:
    """The file's id for each question, by its object's id, if no two share one.

    The search keeps no ids, but meets questions of one wording in the same order as this does.
    """
    waiting: dict[str, deque[str]] = defaultdict(deque)
    for record in _objects(content):
        cells = {squeeze(k): v for k, v in record.items() if isinstance(v, str | int | float)}
        name = next((cells[key] for key in ID_COLUMNS["qa"] if key in cells), None)
        wordings = [v for k, v in record.items() if infer_key(k).role == "question"]
        wordings = [wording for wording in wordings if isinstance(wording, str | None)]
        if wordings and name not in (None, ""):
            with suppress(ValueError):  # A text over the length limit keeps no id of its own.
                waiting[as_text(wordings[0])].append(as_text(name))
    found = {id(text): waiting[text.text].popleft() for text in asked if waiting[text.text]}
    return found if len(set(found.values())) == len(asked) else {}


def _objects(node: Any) -> Iterator[dict[str, Any]]:
    """Every JSON object in a document, in the order written."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from _objects(child)
