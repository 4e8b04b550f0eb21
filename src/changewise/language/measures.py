"""Telling a question that asks for the change's size or number of regions, which a mask settles."""

import re
from typing import Literal, NamedTuple

from changewise.language.claims import read_place
from changewise.language.mask_questions import subject_words
from changewise.language.scope import asked_words

_REGIONS = (
    "region|area|patch|zone|blob|piece|part|spot|place|pocket|cluster|polygon|bodie|component"
    "|segment|section|one|change|flood"
)
_UNITS = r"square|sq|km\w*|kilomet\w+|met(?:er|re)|mile|m\u00b2|hectare|ha\b|acre|pixel"
_COUNTS = re.compile(r"\b(?:how many|number of|count|tally)\b")
_SIZES = re.compile(
    r"\bhow (?:much|big|large|extensive|widespread)\b|%|^(?:total|quantify)\b"
    r"|\b(?:percent\w*|per cent|share|fraction|proportion|portion|extent|size|amount|coverage)\b"
    r"|\b(?:total|surface) (?:\w+ )?area\b|\bwhat(?:'s| is| was)? (?:the )?(?:\w+ )?area\b"
)
#: These ask for a choice, a place or a verdict, and only mention a size.
_OTHER = re.compile(
    r"\b(?:which|where|why|when|than|compare\w*|larger|greater|more|largest|biggest|most)\b"
    r"|^(?:is|are|was|were|has|have|does|did)\b(?!.*\bhow many\b)"
)
#: Beside the subject's own words. Any other, such as "houses", asks about something else.
_KNOWN = re.compile(
    rf"(?:{_REGIONS}|{_UNITS}|many|number|count|tally|big|large|extensive|widespread|percent\w*|per"
    r"|cent|share|fraction|proportion|portion|extent|size|amount|coverage|cover(?:ed)?|take|took"
    r"|occupy|land|ground|surface|terrain|estimated?|quantify|measure|calculate|describe|rough"
    r"|separate|distinct|different|individual|(?:dis)?connected|isolated|contiguous|continuous"
    r"|several|single|split|broken|divided|form|fall|find|found|main|major|new|newly|whole|entire"
    r"|hit|ended|became|lie|top|bottom|upper|lower|left|right|cent(?:re|er|ral)|middle|half|side"
    r"|corner|hand|(?:north|south)?(?:east|west)?(?:ern)?)e?s?"
)


class Measure(NamedTuple):
    """`place` is one of `facts.PLACES`, or None for everything. `is_half` widens it to a half."""

    kind: Literal["size", "regions", "main regions"]
    place: str | None
    is_half: bool


def measure_asked(question: str, subject: str) -> Measure | None:
    asked, own = question.strip().lower(), subject_words(subject)
    if _OTHER.search(asked):
        return None
    if not all(
        x.removesuffix("s") in own or x in own or _KNOWN.fullmatch(x) for x in asked_words(asked)
    ):
        return None
    where = read_place(asked), bool(re.search(r"\b(?:half|side)\b", asked))
    if _COUNTS.search(asked) and not re.search(rf"\b(?:{_UNITS})s?\b", asked):
        is_main = re.search(r"\b(?:main|major|big|large)\b", asked)
        return Measure("main regions" if is_main else "regions", *where)
    return Measure("size", *where) if _COUNTS.search(asked) or _SIZES.search(asked) else None
