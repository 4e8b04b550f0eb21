"""What is known about a text from the file, the keys and the records around it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple, get_args

from changewise.data_modules.annotations import verdicts
from changewise.data_modules.annotations.fields import (
    Fields,
    Key,
    Standing,
    infer_key,
    resolve_key,
    value_of,
)
from changewise.data_modules.annotations.kinds import kind_named
from changewise.data_modules.annotations.references import (
    Certainty,
    PairIndex,
    Reference,
    is_image_path,
    split_of,
)
from changewise.errors import ChangewiseError
from changewise.records import Origin, Task

Record = dict[str, Any]

_ORIGINS = get_args(Origin)
_NEVER_A_PLACE = frozenset(("caption", "question", "qa", "type", "keep", "score"))
_LEAST_CERTAINTY = {"image": Certainty.IMAGE_ID, "id": Certainty.ID}


class Scope(NamedTuple):
    image: Reference | None = None
    split: str | None = None
    origin: Origin = "dataset"
    #: What the file or an enclosing key says that the texts are.
    task: Task | None = None
    #: The enclosing key, where it is one that holds captions or questions.
    holder: str = ""
    #: The enclosing key, where it is one such as descriptions that only might hold captions.
    loose_holder: str = ""
    standing: Standing = Standing.PLAIN
    keep: bool | None = None
    score: float | None = None
    kind: str | None = None


def scope_of_file(path: PurePath, index: PairIndex) -> Scope:
    """Read the names in a path such as test/captions/image_7.json. Later ones count for more."""
    scope = Scope()
    for name in [*path.parts[:-1], path.stem]:
        key = infer_key(name)
        scope = scope._replace(split=key.split or scope.split, task=key.task or scope.task)
        # A wrapper folder such as JL1_final says nothing of the texts in it.
        if key.standing is not None and (key.role or name == path.stem):
            scope = scope._replace(standing=key.standing)
    for name in (path.stem, path.stem.rpartition("_")[0]):
        least = Certainty.ID if path.stem.isdecimal() else None
        for image in index.references(name, "(the file's name)", least):
            return scope._replace(image=image)
    return scope


class ScopeReader:
    """Adds what each record of one file says to the scope, and notes the keys that said it."""

    def __init__(self, file: Path, index: PairIndex, fields: Fields) -> None:
        self.file, self.index, self.fields = file, index, fields
        self.used: dict[str, dict[str, None]] = defaultdict(dict)
        self.unknown_flags: set[str] = set()
        self.seen: dict[str, Key] = {}
        self._keys_of: dict[tuple[str, ...], list[Key]] = {}
        self._image_table: dict[str, Scope] = {}

    def keys(self, record: Record) -> list[Key]:
        names = tuple(record)
        if names not in self._keys_of:
            for name in names:
                if name not in self.seen:
                    self.seen[name] = resolve_key(name, self.fields)
            self._keys_of[names] = [self.seen[name] for name in names]
        return self._keys_of[names]

    def note(self, role: str, key: Key) -> None:
        self.used[role][".".join((key.name, *key.inside))] = None

    def locate(self, record: Record, keys: Sequence[Key], scope: Scope) -> Scope:
        """Find the pair, split and origin, which hold for everything inside the record."""
        image, split, origin, unknown = None, scope.split, scope.origin, None
        for key in keys:
            if key.role in _NEVER_A_PLACE:
                continue
            value = value_of(record, key)
            if key.role in ("split", "image") and (named := _split_in(value, key)):
                split = named
                self.note("split", key)
            elif key.role == "split" and "split" in key.words and isinstance(value, str):
                unknown = value.strip()
            elif key.role == "origin" and value in _ORIGINS:
                origin = value
            elif key.role == "meta" and isinstance(value, dict):
                inner = self.locate(value, self.keys(value), Scope(split=split))
                image, split = _surer(image, inner.image), inner.split
            else:
                image = _surer(image, self._image_in(value, key))
        if unknown and image and not image.split:
            raise ChangewiseError(
                f"{self.file} puts {image.name} in the split {unknown!r}, which is not train, val "
                "or test. Rename the split, or remove that key."
            )
        if image and image.is_number and self._image_table:
            listed = self._image_table.get(image.name, Scope())
            if image.certainty == Certainty.IMAGE_ID:
                image = listed.image or image._replace(name=f"id {image.name}")
                split = listed.split or split
        inner_wins = image and image.certainty > Certainty.ID
        image = _surer(image, scope.image) if inner_wins else _surer(scope.image, image)
        if (image, split, origin) == scope[:3]:
            return scope
        return scope._replace(image=image, split=split, origin=origin)

    def read_image_table(self, images: list[Any], scope: Scope) -> None:
        """Remember a COCO-style list of images, whose ids need not be their names' numbers."""
        self._image_table = {}
        table = {}
        for entry in images:
            if isinstance(entry, dict):
                listed = self.locate(entry, self.keys(entry), scope)
                number = entry.get("id", entry.get("image_id"))
                if number is not None and listed.image and not listed.image.is_number:
                    table[str(number)] = listed
        self._image_table = table

    def judge(self, record: Record, keys: Sequence[Key], scope: Scope) -> Scope:
        """Find the keep flag, score and question type of the text in this record."""
        keep, kind, scores = scope.keep, scope.kind, {}
        for key in keys:
            if key.role == "type":
                if isinstance(value := value_of(record, key), str) and (
                    kind is None or key.task or not kind_named(kind)
                ):
                    kind = value
                    self.note("type", key)
            elif key.role == "score":
                scores[key.name] = value = value_of(record, key)
                self.note("score", key)
                for inner in self.keys(value) if isinstance(value, dict) else ():
                    keep = self._flag(inner, value, keep, f"{key.name}.")
            elif key.role in ("keep", "group"):
                keep = self._flag(key, record, keep)
        score = verdicts.read_score(scores if len(scores) != 1 else next(iter(scores.values())))
        score = scope.score if score is None else score
        if (keep, score, kind) == scope[-3:]:
            return scope
        return scope._replace(keep=keep, score=score, kind=kind)

    def _flag(self, key: Key, record: Record, keep: bool | None, prefix: str = "") -> bool | None:
        """Combine one more flag with `keep`. Any vote to reject wins."""
        value = value_of(record, key)
        overruled = self.fields.keep is not None and key.role != "keep"
        if overruled or not verdicts.is_flag(key) or isinstance(value, list | dict):
            return keep
        if not verdicts.is_known_flag(value):
            if key.role == "keep":
                self.unknown_flags.add(f"{key.name}={value}")
            return keep
        if (flag := verdicts.read_flag(key, value)) is None:
            return keep
        self.note("keep", key._replace(name=prefix + key.name))
        return flag and keep is not False

    def _image_in(self, value: Any, key: Key) -> Reference | None:
        least = _LEAST_CERTAINTY.get(key.role)
        if least is None:
            first = value[0] if isinstance(value, list) and value else value
            if self.fields.image is not None or not is_image_path(first):
                return None
        found = self.index.references(value, ".".join((key.name, *key.inside)), least)
        return max(found, key=_rank, default=None)


def _split_in(value: Any, key: Key) -> str | None:
    """Read a split field, or LEVIR-CC's "filepath": "train"."""
    if key.role == "split":
        return split_of(value)
    if key.words[-1:] not in (("path",), ("filepath",)) or not isinstance(value, str):
        return None
    return split_of(value) if value[-1:].isalpha() and not is_image_path(value) else None


def _rank(reference: Reference) -> tuple[Certainty, bool]:
    return reference.certainty, reference.split is not None


def _surer(first: Reference | None, second: Reference | None) -> Reference | None:
    if first is None or second is None:
        return first or second
    return second if _rank(second) > _rank(first) else first
