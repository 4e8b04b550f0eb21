"""The manifest's schema: what one row or JSON object says about a pair."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, cast, get_args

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
_OF_PAIR = {"id", "scene", "split", "window", *FILES}
_ORIGINS: tuple[str, ...] = get_args(Origin)
_FILE_WORDS = r"(?:file_?name|file_?path|file|path|image|img|name)"
_ROLE_WORDS = Vocabulary(FolderNames())
#: How tools write an empty cell. An answer may well be "None", so texts are exempt.
_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"}


class BadEntry(ValueError):
    """An entry that does not follow the schema. The message says how."""


@dataclass(slots=True)
class Entry:
    """`values` holds the id, scene, split, window and paths that are given."""

    values: dict[str, Any]
    captions: list[Caption] = field(default_factory=list)
    #: Those with no id of their own have "".
    questions: list[Question] = field(default_factory=list)
    #: Written by changewise, and so taken exactly as it is.
    exact: bool = False


@lru_cache(maxsize=1024)
def column(name: str) -> tuple[str, str] | None:
    """The field that a header stands for, and the number that it has in `caption_2`."""
    plain = squeeze(name)
    if plain in _COLUMNS:
        return _COLUMNS[plain], ""
    for word in (plain, re.sub(rf"^{_FILE_WORDS}+|{_FILE_WORDS}+$", "", plain)):
        if role := _ROLE_WORDS.role(word):
            return role, ""
    numbered = re.fullmatch(r"(caption|question|answer|kind)(\d+)", plain)
    return (_COLUMNS[numbered[1]], numbered[2]) if numbered else None


def parse_entry(row: Mapping[str, Any]) -> Entry:
    given = _known(row)
    exact = ("format_version", "") in given
    entry = Entry({}, exact=exact)
    origin = _origin(given.get(("origin", "")), "dataset")
    for (name, number), value in given.items():
        if name in _OF_PAIR:
            parse = _repeated_value if isinstance(value, str) else _value
            entry.values |= parse(name, value, exact)
        elif name == "captions":
            entry.captions += _captions(value, origin, exact)
        elif name == "questions":
            entry.questions += [_question(_fields(item), origin, exact) for item in _list(value)]
        elif name == "question" or (name == "answer" and ("question", number) not in given):
            own = {key: cell for (key, n), cell in given.items() if n == number and key != "id"}
            entry.questions.append(_question(own, origin, exact))
    return entry


def _known(row: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
    given: dict[tuple[str, str], Any] = {}
    for name, value in row.items():
        is_nan = value != value  # as pandas writes an empty cell
        key = None if value is None or value == "" or is_nan else column(name)
        if key and given.setdefault(key, value) != value:
            raise BadEntry(f"two columns give its {key[0]}, one of them {name}")
    return given


def _value(name: str, value: Any, exact: bool) -> dict[str, Any]:
    if name != "id" and not exact and isinstance(value, str) and value.strip().lower() in _EMPTY:
        return {}
    if name == "window":
        return {name: _window(value)}
    text = _text(value, name, exact)
    if name == "split" and not exact:
        text = SPLIT_NAMES.get(text.lower(), text.lower())
    return {name: text} if text else {}


#: A table repeats a pair's cells on the row of each of its texts.
_repeated_value = lru_cache(maxsize=64)(_value)


def _text(value: Any, name: str, exact: bool) -> str:
    if isinstance(value, str) and exact:
        return value
    if isinstance(value, str):
        return unicodedata.normalize("NFC", visible(value)) if name in FILES else tidy(value)
    if isinstance(value, bool) and name == "answer":
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return str(value).removesuffix(".0") if value == value else ""  # NaN is an empty cell.
    raise BadEntry(f"its {name} is {str(value)[:40]}, which is not text")


def _window(value: Any) -> Window:
    if isinstance(value, dict):
        value = [value.get(name) for name in Window._fields]
    cells = value if isinstance(value, list) else re.split(r"[\s,;]+", str(value).strip("()[] "))
    numbers = [str(cell).removesuffix(".0") for cell in cells]
    if len(numbers) == 4 and all(re.fullmatch(r"[0-9]{1,9}", number) for number in numbers):
        window = Window(*map(int, numbers))
        if window.height and window.width:
            return window
    raise BadEntry(f"its window {str(value)[:40]} is not top, left, height and width in pixels")


def _origin(value: Any, default: Origin) -> Origin:
    if value is None:
        return default
    name = str(value).strip().lower()
    if name not in _ORIGINS:
        raise BadEntry(f"its origin {value} is not one of {', '.join(_ORIGINS)}")
    return cast(Origin, name)


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _fields(item: Any) -> dict[str, Any]:
    """A caption's or question's object, whose `text` may also be called by what it is."""
    if not isinstance(item, dict):
        raise BadEntry(f"the question {str(item)[:40]} is not an object with a text and an answer")
    return {(column(key) or (squeeze(key),))[0]: value for key, value in item.items()}


def _captions(value: Any, origin: Origin, exact: bool) -> Iterator[Caption]:
    for item in _list(value):
        own = _fields(item) if isinstance(item, dict) else {"text": item}
        given = own.get("text", own.get("captions", own))  # An object with neither is refused.
        if given is not None and ((text := _text(given, "caption", exact)) or exact):
            yield Caption(text, _origin(own.get("origin"), origin))


def _question(own: Mapping[str, Any], origin: Origin, exact: bool) -> Question:
    text, answer = own.get("text", own.get("question")), own.get("answer")
    if text is None or answer is None:
        raise BadEntry("it has a question with no answer, or an answer with no question")
    text, kind = _text(text, "question", exact), _text(own.get("kind") or "", "kind", exact)
    name = own.get("id", own.get("question_id"))
    return Question(
        id="" if name is None else _text(name, "question id", exact),
        text=text,
        answer=_text(answer, "answer", exact),
        kind=kind if exact and "kind" in own else question_kind(kind, text),
        origin=_origin(own.get("origin"), origin),
    )
