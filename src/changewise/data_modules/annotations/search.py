"""Walking a document of unknown shape for its captions and questions."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from changewise.data_modules.annotations import conversations, reshaping
from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.annotations.fields import (
    TEXT_ROLES,
    Fields,
    Key,
    Record,
    Status,
    infer_key,
)
from changewise.data_modules.annotations.kinds import kind_named
from changewise.data_modules.annotations.references import (
    Certainty,
    PairIndex,
    Reference,
    is_image_path,
)
from changewise.data_modules.annotations.scopes import NO_KEY, Scope, ScopeReader
from changewise.errors import ChangewiseError
from changewise.language.writing import tidy
from changewise.records import Task

#: Where the text is in one item of a list of captions or questions, likeliest first.
_ITEM_KEYS = ("caption", "question", "text", "raw", "sentence", "content", "value", "description")
_DATES = {"before", "after", "pre", "post"}


@dataclass(slots=True)
class Text:
    """A caption, or a question with its answer, as found and before any is left out."""

    task: Task
    text: str
    answer: str
    scope: Scope
    file: Path
    #: The key that held it, and whether that key could as well hold something else.
    key: str
    doubtful: bool = False


class Search:
    """Collects the texts of one file."""

    def __init__(self, file: Path, index: PairIndex, fields: Fields) -> None:
        self.file, self.fields = file, fields
        self.reader = ScopeReader(index, fields)
        self.texts: list[Text] = []

    def visit(self, node: Any, scope: Scope) -> None:
        try:
            if isinstance(node, dict):
                record = self.reader.record(node)
                scope = self.reader.locate(record, scope)
                self._visit_record(record, scope)
            elif isinstance(node, list):
                self._visit_list(node, scope)
            elif isinstance(node, str):
                self._add_string(node, scope)
        except BadRecord as error:
            place = f", at {scope.image.name}" if scope.image else ""
            raise ChangewiseError(f"{self.file}{place}: {error}.") from error

    def _visit_list(self, items: list[Any], scope: Scope) -> None:
        if items and all(map(conversations.speaker, items)):
            self._add_conversation(items, scope)
            return
        if scope.task != "caption" and _is_question_and_answer(items):
            self._add("qa", items[0], scope, scope.holder.name, items[1])
            return
        if len(items) > 1:  # A pass or a score for a whole list says nothing of each text in it.
            scope = scope._replace(keep=False if scope.keep is False else None, score=None)
        for item in items:
            self.visit(item, scope)

    def _visit_record(self, record: Record, scope: Scope) -> None:
        record, numbered = reshaping.split_numbered(record)
        record = reshaping.zip_parallel(record)
        scope = self.reader.judge(record, scope)
        self._visit_list(numbered, scope)
        if self._add_question(record, scope) | self._add_caption(record, scope):
            # What hangs off a text is about it, unless its key says otherwise.
            record = {key: value for key, value in record.items() if not isinstance(value, str)}
            scope = scope._replace(holder=NO_KEY)
        for key, value in record.items():
            if key.role == "image" and not scope.image and isinstance(value, list):
                self.reader.read_image_table(value, scope)
        for key, value in record.items():
            if isinstance(value, str | list | dict) and not is_image_path(value):
                self._visit_value(key, value, scope)

    def _visit_value(self, key: Key, value: Any, scope: Scope) -> None:
        if key.name.rstrip().endswith("?") and isinstance(value, str) and scope.image:
            self._add("qa", key.name, scope, "(the keys)", value)
        elif image := self._image_named_by(key, scope):
            self.visit(value, scope._replace(image=image))
        elif isinstance(value, str):
            if key.name.isdecimal() and scope.holder.role in TEXT_ROLES:
                self._add_string(value, scope)
        elif scope.task != "caption" and scope.image and _is_kind(key):
            holder = scope.holder if scope.holder.role in TEXT_ROLES else key
            self.visit(value, scope._replace(kind=key.name, holder=holder))
        elif key.role == "caption" and scope.image and (styled := self._styled_captions(value)):
            self.visit(styled, _scope_under(key, scope))
        elif key.role in (*TEXT_ROLES, "maybe_caption", "group"):
            self.visit(value, _scope_under(key, scope))
        elif key.role not in ("ignored", "metadata") and (
            key.role not in ("answer", "score") or reshaping.holds_texts(value)
        ):
            self.visit(_objects(value), _scope_under(key, scope))

    def _image_named_by(self, key: Key, scope: Scope) -> Reference | None:
        """Read a key that is itself an image's name or number."""
        if key.role in TEXT_ROLES or (scope.image and scope.image.certainty > Certainty.ID):
            return None
        least = None if scope.image and scope.image.is_number else Certainty.ID
        return next(self.reader.index.references(key.name, "(the keys)", least), None)

    def _styled_captions(self, value: Any) -> list[str]:
        """The sentences of {"brief": ..., "detailed": ...}, if its keys say nothing more."""
        if not isinstance(value, dict) or not all(map(_is_sentence, value.values())):
            return []
        keys = list(map(infer_key, value))
        for key in keys:
            names_image = any(self.reader.index.references(key.name, "", None))
            if names_image or key.status is not None or key.name.lower() in _ITEM_KEYS:
                return []
        return [value[key.name] for key in keys if _is_style(key)]

    def _add_question(self, record: Record, scope: Scope) -> bool:
        questions = [key for key in record if key.role == "question"]
        answers = [k for k in record if k.role == "answer" and not is_image_path(record[k])]
        asked = max((key for key in questions if _is_text(record[key])), key=_status, default=None)
        if answers and (scope.holder.role in TEXT_ROLES or self.fields.question is None):
            asked = asked or _item_key(record)
        if answers:  # A question that is null is reported with its answer.
            asked = asked or next((key for key in questions if not record[key]), None)
        if asked is None:
            return False
        if answer := max(answers, key=_authority, default=None):
            self.reader.note("answer", answer)
        self._add("qa", record[asked] or "", scope, asked.name, answer and record[answer])
        return True

    def _add_caption(self, record: Record, scope: Scope) -> bool:
        named = [key for key in record if key.role == "caption" and _is_text(record[key])]
        for key in named:
            own = scope if key.status is None else scope._replace(status=key.status)
            self._add("caption", record[key], own, key.name)
        # A record with such keys holds captions or questions, and is not itself a caption.
        if scope.task == "qa" or any(key.role in (*TEXT_ROLES, "answer") for key in record):
            return bool(named)
        if (item := _item_key(record)) is None:
            return False
        if scope.holder.role in TEXT_ROLES:
            self._add_string(record[item], scope)
        elif scope.task or item.name.lower() != "description":
            self._guess_caption(record[item], scope, item.name, doubtful=True)
        return True

    def _add_string(self, text: str, scope: Scope) -> None:
        holder = scope.holder
        if holder.role in TEXT_ROLES:
            self._add(TEXT_ROLES[holder.role], text, scope, holder.name)
        elif scope.task != "qa" and (holder is NO_KEY or holder.role == "maybe_caption"):
            self._guess_caption(text, scope, holder.name, holder is not NO_KEY or not scope.task)
        elif scope.image and holder is NO_KEY:
            self._add("qa", text, scope, holder.name)

    def _guess_caption(self, text: str, scope: Scope, key: str, doubtful: bool) -> None:
        if scope.image and self.fields.caption is None and (scope.task or " " in text.strip()):
            self._add("caption", text, scope, key, doubtful=doubtful)

    def _add_conversation(self, turns: list[Any], scope: Scope) -> None:
        if paths := conversations.image_paths(turns):
            scope = self.reader.locate(self.reader.record({"(the messages)": paths}), scope)
        task = "caption" if "caption" in (scope.kind or "").lower() else scope.task
        for prompt, reply in conversations.exchanges(turns):
            says_caption = re.search(r"(?i)\bcaption\b", prompt)
            is_caption = says_caption or conversations.asks_for_caption(prompt)
            if task == "caption" or (task is None and is_caption):
                self._add("caption", reply, scope, "(conversation turns)")
            else:
                self._add("qa", prompt, scope, "(conversation turns)", reply)

    def _add(
        self,
        task: Task,
        text: str,
        scope: Scope,
        key: str,
        answer: Any = "",
        doubtful: bool = False,
    ) -> None:
        text, answer = tidy(text), _answer(answer)
        if text or answer:
            self.texts.append(Text(task, text, answer, scope, self.file, key, doubtful))


