"""What is known about a text from the file, the keys and the records around it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from statistics import fmean
from typing import Any, NamedTuple, get_args

from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.annotations.fields import (
    Fields,
    Key,
    Record,
    Status,
    by_word,
    infer_key,
    resolve_key,
)
from changewise.data_modules.annotations.kinds import kind_named
from changewise.data_modules.annotations.references import (
    Certainty,
    PairIndex,
    Reference,
    is_image_path,
    split_of,
)
from changewise.records import Origin, Task

#: Holds the strings that have no key of their own.
NO_KEY = Key("(strings under the image's name)", "")

_FLAGS = by_word(
    keep="true yes y 1 1.0 keep kept pass passed accept accepted approve approved selected "
    "retain retained valid",
    reject="false no n 0 0.0 reject rejected fail failed drop dropped discard discarded removed "
    "excluded invalid filtered_out",
    # These describe the job that wrote the text, and say nothing of its quality.
    silent="ok success succeeded done complete completed none null nan",
)
_SCORE = re.compile(r"\s*([+-]?\d*[.,]?\d+(?:[eE][+-]?\d\d?)?)\s*(?:/\s*\d+\s*)?")
_OVERALL = {"overall", "final", "average", "avg", "mean"}
_PLAIN_SCORE = {"score", "rating", "judge", "quality", "caption", "qa"}
_NOT_CRITERIA = {"id", "index", "idx", "rank", "threshold", "total", "count", "time", "confidence"}


class Scope(NamedTuple):
    image: Reference | None = None
    split: str | None = None
    origin: Origin = "dataset"
    #: What the file or an enclosing key says that the texts are.
    task: Task | None = None
    #: The enclosing key that holds captions or questions, or may do so.
    holder: Key = NO_KEY
    status: Status = Status.PLAIN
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
        if key.status is not None and (key.role or name == path.stem):
            scope = scope._replace(status=key.status)
    least = Certainty.ID if path.stem.isdecimal() else None
    for name in (path.stem, path.stem.rpartition("_")[0]):
        for image in index.references(name, "(the file's name)", least):
            return scope._replace(image=image)
    return scope


class ScopeReader:
    """Adds what each record of one file says to the scope, and notes the keys that said it."""

    def __init__(self, index: PairIndex, fields: Fields) -> None:
        self.index, self.fields = index, fields
        self.seen: dict[str, Key] = {}
        self.used: dict[str, set[str]] = defaultdict(set)
        self.unknown_flags: set[str] = set()
        self._image_table: dict[str, Scope] = {}

    def record(self, content: dict[str, Any]) -> Record:
        self.seen |= {n: resolve_key(n, self.fields) for n in content if n not in self.seen}
        keys = (self.seen[name] for name in content)
        return {key: _inside(content[key.name], key.inside) for key in keys}

    def note(self, role: str, key: Key) -> None:
        self.used[role].add(".".join((key.name, *key.inside)))

    def locate(self, record: Record, scope: Scope) -> Scope:
        """Find the pair, split and origin, which hold for everything inside the record."""
        images: list[Reference] = []
        unknown_split = None
        for key, value in self._with_nested(record, "metadata"):
            if split := _split_in(key, value):
                scope = scope._replace(split=split)
                self.note("split", key)
            elif key.role == "split" and "split" in key.words and isinstance(value, str):
                unknown_split = value.strip()
            elif key.role == "origin" and value in get_args(Origin):
                scope = scope._replace(origin=value)
            else:
                images += self._images_in(key, value)
        if not images:
            return scope
        image = max(images, key=_rank)
        if unknown_split and not image.split:
            raise BadRecord(
                f"it puts {image.name} in the split {unknown_split!r}, which is not train, val or "
                "test. Rename the split, or remove that key"
            )
        if self._image_table and image.is_number and image.certainty == Certainty.IMAGE_ID:
            listed = self._image_table.get(image.name, Scope())
            image = listed.image or image._replace(name=f"id {image.name}")
            scope = scope._replace(split=listed.split or scope.split)
        # Of two that are equally sure the inner one counts, unless it is a mere id.
        order = (image, scope.image) if image.certainty > Certainty.ID else (scope.image, image)
        return scope._replace(image=max(filter(None, order), key=_rank))

    def read_image_table(self, images: list[Any], scope: Scope) -> None:
        """Remember a COCO-style list of images, whose ids need not be their names' numbers."""
        if not (entries := [entry for entry in images if isinstance(entry, dict)]):
            return
        self._image_table = {}
        for entry in entries:
            listed = self.locate(self.record(entry), scope)
            number = entry.get("id", entry.get("image_id"))
            if number is not None and listed.image and listed.image.certainty >= Certainty.FILE:
                self._image_table[str(number)] = listed

    def judge(self, record: Record, scope: Scope) -> Scope:
        """Find the keep flag, score and question type of the text in this record."""
        scores = {}
        for key, value in record.items():
            may_set_kind = key.role == "type" and (key.task or not kind_named(scope.kind or ""))
            if may_set_kind and isinstance(value, str):
                scope = scope._replace(kind=value)
                self.note("type", key)
            elif key.role == "score":
                scores[key.name] = value
                self.note("score", key)
        for key, value in self._with_nested(record, "score"):
            if key.is_flag and (keep := self._flag(key, value)) is not None:
                scope = scope._replace(keep=keep and scope.keep is not False)  # A rejection wins.
        score = _score(list(scores.values()) if len(scores) < 2 else scores)
        return scope if score is None else scope._replace(score=score)

    def _with_nested(self, record: Record, role: str) -> Iterator[tuple[Key, Any]]:
        """The record's items, and those of the objects under its keys of this role."""
        for key, value in record.items():
            if key.role == role and isinstance(value, dict):
                yield from self.record(value).items()
            else:
                yield key, value

    def _flag(self, key: Key, value: Any) -> bool | None:
        """Whether to keep the text, or None where the value does not say."""
        meaning = _FLAGS.get(str(value).strip().lower() or "none")
        if meaning is None and key.role == "keep" and not isinstance(value, list | dict):
            self.unknown_flags.add(f"{key.name}={value}")
        if meaning in (None, "silent"):
            return None
        self.note("keep", key)
        return (meaning == "keep") != (key.status == Status.REJECTED)

    def _images_in(self, key: Key, value: Any) -> Iterator[Reference]:
        """An image's path counts under any key, unless the user has named one."""
        least = {"image": Certainty.IMAGE_ID, "id": Certainty.ID}.get(key.role)
        first = value[0] if isinstance(value, list) and value else value
        if least or (self.fields.image is None and is_image_path(first)):
            yield from self.index.references(value, ".".join((key.name, *key.inside)), least)


