"""Files that give each id a text: `{id: text}`, COCO results, JSON Lines and tables."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from changewise.data_modules.annotations import Fields, documents
from changewise.data_modules.files.folders import name_some
from changewise.data_modules.layouts.names import squeeze
from changewise.data_modules.limits import MAX_TEXT_CHARACTERS
from changewise.errors import ChangewiseError
from changewise.language.writing import tidy
from changewise.records import Task

Rows = list[tuple[str, list[str]]]
#: Of a record's keys, the one that holds its text.
Choice = Callable[[Collection[str]], str | None]

#: Column names without case or punctuation, likeliest first.
_IMAGE = "imageid imgid pairid filename file image img imagename imagepath pair"
ID_KEYS: dict[Task, list[str]] = {
    "caption": f"{_IMAGE} id name index".split(),
    "qa": ["questionid", "qid", "id", "index"],
}
_SAID = re.compile(r"(?:pred(?:ict(?:ed|ion)?)?|hypothesis)(?:answer|caption)?")
_TRUE = re.compile(
    r"(?:gt|groundtruth|truth|gold|reference|(?:true|correct|ref)(?=an|cap))(?:answer|caption)?s?"
)
#: These hold the truth in one file, and the model's text in another.
_EITHER: dict[Task, list[str]] = {
    "caption": ["caption", "captions", "sentence", "output", "response", "text"],
    "qa": ["answer", "answers", "output", "response", "text"],
}
#: What else a model's records hold. Any other column could be its text.
_BOOKKEEPING = re.compile(
    r".*(?:id|path|name|type|category|score|time)|(?:question|prompt|query|instruction|image|img"
    r"|file|pair|index|before|after|split|kind|confidence|metadata|option|choice|label|target"
    r"|remark|note|comment)s?"
)
_WRAPPERS = ("predictions", "results", "annotations", "data", "answers", "captions")
_FORMS: dict[Task, str] = {
    "caption": "{id: caption}, or records with image_id and caption",
    "qa": "{question id: answer}, or records with question_id and answer",
}


def read_said(path: Path, task: Task, column: str | None) -> Rows:
    """A model's texts by id, in the file's order and with any repeats."""

    def choose(names: Collection[str]) -> str | None:
        if column:
            return next((name for name in names if squeeze(name) == squeeze(column)), None)
        said = [name for name in names if _SAID.fullmatch(squeeze(name))]
        if not (said or any(squeeze(name) in _EITHER[task] for name in names)):
            return None
        first, *others = said or filter(_may_be_said, names)
        if others:
            raise ChangewiseError(
                f"{path} has {name_some([first, *others])}, and nothing says which is the model's "
                "text. Keep only that one, or name it with `changewise score --column NAME`."
            )
        return first

    return _read(path, task, choose, column)


def read_truths(path: Path, task: Task) -> Rows:
    """Reference texts by id. A model's text that stands beside them is passed over."""
    return _read(path, task, partial(_truest, task))


def as_text(value: Any) -> str:
    """Spell a scalar as the model meant it. Null and NaN are how tools write an empty text."""
    if isinstance(value, list | dict):
        raise ValueError(f"{str(value)[:40]} is not text")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or value != value:
        return ""
    text = tidy(value) if isinstance(value, str) else str(value).removesuffix(".0")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"{text[:40]!r}... is over {MAX_TEXT_CHARACTERS:,} characters long")
    return text


def _may_be_said(name: str) -> bool:
    return not (_TRUE.fullmatch(squeeze(name)) or _BOOKKEEPING.fullmatch(squeeze(name)))


def _truest(task: Task, names: Collection[str]) -> str | None:
    named = {squeeze(name): name for name in names}
    keys = [*filter(_TRUE.fullmatch, named), *_EITHER[task], *filter(_SAID.fullmatch, named)]
    return next((named[key] for key in keys if key in named), None)


def _read(path: Path, task: Task, choose: Choice, column: str | None = None) -> Rows:
    def is_column(name: str) -> bool:
        return squeeze(name) in ID_KEYS[task] or name == column or bool(_truest(task, [name]))

    if path.is_dir():
        raise ChangewiseError(f"{path} is a folder. Give a file that holds {_FORMS[task]}.")
    # A column with no text at all may still be the model's.
    content = documents.load(path, Fields(), is_column, blanks=True)
    try:
        rows = [
            (as_text(key), _texts(value, choose)) for key, value in _rows(content, task, choose)
        ]
    except ValueError as error:
        advice = f"Check --column {column}" if column else f"Write {_FORMS[task]}"
        raise ChangewiseError(f"In {path}, {error}. {advice}.") from error
    if not rows:
        raise ChangewiseError(f"{path} is empty. Write {_FORMS[task]}.")
    return rows


def _rows(content: Any, task: Task, choose: Choice) -> Iterator[tuple[Any, Any]]:
    records = _records(content)
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("the entries have no ids")
    names = {squeeze(name): name for record in records for name in record}
    id_key = next((key for key in ID_KEYS[task] if key in names), None)
    text_key = choose(names.values())
    if id_key and text_key:
        for number, record in enumerate(records, start=1):
            cells = {squeeze(name): value for name, value in record.items()}
            if cells.get(id_key) in (None, ""):
                raise ValueError(f"record {number} has no id")
            yield cells[id_key], cells.get(squeeze(text_key))
    elif not (id_key or text_key) and (len(records) == 1 or all(len(r) == 1 for r in records)):
        yield from (item for record in records for item in record.items())
    elif records:
        lacking = "text" if id_key else "id"
        raise ValueError(f"no {lacking} is among the keys {name_some(names.values())}")


def _records(content: Any) -> list[Any]:
    """Open a wrapper such as {"results": [...]} or {"predictions": {...}}."""
    for name, value in content.items() if isinstance(content, dict) else ():
        first = value[0] if isinstance(value, list) and value else value
        if squeeze(name) in _WRAPPERS and isinstance(first, dict):
            alike = [
                key for key in filter(_may_be_said, content) if type(content[key]) is type(value)
            ]
            rivals = [k for k in alike if squeeze(k) in _WRAPPERS or len(content[k]) == len(value)]
            if len(rivals) > 1:
                raise ValueError(f"any of {name_some(rivals)} could hold the texts")
            return _records(value)
    return content if isinstance(content, list) else [content]


def _texts(value: Any, choose: Choice) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item, choose)]
    if isinstance(value, dict) and (key := choose(value)):
        return _texts(value[key], choose)
    return [as_text(value)]
