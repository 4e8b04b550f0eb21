"""Telling a question that asks for the change's size or number of regions, which a mask settles."""

import re
from typing import Literal, NamedTuple

from changewise.language.asking.scope import content_words, without_purpose
from changewise.language.claims import read_place
from changewise.language.generation.mask_questions import subject_words

_REGIONS = (
    "region|area|patch|zone|blob|piece|part|spot|place|pocket|cluster|polygon|bodie|component"
    "|segment|section|one|change|flood"
)
_UNITS = r"square|sq|km\w*|kilomet\w+|met(?:er|re)|mile|m\u00b2|hectare|ha\b|acre|pixel"
_COUNTS = re.compile(r"\b(?:how many|number of|count|tally)\b")
_SIZES = re.compile(
    r"\bhow (?:much|big|large|extensive|widespread)\b|%|^(?:total|quantify)\b"
    r"|\b(?:percent\w*|per cent|share|fraction|proportion|portion|extent|size|amount|coverage)\b"
    r"|\b(?:total|surface) (?:\w+ )?area\b|\bwhat(?:'s the| is the| was the)? (?:\w+ )?area\b"
)
#: These ask for a choice, a place or a verdict, and only mention a size.
_OTHER = re.compile(
    r"\b(?:which|where|why|when|than|compare\w*|larger|greater|more|largest|biggest|most|not|never"
    r"|before|already|if(?! so)|whether|each|over \d+|region \d+|quadrant|dry|like)\b|n['\u2019]t\b"
    r"|^what (?:changed|happened)\b|\bi (?:live|am|work)\b"
    r"|^(?:is|are|was|were|has|have|does|did)\b(?!.*\bhow many\b)"
)
_SIDE = r"(?:top|bottom|upper|lower|left|right|north|south|east|west|cent(?:re|er|ral)|middle)"
_PLACES = re.compile(rf"\b{_SIDE}(?:[ -]?{_SIDE})?")
_NINTH = re.compile(r"\b(?:cent(?:re|er|ral)|middle)\b")
_MAIN, _MAIN_ONE = re.compile(r"\b(?:main|major|big|large)\b"), re.compile(r"\bthe main\b")
#: With no subject named, these can only be about the change, unless the scene is named.
_IMPLIES_CHANGE = re.compile(r"\b(?:square|km\w*|hectares|acres|regions|patches|under water)\b")
_SCENE = re.compile(r"\b(?:image|scene|tile|picture|pixel)\b(?!.* under water)")
#: Of a subject's words, these do not name a change by themselves.
_VAGUE = {"water", "new", "covered", "by", "on", "up", "under", "land", "cover", "building", "use"}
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
    """`place` is one of `facts.PLACES`, or None for all. With `is_half`, a side is a half."""

    kind: Literal["size", "regions", "main regions"]
    place: str | None
    is_half: bool


def measure_asked(question: str, subject: str) -> Measure | None:
    """None unless every word fits, since a measured answer is taken for a fact."""
    asked, own = without_purpose(question).replace("right now", ""), subject_words(subject)
    words, places = content_words(asked), _PLACES.findall(asked)
    if _OTHER.search(asked) or len(places) > 1:
        return None
    if not all(own & {word, word.removesuffix("s")} or _KNOWN.fullmatch(word) for word in words):
        return None
    is_count = _COUNTS.search(asked) and not re.search(rf"\b(?:{_UNITS}|per ?cent\w*)s?\b|%", asked)
    names_change = any((own - _VAGUE) & {word, word.removesuffix("s")} for word in words)
    is_implied = _IMPLIES_CHANGE.search(asked) and not _SCENE.search(asked)
    if not (names_change or is_implied):
        return None
    where = read_place(asked), not _NINTH.search(asked)
    if is_count:
        return Measure("main regions" if _MAIN.search(asked) else "regions", *where)
    is_size = _COUNTS.search(asked) or _SIZES.search(asked)
    return Measure("size", *where) if is_size and not _MAIN_ONE.search(asked) else None
