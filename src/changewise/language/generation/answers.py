"""Answering a question by rule, from its wording and the facts of a mask."""

import re

from changewise.language import claims
from changewise.language.facts import NONE, MaskFacts
from changewise.language.generation.rules import write_answer, write_captions
from changewise.records import Question

#: A place has changed from this share: between the limits at which rules ask about one.
_PRESENT = 0.01
#: The first that matches: "where is the greatest amount" asks for a place.
_KINDS = {
    "location": re.compile(
        r"\b(?:which|what) (?:part|corner|quadrant|area|region)\b"
        r"|^(?:tell me )?where\b|\bwhere\?$|^locate\b|\b(?:location|position) of\b"
    ),
    "count": re.compile(r"^count\b|\bnumber of\b"),
    "magnitude": re.compile(
        r"\bwhat (?:share|percentage|proportion|fraction|portion|degree)\b"
        r"|\b(?:extent|amount|size) of\b|\bhow big\b"
    ),
}
_SIDE = re.compile(r"\b(?:left|right|top|bottom|upper|lower|(?:north|south|east|west)(?:ern)?)\b")
_OPPOSITES = ({"left", "right"}, {"top", "bottom"})
_STILL = re.compile(r"\b(?:unchanged|the same|identical|no changes?)\b")
_OPTION = re.compile(r"(?:^|[\s*])\(?([A-H])[).]")


def sort_of(question: str) -> tuple[tuple[claims.Reader, ...], frozenset[str]]:
    """The claims that a wording calls for, and any two sides that it compares."""
    return _asked_for(question), frozenset(_sides(question))


def describe(facts: MaskFacts, subject: str) -> str:
    # Seeded by a pair's id, this would be one of that pair's rule-generated references.
    return write_captions("", facts, subject)[0].text


def answer(question: str, facts: MaskFacts, subject: str) -> str:
    """Yes or no, a side, a place, an amount, a count or an option's letter; else the caption."""
    has_options = claims.read_choice in _asked_for(question)
    stem, *options = _OPTION.split(question) if has_options else [question]
    claim = _claim(stem, facts)
    said = write_answer(*claim, facts, subject) if claim else None
    if said and options:
        said = _letter_of(said, _asked_for(stem)[0], options)
    return said or describe(facts, subject)


def _asked_for(question: str) -> tuple[claims.Reader, ...]:
    kind = next((kind for kind, words in _KINDS.items() if words.search(question.lower())), "")
    return tuple(claims.asked_for(Question("", question, "", kind)))


def _sides(question: str) -> list[str]:
    """Two opposite sides in the order named, or none."""
    named = [claims.read_place(word) or "" for word in _SIDE.findall(question.lower())]
    return named if len(named) == 2 and set(named) in _OPPOSITES else []


def _claim(question: str, facts: MaskFacts) -> tuple[str, str] | None:
    """The form of the answer, and its value."""
    readers, sides, asked = _asked_for(question), _sides(question), question.lower()
    if sides and readers[:1] in ((claims.read_place,), (claims.read_yes_or_no,)):
        pick = min if re.search(r"\b(?:less|least|fewer)\b", asked) else max
        side = pick(sides, key=facts.halves.__getitem__) if facts.changed else NONE
        if readers[0] is claims.read_place:
            return "comparison", side
        if " than " in asked:
            return "existence", "yes" if side == sides[0] else "no"
    if claims.read_yes_or_no in readers:
        holds = _has_change(asked, facts) != bool(_STILL.search(asked))
        return "existence", "yes" if holds else "no"
    known: dict[object, tuple[str, str]] = {
        claims.read_count: ("count", facts.count),
        claims.read_amount: ("magnitude", facts.amount),
        claims.read_place: ("location", facts.place),
    }
    return next((known[read] for read in readers if read in known), None)


def _has_change(asked: str, facts: MaskFacts) -> bool:
    """In the cell or half that is named, or else anywhere."""
    place = claims.read_place(_STILL.sub("", asked)) or ""
    in_half = place in facts.halves and re.search(r"\b(?:half|side)\b", asked)
    shares = facts.halves if in_half else facts.cells
    if place not in shares:
        return facts.changed
    return facts.changed and shares[place] >= min(_PRESENT, max(shares.values()))


def _letter_of(said: str, read: claims.Reader, options: list[str]) -> str | None:
    """The first option that makes the same claim. `options` alternates letters and texts."""
    lettered = zip(options[::2], options[1::2], strict=True)
    return next((letter for letter, text in lettered if read(text) == read(said)), None)
