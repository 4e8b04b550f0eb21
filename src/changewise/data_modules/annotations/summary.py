"""Telling the user how the files were understood, and what was left out."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from changewise.data_modules.annotations.fields import Fields, infer_key
from changewise.data_modules.annotations.search import Search, Text
from changewise.data_modules.annotations.selection import NO_IMAGES, Selection
from changewise.data_modules.files.folders import name_some
from changewise.records import Task

NOUNS: dict[Task, str] = {"caption": "captions", "qa": "questions"}

_WHEN_ABSENT = {
    "split": "(from paths, keys or file names)",
    "type": "(from each question's wording)",
}


def describe(searches: Sequence[Search], selections: Mapping[Task, Selection]) -> Iterator[str]:
    """The lines that show the files, the field mapping, a sample and the counts."""
    mapping = field_mapping(searches, selections)
    yield "Annotation fields, and the override that changes each:"
    for role, keys in mapping.items():
        found = ", ".join(keys) or _WHEN_ABSENT.get(role, "(none)")
        yield f"  {role:<9}{found:<34} data.fields.{role}=KEY"
    for task, selection in selections.items():
        files = dict.fromkeys(text.file.name for _, text in selection.kept)
        yield f"{len(selection.kept):,} {NOUNS[task]} from {name_some(files) or 'no file'}"
        for reason, count in selection.left_out.items():
            yield f"  left out: {count:,} {reason}"
        for pair, text in selection.kept[:1]:
            yield f"  sample: {_sample(pair, text)}"


def field_mapping(
    searches: Sequence[Search], selections: Mapping[Task, Selection]
) -> dict[str, list[str]]:
    """The keys that each part of the kept texts came from."""
    kept = {task: [text for _, text in found.kept] for task, found in selections.items()}
    files = {text.file for texts in kept.values() for text in texts}
    used = [search.reader.used for search in searches if search.file in files]
    keys = {role: [key for seen in used for key in seen[role]] for role in Fields.model_fields}
    keys["image"] = [t.scope.image.key for texts in kept.values() for t in texts if t.scope.image]
    keys["caption"] = [text.key for text in kept.get("caption", ())]
    keys["question"] = [text.key for text in kept.get("qa", ())]
    return {role: list(dict.fromkeys(names)) for role, names in keys.items()}


def problems(searches: Sequence[Search], selections: Mapping[Task, Selection]) -> Iterator[str]:
    """The texts that were lost, and those that were read by a guess."""
    for task, selection in selections.items():
        for cause, texts in selection.lost.items():
            outcome = " and are left out" if cause == NO_IMAGES else ". Complete or remove them"
            yield f"{len(texts):,} {NOUNS[task]} {cause}{outcome}: {_places(texts)}."
        if keys := sorted({text.key for _, text in selection.kept if text.is_guessed}):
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


def keys_seen(searches: Iterable[Search]) -> list[str]:
    """The keys in the files, apart from those that name images."""
    names = (name for search in searches for name in search.reader.seen)
    return list(dict.fromkeys(n for n in names if "." not in n and not infer_key(n).number))


def _places(texts: Sequence[Text]) -> str:
    images = dict.fromkeys(text.scope.image.name for text in texts if text.scope.image)
    files = name_some(dict.fromkeys(str(text.file) for text in texts), limit=2)
    return f"{name_some(images)} in {files}" if images else files


def _sample(pair: str, text: Text) -> str:
    parts = {"question": text.text, "answer": text.answer, "type": text.scope.kind}
    record = {"pair": pair, **(parts if text.task == "qa" else {"caption": text.text})}
    return json.dumps({key: value for key, value in record.items() if value}, ensure_ascii=False)
