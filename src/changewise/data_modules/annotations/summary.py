"""Telling the user how the files were understood, and what was left out."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from changewise.data_modules.annotations.fields import Fields
from changewise.data_modules.annotations.scopes import NO_KEY
from changewise.data_modules.annotations.search import Search
from changewise.data_modules.annotations.selection import NO_IMAGES, Selection
from changewise.data_modules.files.folders import name_some
from changewise.records import Task

NOUNS: dict[Task, str] = {"caption": "captions", "qa": "questions"}

_WITHOUT_KEY = {
    "split": "(from paths, keys or file names)",
    "type": "(from each question's wording)",
}


def describe(searches: Sequence[Search], selections: Mapping[Task, Selection]) -> Iterator[str]:
    """The lines that show the field mapping, the counts and a sample."""
    kept = [text for selection in selections.values() for _, text in selection.kept]
    files = {text.file for text in kept}
    used = [search.reader.used for search in searches if search.file in files]
    keys = {role: {key for noted in used for key in noted[role]} for role in Fields.model_fields}
    keys["image"] = {text.scope.image.key for text in kept if text.scope.image}
    keys["caption"] = {text.key for text in kept if text.task == "caption"}
    keys["question"] = {text.key for text in kept if text.task == "qa"}
    yield "Annotation fields, and the override that changes each:"
    for role, names in keys.items():
        found = ", ".join(sorted(names)) or _WITHOUT_KEY.get(role, "(none)")
        yield f"  {role:<9}{found:<34} data.fields.{role}=KEY"
    for task, selection in selections.items():
        sources = dict.fromkeys(text.file.name for _, text in selection.kept)
        yield f"{len(selection.kept):,} {NOUNS[task]} from {name_some(sources) or 'no file'}"
        for reason, count in selection.left_out.items():
            yield f"  left out: {count:,} {reason}"
        for pair, text in selection.kept[:1]:
            asked = {"question": text.text, "answer": text.answer, "type": text.scope.kind}
            sample = {"pair": pair} | (asked if task == "qa" else {"caption": text.text})
            yield f"  sample: {json.dumps(sample, ensure_ascii=False)}"


def warnings(searches: Sequence[Search], selections: Mapping[Task, Selection]) -> Iterator[str]:
    """The texts that were lost, and those that were read by a guess."""
    for task, selection in selections.items():
        for cause, texts in selection.lost.items():
            outcome = " and are left out" if cause == NO_IMAGES else ". Complete or remove them"
            images = dict.fromkeys(text.scope.image.name for text in texts if text.scope.image)
            files = name_some(dict.fromkeys(text.file for text in texts), limit=2)
            places = f"{name_some(images)} in {files}" if images else files
            yield f"{len(texts):,} {NOUNS[task]} {cause}{outcome}: {places}."
        guessed = {text.key for _, text in selection.kept if text.doubtful and not text.scope.task}
        if keys := sorted(guessed - {NO_KEY.name}):
            yield (
                f"No key is called caption. If {name_some(keys)} is read as the captions, they may "
                f"be wrong. Confirm it with data.fields.caption={keys[0]}, or name another key."
            )
    yield from unclear_flags(searches)


def unclear_flags(searches: Iterable[Search]) -> Iterator[str]:
    for search in searches:
        if search.texts and (flags := search.reader.unknown_flags):
            yield (
                f"{search.file} has {name_some(sorted(flags))}, which says neither keep nor "
                "reject. Write one of those, or read no such key with 'data.fields.keep=[]'."
            )
