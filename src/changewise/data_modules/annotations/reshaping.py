"""Turning numbered keys, parallel lists and conversations into one record a text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from changewise.data_modules.annotations.fields import Key, Standing, infer_key, value_of
from changewise.data_modules.annotations.references import is_image_path
from changewise.data_modules.annotations.verdicts import is_flag

Record = dict[str, Any]

_TEXTS = ("caption", "question", "qa")
_COMPANIONS = ("answer", "type", "score")
_ASKERS = ("human", "user")
_ANSWERERS = ("gpt", "assistant", "model", "bot")
_IMAGE_MARKER = re.compile(r"<img>.*?</img>|<\|?/?(?:image|img)[\w ]*\|?>", re.IGNORECASE)
_ASKS_FOR_CAPTION = re.compile(
    r"\bcaption\b|^(?:please |briefly )*(?:describe|summari[sz]e) (?:\w+ ){0,2}"
    r"(?:changes?|changed|differences?)(?: (?:between|in) (?:these|the) (?:\w+ ){0,3}images)?\W*$",
    re.IGNORECASE,
)


class MismatchError(ValueError):
    """Lists that belong together do not line up. The caller adds the file and the pair."""


def split_numbered(record: Record, keys: Sequence[Key]) -> tuple[Record, list[Record]]:
    """Take caption_1, score_1, q2, a2 and the like out, into a record for each number."""
    rest, rows = dict(record), defaultdict[str, Record](dict)
    for key in keys:
        if key.number and (key.role in _TEXTS + _COMPANIONS or is_flag(key)):
            rows[key.number][key.base] = rest.pop(key.name)
    return rest, list(rows.values())


def zip_parallel(record: Record, keys: Sequence[Key]) -> Record:
    """Move lists of answers, types, scores and flags into the list of texts they run beside."""
    lists = [key for key in keys if _is_list_of_texts(key, record[key.name])]
    zipped = dict(record)
    for key in keys if lists else ():
        values = value_of(record, key)
        if not isinstance(values, list):
            continue
        as_long = [text for text in lists if len(record[text.name]) == len(values)]
        if not (owner := _owner(key, as_long, keys) or _owner(key, lists, keys)):
            continue
        name = "text" if owner.role == "group" else owner.name
        column = _column(key, values, owner, record[owner.name])
        if column is not None:
            del zipped[key.name]
            zipped[owner.name] = [
                {**(text if isinstance(text, dict) else {name: text}), key.name: value}
                for text, value in zip(zipped[owner.name], column, strict=True)
            ]
    return zipped


def holds_texts(values: Any) -> bool:
    """Whether a judge's list repeats the texts, and so need not be in their order."""
    first = values[0] if isinstance(values, list) and values else None
    return isinstance(first, dict) and any(
        infer_key(name).role in _TEXTS and isinstance(value, str) for name, value in first.items()
    )


def _is_list_of_texts(key: Key, value: Any) -> bool:
    if not isinstance(value, list):
        return False
    return key.role in _TEXTS or (key.role == "group" and key.standing == Standing.CANDIDATE)


def _owner(key: Key, lists: list[Key], keys: Sequence[Key]) -> Key | None:
    """The list of texts that `key` describes: by its name, or else the nearest one above it."""
    if key.role not in _COMPANIONS and not is_flag(key):
        return None
    about_questions = key.role in ("answer", "type") or key.task == "qa"
    if about_questions or key.task:
        lists = [text for text in lists if (text.role != "caption") == about_questions]
    above = [text for text in lists if keys.index(text) < keys.index(key)]
    return above[-1] if above else next(iter(lists), None)


def _column(key: Key, values: list[Any], owner: Key, texts: list[Any]) -> list[Any] | None:
    """One value for each text, or None where `values` is a list of texts in its own right."""
    if key.role != "answer" and holds_texts(values):
        return None
    if key.role == "group":
        if not all(isinstance(value, int) for value in values):
            return None
        if _are_positions(values, len(texts)):
            return _flags_at(key, values, len(texts))
    if len(values) == len(texts):
        return values
    if key.role == "type" or (not values and key.role != "answer"):
        return None
    raise MismatchError(
        f"{len(texts)} {owner.name} stand beside {len(values)} {key.name}. Make them equal, or "
        f"set data.fields.{'keep' if is_flag(key) else key.role} to the right key or to []"
    )


def _are_positions(values: list[int], count: int) -> bool:
    """Tell selected: [0, 2] from selected: [1, 0, 1]."""
    is_mask = len(values) == count and set(values) <= {0, 1}
    return not is_mask and not any(isinstance(value, bool) for value in values)


def _flags_at(key: Key, positions: list[int], count: int) -> list[bool | None]:
    if any(not 0 <= position < count for position in positions):
        raise MismatchError(
            f"{key.name}={positions} does not fit {count} texts counted from 0. "
            "Correct it, or select by score alone with data.fields.keep=[]"
        )
    unlisted = None if key.standing == Standing.REJECTED else False
    return [True if position in positions else unlisted for position in range(count)]


def is_conversation(items: list[Any]) -> bool:
    return bool(items) and all(_speaker(item) for item in items)


def exchanges(turns: list[Record]) -> Iterator[tuple[str, str]]:
    """Yield each question with the answer after it, without the image markers."""
    question = None
    for turn in turns:
        if _speaker(turn) in _ASKERS:
            question = _said(turn)
        elif _speaker(turn) in _ANSWERERS and question is not None:
            yield question, _said(turn)
            question = None
    if question:
        yield question, ""


def images_in(turns: list[Record]) -> list[str]:
    """The paths in chat messages whose content is a list of parts."""
    parts = [part for turn in turns for part in _parts(turn) if isinstance(part, dict)]
    return [value for part in parts for value in part.values() if is_image_path(value)]


def asks_for_caption(prompt: str) -> bool:
    return not prompt or bool(_ASKS_FOR_CAPTION.search(prompt))


def _speaker(turn: Any) -> str | None:
    name = str(turn.get("from", turn.get("role"))).lower() if isinstance(turn, dict) else None
    return name if name in (*_ASKERS, *_ANSWERERS, "system") else None


def _parts(turn: Record) -> list[Any]:
    content = turn.get("value", turn.get("content"))
    return content if isinstance(content, list) else [content]


def _said(turn: Record) -> str:
    parts = [part.get("text") if isinstance(part, dict) else part for part in _parts(turn)]
    return _IMAGE_MARKER.sub(" ", " ".join(p for p in parts if isinstance(p, str))).strip()
