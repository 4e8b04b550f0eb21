"""What a key or a file name most likely means, and the settings that overrule the guess."""

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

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


class Standing(IntEnum):
    """What the name of a list or file says of the texts in it."""

    REJECTED = 0
    CANDIDATE = 1
    PLAIN = 2
    KEPT = 3


def by_word(**groups: str) -> dict[str, str]:
    """Turn `meaning="word word"` into `{word: meaning}`."""
    return {word: meaning for meaning, words in groups.items() for word in words.split()}


_STANDINGS = by_word(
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
    loose="text description desc reference",
    meta="meta metadata info spatialmetadata spatialinfo",
    origin="origin",
)
#: Words that add nothing to a key. A key made of these alone only groups other things.
_FILLERS = {"is", "list", "data", "item", "entry", "record", "annotation", "sample", "result"}
_FILLERS |= {"change", "en", "english", "index", "indice", "idx", "jl1", "gt"}
#: Words that mark a text as being about the annotations, and not one of them.
_ASIDES = {"reason", "reasoning", "rationale", "explanation", "comment", "feedback", "prompt"}
_ASIDES |= {"context", "region", "spatial", "stat", "statistic", "config", "example", "token"}
_ASIDES |= {"prediction", "pred", "zh", "cn", "chinese", "template", "schema", "log"}
_TASKS: dict[str, Task] = {"caption": "caption", "cc": "caption"}
_TASKS |= dict.fromkeys(("qa", "vqa", "question"), "qa")
_WORD = re.compile(r"jl1|JL1|[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")

TEXT_ROLES = ("caption", "question", "answer")


class Key(NamedTuple):
    """A key as written, and what its words say. `role` is "" where they say nothing."""

    name: str
    role: str
    words: tuple[str, ...]
    standing: Standing | None
    split: str | None
    task: Task | None
    #: The 3 of caption_3, and the name without it.
    number: str | None
    base: str
    #: The keys to follow inside the value, for an override such as judge.overall.
    inside: tuple[str, ...] = ()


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
    standings = [Standing[_STANDINGS[word]] for word in words if word in _STANDINGS]
    return Key(
        name=name,
        role=_role(words[:-1] if number else words, bool(standings)),
        words=words,
        standing=min(standings, default=None),
        split=_only(SPLIT_NAMES.get(word) for word in words),
        task=_only(_TASKS.get(word) for word in words),
        number=number,
        base=re.sub(r"[\W_]*\d+$", "", name),
    )


def resolve_key(name: str, fields: Fields) -> Key:
    """Read a key under the user's overrides, which replace the guesses for their roles."""
    key = infer_key(name)
    for role, chosen in fields:
        for path in chosen or ():
            first, *rest = path.split(".")
            wanted = {path.lower(), (rest[-1] if rest and role in TEXT_ROLES else first).lower()}
            if name.lower() in wanted or (role != "image" and key.base.lower() in wanted):
                inside = () if role in TEXT_ROLES or name == path else tuple(rest)
                standing = key.standing if role == "keep" else None
                return key._replace(role=role, inside=inside, standing=standing)
    guessed = {"id": "image", "loose": "caption"}.get(key.role, key.role)
    overruled = getattr(fields, guessed, None) is not None
    return key._replace(role="") if overruled else key


def value_of(record: dict[str, Any], key: Key) -> Any:
    value = record[key.name]
    for step in key.inside:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _singular(word: str) -> str:
    if word in ("status", "pass", "is") or len(word) < 2:
        return word
    return word[:-3] + "y" if word.endswith("ies") else word.removesuffix("s")


def _role(words: tuple[str, ...], has_standing: bool) -> str:
    core = [w for w in words if w not in _FILLERS and w not in _STANDINGS and w not in SPLIT_NAMES]
    if {"score", "rating"} & set(core):
        return "score"
    if role := _ROLES.get("".join(core)):
        return "group" if role == "id" and has_standing else role
    if _ASIDES.intersection(core):
        return "aside"
    if len(core) == 2 and core[0] in _TASKS and _ROLES.get(core[1]) in ("score", "keep"):
        return _ROLES[core[1]]
    if core[-1:] == ["caption"]:
        return "loose"
    return "group" if words and not core else ""


def _only(values: Iterable[Any]) -> Any:
    """The one value given, or None if there are none or they disagree."""
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None
