"""What a key or a file name most likely means, and the settings that overrule the guess."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator

from changewise.data_modules.files.folders import SPLIT_NAMES
from changewise.records import Task
from changewise.settings import Settings

KeyNames = Annotated[
    tuple[str, ...] | None, BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)
]


class Fields(Settings):
    """The key, or keys, that hold each part of a record. None infers it, and [] reads none."""

    image: KeyNames = None
    split: KeyNames = None
    caption: KeyNames = None
    question: KeyNames = None
    answer: KeyNames = None
    type: KeyNames = None
    keep: KeyNames = None
    score: KeyNames = None


class Status(IntEnum):
    """What the name of a list or file says of the texts in it."""

    REJECTED = 0
    CANDIDATE = 1
    PLAIN = 2
    KEPT = 3


def by_word(**groups: str) -> dict[str, str]:
    """Turn `meaning="word word"` into `{word: meaning}`."""
    return {word: meaning for meaning, words in groups.items() for word in words.split()}


_STATUSES = by_word(
    KEPT="keep kept selected accept accepted approved pass passed retained final filtered chosen",
    CANDIDATE="candidate all raw original generated unfiltered initial draft",
    REJECTED="reject rejected discard discarded dropped removed failed excluded filteredout",
)
_ROLES = by_word(
    image="image img imageid imgid imagename imgname imagepath imgpath imagefile file filename "
    "filepath path pair pairid pairname imagepair sampleid samplename",
    id="id name key stem uid",
    split="split subset set partition phase folder dir datasetsplit",
    caption="caption cap cc sentence sent captiontext",
    question="question q query questiontext",
    answer="answer a an response answertext groundtruth",
    qa="qa vqa qna qapair questionanswer questionanswerpair",
    type="type kind category questiontype qtype qatype questioncategory",
    keep="status verdict decision judgedecision judgeverdict judgestatus",
    score="judge judgement judgment evaluation eval quality review assessment",
    maybe_caption="text description desc reference",
    metadata="meta metadata info spatialmetadata spatialinfo",
    origin="origin",
)
#: Words that add nothing to a key. A key made of these alone has the role "group".
_FILLERS = {"is", "list", "data", "item", "entry", "record", "annotation", "sample", "result"}
_FILLERS |= {"change", "en", "english", "index", "indice", "idx", "jl1", "gt"}
#: Words that mark a text as being about the annotations, and give the role "ignored".
_IGNORED = {"reason", "reasoning", "rationale", "explanation", "comment", "feedback", "prompt"}
_IGNORED |= {"context", "region", "spatial", "stat", "statistic", "config", "example", "token"}
_IGNORED |= {"prediction", "pred", "zh", "cn", "chinese", "template", "schema", "log"}
_TASKS: dict[str, Task] = {"caption": "caption", "cc": "caption"}
_TASKS |= dict.fromkeys(("qa", "vqa", "question"), "qa")
_WORD = re.compile(r"jl1|JL1|[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")

#: The roles of keys that hold texts, and the task of those texts.
TEXT_ROLES: dict[str, Task] = {"caption": "caption", "question": "qa", "qa": "qa"}


@dataclass(frozen=True, slots=True, eq=False)
class Key:
    """A key as written, and what its words say. `role` is "" where they say nothing."""

    name: str
    role: str
    words: tuple[str, ...] = ()
    status: Status | None = None
    split: str | None = None
    task: Task | None = None
    #: Whether a single value under it is a verdict, as under status, passed or is_rejected.
    is_flag: bool = False
    #: The 3 of caption_3, and the name without it.
    number: str | None = None
    base: str = ""
    #: The keys to follow inside the value, for an override such as judge.overall.
    inside: tuple[str, ...] = ()


#: An object of a file, with the meaning of each key worked out.
Record = dict[Key, Any]


@lru_cache(maxsize=1 << 16)
def infer_key(name: str) -> Key:
    """Read a key or file name, in any of snake_case, camelCase and Title Case."""
    plain = re.sub(r"(?i)filtered[\W_]?out", "filteredout", name)
    plain = re.sub(r"(?i)\bq ?& ?a", "qa", plain)
    plain = re.sub(r"(?i)^(?:best|top)(?=.*s$)", "kept", plain)
    words = tuple(_singular(word.lower()) for word in _WORD.findall(plain))
    if "with" in words:  # captions_with_scores holds captions
        words = words[: words.index("with")]
    number = words[-1] if words and words[-1].isdecimal() else None
    status = min((Status[_STATUSES[word]] for word in words if word in _STATUSES), default=None)
    role = _role(words[:-1] if number else words, status)
    is_verdict = status in (Status.KEPT, Status.REJECTED) or words[-1:] == ("valid",)
    return Key(
        name=name,
        role=role,
        words=words,
        status=status,
        split=_only(SPLIT_NAMES.get(word) for word in words),
        task=_only(_TASKS.get(word) for word in words),
        is_flag=role == "keep" or (role == "group" and is_verdict),
        number=number,
        base=re.sub(r"[\W_]*\d+$", "", name),
    )


def resolve_key(name: str, fields: Fields) -> Key:
    """Read a key under the user's overrides, which replace the guesses for their roles."""
    key = infer_key(name)
    for role, chosen in fields:
        for path in chosen or ():
            first, *inside = [name] if path == name else path.split(".")
            if inside and role in ("caption", "question", "answer"):
                first, inside = inside[-1], []  # The search reaches texts at any depth.
            if first.lower() in (name.lower(), role != "image" and key.base.lower()):
                key = replace(key, role=role, inside=tuple(inside), is_flag=role == "keep")
                return key if key.is_flag else replace(key, status=None)
    guessed = {"id": "image", "maybe_caption": "caption"}.get(key.role, key.role)
    role = key.role if getattr(fields, guessed, None) is None else ""
    return replace(key, role=role, is_flag=key.is_flag and fields.keep is None)


def _singular(word: str) -> str:
    if word in ("status", "pass", "is") or len(word) < 2:
        return word
    return word[:-3] + "y" if word.endswith("ies") else word.removesuffix("s")


def _role(words: tuple[str, ...], status: Status | None) -> str:
    core = [w for w in words if w not in _FILLERS and w not in _STATUSES and w not in SPLIT_NAMES]
    if {"score", "rating"} & set(core):
        return "score"
    if role := _ROLES.get("".join(core)):
        return "group" if role == "id" and status is not None else role
    if _IGNORED.intersection(core):
        return "ignored"
    if len(core) == 2 and core[0] in _TASKS and _ROLES.get(core[1]) in ("score", "keep"):
        return _ROLES[core[1]]
    if core[-1:] == ["caption"]:
        return "maybe_caption"
    return "group" if words and not core else ""


def _only(values: Iterable[Any]) -> Any:
    """The one value given, or None if there are none or they disagree."""
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None
