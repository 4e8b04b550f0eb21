"""Walking a document of unknown shape for its captions and questions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from changewise.data_modules.annotations import reshaping
from changewise.data_modules.annotations.fields import Fields, Key, Standing, infer_key
from changewise.data_modules.annotations.kinds import kind_named
from changewise.data_modules.annotations.references import Certainty, PairIndex, is_image_path
from changewise.data_modules.annotations.scopes import Record, Scope, ScopeReader
from changewise.errors import ChangewiseError
from changewise.language.writing import tidy
from changewise.records import Task

#: Where the text is in one item of a list of captions or questions, likeliest first.
_ITEM_KEYS = ("caption", "question", "text", "raw", "sentence", "content", "value", "description")
_CONVERSATION = "(conversation turns)"
_BARE = "(strings under the image's name)"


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

    @property
    def is_guessed(self) -> bool:
        """Whether it is under a key such as `text`, and nothing around it says what it is."""
        return self.doubtful and self.scope.task is None and self.key != _BARE


class Search:
    """Collects the texts of one file."""

    def __init__(self, file: Path, index: PairIndex, fields: Fields) -> None:
        self.file, self.fields = file, fields
        self.reader = ScopeReader(file, index, fields)
        self.texts: list[Text] = []

    def visit(self, node: Any, scope: Scope, bare: bool = True) -> None:
        """Search any value. `bare` says whether a string with no key of its own is a text."""
        if isinstance(node, dict):
            self._visit_record(node, scope, bare)
        elif isinstance(node, list):
            self._visit_list(node, scope, bare)
        elif isinstance(node, str) and bare and (scope.image or scope.holder):
            self._add_bare(node, scope)

    def _visit_list(self, items: list[Any], scope: Scope, bare: bool) -> None:
        if reshaping.is_conversation(items):
            self._add_conversation(items, scope)
        elif bare and scope.task != "caption" and _is_question_and_answer(items):
            self._add("qa", items[0], scope, scope.holder or _BARE, items[1])
        else:
            if len(items) > 1 and (scope.keep or scope.score is not None):
                # A pass or a score for a whole list says nothing of each text in it.
                scope = scope._replace(keep=False if scope.keep is False else None, score=None)
            for item in items:
                self.visit(item, scope, bare)

    def _visit_record(self, record: Record, scope: Scope, bare: bool) -> None:
        keys = self.reader.keys(record)
        scope = self.reader.locate(record, keys, scope)
        if any(key.number and key.role in ("caption", "question", "qa") for key in keys):
            record, rows = reshaping.split_numbered(record, keys)
            self._visit_list(rows, scope, False)
            keys = self.reader.keys(record)
        nested = [name for name, value in record.items() if isinstance(value, (list, dict))]
        if len(nested) > 1:
            record = self._zip(record, keys, scope)
            keys = self.reader.keys(record)
        scope = self.reader.judge(record, keys, scope)
        has_text = self._add_question(record, keys, scope) | self._add_caption(record, keys, scope)
        if nested or not has_text:
            self._visit_values(record, keys, scope, bare, has_text)

    def _visit_values(
        self, record: Record, keys: list[Key], scope: Scope, bare: bool, has_text: bool
    ) -> None:
        """Search further in. What hangs off a text is about it, unless its key says otherwise."""
        for key in keys:
            if key.role == "image" and isinstance(images := record[key.name], list):
                self._read_image_table(images, scope)
        for key in keys:
            if not has_text:
                self._visit_value(key, record[key.name], scope, bare)
            elif isinstance(record[key.name], list | dict):
                self._visit_value(key, record[key.name], scope._replace(holder=""), False)

    def _read_image_table(self, images: list[Any], scope: Scope) -> None:
        if images and isinstance(images[0], dict) and not scope.image:
            self.reader.read_image_table(images, scope)

    def _zip(self, record: Record, keys: list[Key], scope: Scope) -> Record:
        if self.fields.keep is not None:
            keys = [key for key in keys if key.role != "group"]
        try:
            return reshaping.zip_parallel(record, keys)
        except reshaping.MismatchError as error:
            place = f", at {scope.image.name}" if scope.image else ""
            raise ChangewiseError(f"{self.file}{place}: {error}.") from error

    def _visit_value(self, key: Key, value: Any, scope: Scope, bare: bool) -> None:
        if not isinstance(value, str | list | dict) or is_image_path(value):
            return
        if key.name.rstrip().endswith("?") and isinstance(value, str) and scope.image:
            self._add("qa", key.name, scope, "(the keys)", value)
        elif named := self._scope_named_by(key, scope):
            self.visit(value, named)
        elif isinstance(value, str):
            if bare and scope.holder and key.number and not key.base:
                self._add_bare(value, scope)
        elif scope.task != "caption" and scope.image and _is_kind(key):
            self.visit(value, scope._replace(kind=key.name), bare)
        elif key.role not in ("aside", "meta", "answer", "score") or reshaping.holds_texts(value):
            self._visit_container(key, value, scope)

    def _scope_named_by(self, key: Key, scope: Scope) -> Scope | None:
        """The scope under a key that is itself an image's name or number."""
        if key.role in ("caption", "question", "qa"):
            return None
        if scope.image and scope.image.certainty > Certainty.ID:
            return None
        for image in self.reader.index.references(key.name, "(the keys)", Certainty.ID):
            if not (scope.image and scope.image.is_number and image.certainty == Certainty.ID):
                return scope._replace(image=image)
        return None

    def _visit_container(self, key: Key, value: Any, scope: Scope) -> None:
        if key.role in ("aside", "meta"):
            return
        if key.role in ("caption", "question", "qa"):
            task: Task = "caption" if key.role == "caption" else "qa"
            scope = scope._replace(task=task, holder=key.name)
        elif key.role == "loose":
            scope = scope._replace(loose_holder=key.name)
        elif key.task:
            scope = scope._replace(task=key.task, holder="")
        if key.standing is not None and scope.standing != Standing.REJECTED:
            scope = scope._replace(standing=key.standing)
        if key.split and not (scope.image and scope.split):
            scope = scope._replace(split=key.split)
        bare = key.role in ("caption", "question", "qa", "group") or (
            key.role == "loose" and isinstance(value, list)
        )
        by_style = key.role == "caption" and _are_named_sentences(value)
        self.visit(list(value.values()) if by_style else value, scope, bare)

    def _add_question(self, record: Record, keys: list[Key], scope: Scope) -> bool:
        asked = [key for key in keys if key.role == "question" and _is_text(record[key.name])]
        answers = [k for k in keys if k.role == "answer" and not is_image_path(record[k.name])]
        name = max(asked, key=_standing).name if asked else None
        if name is None and answers and (scope.holder or self.fields.question is None):
            name = _item_key(record)
        if name is None and answers:  # A question that is null is reported with its answer.
            name = next((k.name for k in keys if k.role == "question" and not record[k.name]), None)
        if name is None:
            return False
        answer = max(answers, key=_authority, default=None)
        if answer:
            self.reader.note("answer", answer)
        held_by = name if asked else scope.holder or name
        self._add("qa", record[name] or "", scope, held_by, record[answer.name] if answer else "")
        return True

    def _add_caption(self, record: Record, keys: list[Key], scope: Scope) -> bool:
        named = [key for key in keys if key.role == "caption" and _is_text(record[key.name])]
        for key in named:
            own = scope if key.standing is None else scope._replace(standing=key.standing)
            self._add("caption", record[key.name], own, key.name)
        if named or scope.task == "qa" or any(key.role in _NOT_AN_ITEM for key in keys):
            return bool(named)
        if not (name := _item_key(record)):
            return False
        if scope.holder:
            self._add("caption", record[name], scope, scope.holder)
        elif scope.image and (scope.task or name.lower() != "description"):
            self._add_doubtful(record[name], scope, name)
        return True

    def _add_bare(self, text: str, scope: Scope) -> None:
        if scope.task == "qa":
            if not scope.loose_holder:
                self._add("qa", text, scope, scope.holder or _BARE)
        elif scope.holder:
            self._add("caption", text, scope, scope.holder)
        else:
            doubtful = bool(scope.loose_holder) or scope.task is None
            self._add_doubtful(text, scope, scope.loose_holder or _BARE, doubtful)

    def _add_doubtful(self, text: str, scope: Scope, key: str, doubtful: bool = True) -> None:
        if self.fields.caption is None and (scope.task or " " in text.strip()):
            self._add("caption", text, scope, key, doubtful=doubtful)

    def _add_conversation(self, turns: list[Record], scope: Scope) -> None:
        if paths := reshaping.images_in(turns):
            record = {"(the messages)": paths}
            scope = self.reader.locate(record, self.reader.keys(record), scope)
        task = "caption" if "caption" in (scope.kind or "").lower() else scope.task
        for question, answer in reshaping.exchanges(turns):
            if task == "caption" or (task is None and reshaping.asks_for_caption(question)):
                self._add("caption", answer, scope, _CONVERSATION)
            else:
                self._add("qa", question, scope, _CONVERSATION, answer)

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