def _inside(value: Any, path: tuple[str, ...]) -> Any:
    if path and isinstance(value, list):
        return [_inside(item, path) for item in value]
    return _inside(value.get(path[0]), path[1:]) if path and isinstance(value, dict) else value


def _split_in(key: Key, value: Any) -> str | None:
    """Read a split field, or LEVIR-CC's "filepath": "train"."""
    if not isinstance(value, str):
        return None
    is_path = key.role == "image" and key.words[-1:] in (("path",), ("filepath",))
    is_folder = is_path and value[-1:].isalpha() and not is_image_path(value)
    return split_of(value) if key.role == "split" or is_folder else None


def _rank(reference: Reference) -> tuple[Certainty, bool]:
    return reference.certainty, reference.split is not None


def _score(value: Any) -> float | None:
    """A number, or of several the overall one, or else their mean."""
    if type(value) in (int, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str) and (match := _SCORE.fullmatch(value)):
        return float(match[1].replace(",", "."))
    if isinstance(value, list):
        scores = [score for score in map(_score, value) if score is not None]
        return fmean(scores) if scores else None
    return _score_of_criteria(value) if isinstance(value, dict) else None


def _score_of_criteria(judgement: dict[str, Any]) -> float | None:
    criteria = {
        key: value
        for key, value in zip(map(infer_key, judgement), judgement.values(), strict=True)
        if not (key.is_flag or key.role == "ignored" or _NOT_CRITERIA.intersection(key.words))
    }
    overall = [value for key, value in criteria.items() if _OVERALL.intersection(key.words)]
    plain = [value for key, value in criteria.items() if _PLAIN_SCORE.issuperset(key.words)]
    single = [value for value in plain if not isinstance(value, list | dict)]
    choices = (*overall, single, plain, list(criteria.values()), judgement.get("total_score"))
    return next((score for score in map(_score, choices) if score is not None), None)
