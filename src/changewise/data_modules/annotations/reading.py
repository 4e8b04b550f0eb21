"""From a folder of annotation files to pairs that carry their captions and questions."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from changewise.data_modules.annotations import summary
from changewise.data_modules.annotations.fields import Fields
from changewise.data_modules.annotations.kinds import question_kind
from changewise.data_modules.annotations.references import PairIndex
from changewise.data_modules.annotations.search import Search, Text
from changewise.data_modules.annotations.selection import Selection, select
from changewise.data_modules.annotations.sources import Locations, find_sources, search_source
from changewise.errors import ChangewiseError, suggest
from changewise.records import Caption, Pair, Question, Task


@dataclass(frozen=True, slots=True)
class Annotations:
    """The pairs with their texts, and an account of the reading for the caller to print."""

    splits: dict[str, list[Pair]]
    #: The field mapping, a sample and the counts.
    description: str
    warnings: tuple[str, ...]
    #: Every file looked at and the keys in them, for the message when a task has no text.
    files: tuple[Path, ...]
    keys: tuple[str, ...]


def read_annotations(
    splits: Mapping[str, Sequence[Pair]],
    tasks: Collection[Task],
    root: Path,
    locations: Locations = None,
    fields: Fields | None = None,
    min_score: float | None = None,
) -> Annotations:
    """Give each pair the captions and questions found for it, as far as `tasks` needs them."""
    index, fields = PairIndex(splits), fields or Fields()
    searches = [search_source(source, index, fields) for source in find_sources(root, locations)]
    _check_overrides(fields, searches)
    found = [text for search in searches for text in search.texts]
    qa_files = {text.file for text in found if text.task == "qa"}
    # A loose key beside questions holds their context, never the dataset's captions.
    found = [text for text in found if not (text.doubtful and text.file in qa_files)]
    selections = {
        task: select([text for text in found if text.task == task], index, min_score, qa_files)
        for task in summary.NOUNS
        if task in tasks
    }
    return Annotations(
        splits=_attach(splits, selections),
        description="\n".join(summary.describe(searches, selections)),
        warnings=tuple(summary.problems(searches, selections)),
        files=tuple(search.file for search in searches),
        keys=tuple(summary.keys_seen(searches)),
    )


def _check_overrides(fields: Fields, searches: Sequence[Search]) -> None:
    """An override that matches nothing would otherwise switch its field off unnoticed."""
    keys = [key for search in searches for key in search.reader.seen.values()]
    for role, chosen in fields:
        is_text = role in ("image", "caption", "question", "answer")
        if is_text:
            matched = any(key.role == role for key in keys)
        else:
            matched = any(search.reader.used[role] for search in searches)
        if chosen and keys and not matched:
            raise ChangewiseError(
                f"data.fields.{role}={','.join(chosen)} finds no {role} in any annotation file. "
                f"{suggest(chosen[0], summary.keys_seen(searches)[:40])}"
            )


def _attach(
    splits: Mapping[str, Sequence[Pair]], selections: Mapping[Task, Selection]
) -> dict[str, list[Pair]]:
    texts: dict[str, list[Text]] = defaultdict(list)
    for selection in selections.values():
        for pair, text in selection.kept:
            texts[pair].append(text)
    return {
        split: [_with_texts(pair, texts[pair.id]) for pair in pairs]
        for split, pairs in splits.items()
    }


def _with_texts(pair: Pair, texts: Sequence[Text]) -> Pair:
    captions = [Caption(text.text, text.scope.origin) for text in texts if text.task == "caption"]
    questions = [
        Question(
            id=f"{pair.id}/q{number}",
            text=text.text,
            answer=text.answer,
            kind=question_kind(text.scope.kind, text.text),
            origin=text.scope.origin,
        )
        for number, text in enumerate((text for text in texts if text.task == "qa"), start=1)
    ]
    return replace(pair, captions=tuple(captions), questions=tuple(questions))