#: A record with one of these holds captions or questions, and is not itself a caption.
_NOT_AN_ITEM = ("caption", "question", "qa", "answer")


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and not is_image_path(value)


def _is_kind(key: Key) -> bool:
    return key.role in ("", "loose", "aside") and len(key.words) < 3 and bool(kind_named(key.name))


def _standing(key: Key) -> Standing:
    return Standing.PLAIN if key.standing is None else key.standing


def _authority(key: Key) -> tuple[bool, bool, Standing]:
    """Beside a ground truth, an answer is a model's. So is a response beside an answer."""
    is_truth = not {"gt", "truth", "groundtruth"}.isdisjoint(key.words)
    return is_truth, "response" not in key.words, _standing(key)


def _item_key(record: Record) -> str | None:
    names = {name.lower(): name for name, value in record.items() if _is_text(value)}
    return next((names[name] for name in _ITEM_KEYS if name in names), None)


def _are_named_sentences(value: Any) -> bool:
    """Whether this is like {"brief": ..., "spatial": ..., "detailed": ...}."""
    if not isinstance(value, dict) or len(value) < 3:
        return False
    if any(infer_key(name).standing is not None for name in value) or _item_key(value):
        return False
    return all(isinstance(text, str) and len(text.split()) > 2 for text in value.values())


def _is_question_and_answer(items: list[Any]) -> bool:
    asks = [item.rstrip().endswith("?") for item in items[:2] if isinstance(item, str)]
    return len(items) == 2 and asks == [True, False]


def _answer(value: Any) -> str:
    """Spell an answer out. Of several reference answers, the first is used."""
    if isinstance(value, list):
        return _answer(value[0]) if value else ""
    if isinstance(value, dict):
        return _answer(value.get("answer", value.get(_item_key(value) or "")))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else tidy(str(value))