def _scope_under(key: Key, scope: Scope) -> Scope:
    if key.role in TEXT_ROLES:
        scope = scope._replace(task=TEXT_ROLES[key.role], holder=key)
    elif key.role == "maybe_caption":
        scope = scope if scope.holder.role in TEXT_ROLES else scope._replace(holder=key)
    elif key.task:
        scope = scope._replace(task=key.task, holder=NO_KEY)
    if key.status is not None and scope.status != Status.REJECTED:
        scope = scope._replace(status=key.status)
    if key.split and not (scope.image and scope.split):
        scope = scope._replace(split=key.split)
    return scope


def _objects(value: Any) -> Any:
    """Without the strings of a list, for a key that does not say that they are texts."""
    if not isinstance(value, list):
        return value
    return [_objects(item) for item in value if isinstance(item, dict | list)]


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and not is_image_path(value)


def _is_style(key: Key) -> bool:
    """A judge's reason, a translation or one date's description is no style of change caption."""
    return "spatial" in key.words or (key.role != "ignored" and _DATES.isdisjoint(key.words))


def _is_sentence(value: Any) -> bool:
    return _is_text(value) and (len(value.split()) > 2 or value.endswith("."))


def _is_question_and_answer(items: list[Any]) -> bool:
    asks = [item.rstrip().endswith("?") for item in items[:2] if isinstance(item, str)]
    return len(items) == 2 and asks == [True, False]


def _is_kind(key: Key) -> bool:
    is_free = key.role in ("", "maybe_caption", "ignored")
    return is_free and len(key.words) < 3 and bool(kind_named(key.name))


def _status(key: Key) -> Status:
    return Status.PLAIN if key.status is None else key.status


def _authority(key: Key) -> tuple[bool, bool, Status]:
    """Beside a ground truth, an answer is a model's. So is a response beside an answer."""
    is_truth = not {"gt", "truth", "groundtruth"}.isdisjoint(key.words)
    return is_truth, "response" not in key.words, _status(key)


def _item_key(record: Record) -> Key | None:
    keys = {key.name.lower(): key for key, value in record.items() if _is_text(value)}
    return next((keys[name] for name in _ITEM_KEYS if name in keys), None)


def _answer(value: Any) -> str:
    """Spell an answer out. Of several reference answers, the first is used."""
    if isinstance(value, list):
        return _answer(value[0]) if value else ""
    if isinstance(value, dict):
        named = {name.lower(): part for name, part in value.items() if part is not None}
        return _answer([named[name] for name in ("answer", *_ITEM_KEYS) if name in named])
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else tidy(str(value))
