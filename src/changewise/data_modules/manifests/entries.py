"""Each row or JSON object of a manifest has these fields. This is version 1 of the schema.

- `before`, `after`: an image, or a folder with one file for each band. They are required.
- `id`: unique across train, val and test. By default it comes from the file's name.
- `scene`: pairs that share it stay in one split. By default it is the id.
- `split`: `train` (the default), `val`, `test`, or a further one such as `test_north`, which may
  repeat pairs.
- `mask`: the change mask, or a file of polygons.
- `before_cover`, `after_cover`: the land-cover map of each date.
- `window`: the part of the files to use, as `[top, left, height, width]`, or as `0 0 448 784` in a
  table.
- `captions`: a list of strings, or of `{text, origin}`.
- `questions`: a list of `{text, answer, id, kind, origin}`. The default ids are `PAIR/q1`,
  `PAIR/q2` and so on. The kind groups the scores, and is read from the wording by default.
- `caption`, `question`, `answer`, `question_id`, `kind`: one text in each row of a table.
  `caption_1`, `caption_2` and so on give several.
- `origin`: who wrote the texts. It is `dataset` (the default), `rule`, `model` or `reviewed`.
- `format_version`: optional, and 1. An entry that has it is taken exactly as written.

Entries are one pair if they share an id, or if they have no id and share their files.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, cast, get_args

from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.annotations.fields import by_word
from changewise.data_modules.annotations.kinds import question_kind
from changewise.data_modules.files.folders import SPLIT_NAMES
from changewise.data_modules.layouts.names import FolderNames, Vocabulary, squeeze
from changewise.language.writing import tidy, visible
from changewise.records import Caption, Origin, Question, Window

FILES = ("before", "after", "mask", "before_cover", "after_cover")

_COLUMNS = by_word(
    format_version="formatversion",
    id="id pair pairid name pairname sample sampleid uid",
    scene="scene sceneid group site",
    split="split set subset partition",
    window="window",
    captions="caption captions changecaption",
    questions="questions qa",
    question="question questiontext",
    answer="answer answertext",
    question_id="questionid qid",
    kind="kind type questionkind questiontype",
    origin="origin",
)
_FILE_WORDS = r"(?:file_?name|file_?path|file|path|image|img|name)"
_ROLE_WORDS = Vocabulary(FolderNames())
#: How tools write an empty cell. An answer may well be "None", so texts and ids are exempt.
_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"}


@dataclass(slots=True)
class Entry:
    number: int
    #: Written by changewise, and so taken exactly as it is.
    exact: bool
    #: The id, scene, split, window and paths that are given.
    values: dict[str, Any] = field(default_factory=dict)
    captions: list[Caption] = field(default_factory=list)
    #: Those with no id of their own have "".
    questions: list[Question] = field(default_factory=list)


@lru_cache(maxsize=1024)
def column(header: str) -> tuple[str | None, str]:
    """The field that a header stands for, and the number that it has in `caption_2`."""
    plain = squeeze(header)
    if numbered := re.fullmatch(r"(caption|question|answer|kind)(\d+)", plain):
        return _COLUMNS[numbered[1]], numbered[2]
    bare = re.sub(rf"^{_FILE_WORDS}+|{_FILE_WORDS}+$", "", plain)
    return _COLUMNS.get(plain) or _ROLE_WORDS.role(plain) or _ROLE_WORDS.role(bare), ""


def parse_entry(row: Mapping[str, Any], number: int, find: Callable[[str, bool], Path]) -> Entry:
    groups = _by_number(row)
    cells = groups[""]
    exact = "format_version" in cells
    entry, origin = Entry(number, exact), _origin(cells, "dataset")
    for name in ("id", "scene", "split", "window", *FILES):
        value = cells.get(name)
        if value is None or (name != "id" and not exact and str(value).strip().lower() in _EMPTY):
            continue
        if name == "window":
            entry.values[name] = _window(value)
        elif text := _text(value, name, exact):
            if name == "split" and not exact:
                text = SPLIT_NAMES.get(text.lower(), text.lower())
            entry.values[name] = find(text, exact) if name in FILES else text
    for group in groups.values():
        for item in _objects(group.get("captions")):
            given = item.get("text", item.get("captions", item))  # An object with neither fails.
            if given is not None and ((text := _text(given, "caption", exact)) or exact):
                entry.captions.append(Caption(text, _origin(item, origin)))
        entry.questions += [_question(q, origin, exact) for q in _objects(group.get("questions"))]
        if "question" in group or "answer" in group:
            entry.questions.append(
                _question(group | {"id": group.get("question_id")}, origin, exact)
            )
    return entry


def _by_number(row: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The filled cells by field, with caption_2 and question_2 under "2" and others under ""."""
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for header, value in row.items():
        name, number = column(header)
        is_filled = value not in (None, "") and value == value  # pandas writes NaN for empty.
        if name and is_filled and groups[number].setdefault(name, value) != value:
            raise BadRecord(f"two columns give its {name}, one of them {header}")
    return groups


def _objects(value: Any) -> list[dict[str, Any]]:
    """A cell's captions or questions, whose `text` may also be called by what it is."""
    items = value if isinstance(value, list) else [value]
    objects = (item if isinstance(item, dict) else {"text": item} for item in items)
    return [{column(k)[0] or squeeze(k): v for k, v in item.items()} for item in objects if value]


def _text(value: Any, name: str, exact: bool) -> str:
    if isinstance(value, str) and exact:
        return value
    if isinstance(value, str):
        return unicodedata.normalize("NFC", visible(value)) if name in FILES else tidy(value)
    if isinstance(value, bool) and name == "answer":
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return str(value).removesuffix(".0") if value == value else ""
    raise BadRecord(f"its {name} is {str(value)[:40]}, which is not text")


def _window(value: Any) -> Window:
    cells = [value.get(name) for name in Window._fields] if isinstance(value, dict) else value
    numbers = [n.removesuffix(".0") for n in re.findall(r"[^\s,;'()\[\]]+", str(cells))]
    if len(numbers) == 4 and all(re.fullmatch(r"[0-9]{1,9}", number) for number in numbers):
        window = Window(*map(int, numbers))
        if window.height and window.width:
            return window
    raise BadRecord(f"its window {str(value)[:40]} is not top, left, height and width in pixels")


def _origin(cells: Mapping[str, Any], default: Origin) -> Origin:
    name = str(cells.get("origin") or default).strip().lower()
    if name not in get_args(Origin):
        raise BadRecord(f"its origin {name} is not one of {', '.join(get_args(Origin))}")
    return cast(Origin, name)


def _question(cells: Mapping[str, Any], origin: Origin, exact: bool) -> Question:
    text, answer = cells.get("text", cells.get("question")), cells.get("answer")
    if text is None or answer is None:
        raise BadRecord("it has a question with no answer, or an answer with no question")
    text, kind = _text(text, "question", exact), _text(cells.get("kind") or "", "kind", exact)
    name = cells.get("id", cells.get("question_id"))
    return Question(
        id="" if name is None else _text(name, "question id", exact),
        text=text,
        answer=_text(answer, "answer", exact),
        kind=kind if exact and "kind" in cells else question_kind(kind, text),
        origin=_origin(cells, origin),
    )
