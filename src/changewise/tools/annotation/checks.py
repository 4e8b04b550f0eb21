"""Rules reject some texts before a judge is paid to read them.

A rule rejects a text only if it is clearly wrong. Doubtful texts go to the judge.

The rules read English. They reject a duplicate, a percentage that the mask does not support, and a
text that contradicts the mask on whether, where or how much. They also reject a text that is under
3 or over 150 words, loops, copies the prompt, is unsure or speaks of the mask.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from changewise.language import claims
from changewise.language.facts import AMOUNTS, NONE, PLACES, amount_of
from changewise.language.generation.answers import sort_of
from changewise.tools.annotation.texts import Text

_FEWEST_WORDS, _MOST_WORDS = 3, 150
#: "Nothing has changed" is in the prompt, and is also the plainest true caption of its pair.
_PLAIN_DENIAL = 6
#: A place with less than this share of all the change holds none to speak of.
_TRACE = 0.01
_ARTICLES = {"a", "an", "the"}
_AIDS = re.compile(
    r"\bmasks?\b|\b(?:left|right)(?:-hand)? (?:image|picture|photo|panel)\b"
    r"|\b(?:white|black) pixels\b|\bthird (?:image|picture)\b|\bjson\b"
)
_UNSURE = re.compile(
    r"\b(?:unsure|not sure|(?:cannot|can't|unable to) (?:tell|say|determine|be determined))\b"
)
_NUMBER = r"\d+(?:[.,]\d+)?"
_PERCENT = re.compile(
    r"(?:(?P<under>less than|under|below|at most|up to)|(?P<over>more than|over|above|at least))? ?"
    rf"(?:(?P<low>{_NUMBER}) ?%? ?(?:-|\u2013|to|and) ?)?"
    rf"(?P<figure>{_NUMBER})? ?(?:%|\bper ?cent\b)"
)
_CLAUSE = re.compile(r"[;:.,](?:\s|$)| (?:and|but|while|whereas|although) ")
_DENIES = re.compile(
    r"\b(?:no|not|none|nothing|unchanged|unaffected|intact|remains?|remained|stays?|stayed|same"
    r"|stable|except|existing)\b|n't"
)
#: "In the north" is a place. "North of the road" and "in the middle of a field" are not.
_WHERE = re.compile(
    r"\b(?:in|at|on|across|towards?) the ((?:(?:top|upper|bottom|lower|left|right|cent(?:re|er|ral)"
    r"|middle|(?:north|south)?-?(?:east|west)(?:ern)?|(?:north|south)(?:ern)?)\b[ -]?){1,2}+)"
    r"(?!(?:\w+ )?of (?!the (?:scene|image|area|picture|frame)))"
)
_OF_SCENE = re.compile(r"((?:\w+ ){1,4})of the (?:scene|image|picture)\b")
_EXTENT = re.compile(r"\b(?:covers?|covering|affects?|affecting|occup\w+|takes? up|spans?) ")
_ANY_CHANGE = re.compile(
    r"(?:is|are|was|were|has|have|did) (?:there )?(?:been )?(?:any(?:thing)? )?"
    r"(?:visible |noticeable )?(?:changes?|changed|differences?)\b(?! (?:in|to|of) (?!the "
    r"(?:scene|image|area|two|top|upper|bottom|lower|left|right|cent|middle|north|south|east|west)))"
)
_NEWS = re.compile(
    r"\b(?:new|newly|appeared|(?:has|are|is) (?:more|fewer)"
    r"|been (?:built|added|removed|demolished|cleared))\b"
)
#: A caption also names places to say what lies there, or what was spared.
_HAPPENS = re.compile(
    r"\b(?:new|newly|now|appeared|disappeared|built|constructed|erected|added|removed|demolished"
    r"|cleared|replaced?|converted|expanded|altered|change[ds]?|destroyed|damaged|flooded|burn[et]d?)\b"
)
_LESSER = re.compile(r"\b(?:compared|relative|unlike|less|fewer|little)\b")


def vet(texts: Iterable[Text], changed: np.ndarray | None, prompt: str) -> Iterator[Text]:
    """Put one reply's texts through the rules. `changed` is a boolean (H, W) mask."""
    seen: set[frozenset[str]] = set()
    is_still = changed is not None and not changed.any()
    for text in texts:
        gist = frozenset(_words(text.text)) - _ARTICLES
        may_quote = is_still and len(_words(text.text)) <= _PLAIN_DENIAL
        reason = _malformed(text, "" if may_quote else prompt)
        reason = reason or ("duplicate" if gist in seen else None)
        reason = reason or _invented_share(text, changed)
        if not reason and changed is not None and contradicts(text, changed):
            reason = "contradicts the mask"
        if not reason:
            seen.add(gist)
        yield text.after("rules", reason)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _malformed(text: Text, prompt: str) -> str | None:
    whole = f"{text.text} {text.answer or ''}".lower()
    words, is_caption = _words(whole), text.answer is None
    said = " ".join(_words(text.answer or text.text))
    triples = Counter(zip(words, words[1:], words[2:], strict=False))
    faults = {
        "too short": len(_words(text.text)) < _FEWEST_WORDS
        or not (is_caption or _words(text.answer or "")),
        "too long": len(words) > _MOST_WORDS,
        "repeats itself": max(triples.values(), default=0) > 3,
        "not a question": not is_caption and "?" not in text.text,
        "repeats the question": not is_caption and said == " ".join(_words(text.text)),
        "copies the prompt": is_caption and said in " ".join(_words(prompt)),
        "speaks of what only the writer saw": _AIDS.search(whole),
        "unsure": _UNSURE.search(whole),
    }
    return next((reason for reason, found in faults.items() if found), None)


def _invented_share(text: Text, changed: np.ndarray | None) -> str | None:
    """The mask supports two percentages: what changed, and what did not."""
    for match in _PERCENT.finditer((text.answer or text.text).lower()):
        if changed is None or not match["figure"]:
            return "invented percentage"
        high = float(match["figure"].replace(",", "."))
        low = float(match["low"].replace(",", ".")) if match["low"] else high
        low, high = 0 if match["under"] else low, 100 if match["over"] else high
        share = 100 * float(changed.mean())
        slack = max(1, min(share, 100 - share) / 10)
        is_rest = _DENIES.search(match.string) and low - slack <= 100 - share <= high + slack
        if not (is_rest or low - slack <= share <= high + slack):
            return "invented percentage"
    return None


def contradicts(text: Text, changed: np.ndarray) -> bool:
    if text.answer is not None:
        return _wrong_answer(text.text.lower(), text.answer.lower(), text.kind, changed)
    if not changed.any():
        return bool(claims.read_whether(text.text))
    caption = text.text.lower()
    amounts = (
        found[1]
        for clause in _asserted(caption)
        if (verb := _EXTENT.search(clause)) and (found := _OF_SCENE.search(clause, verb.end()))
    )
    return (
        not claims.read_whether(caption)
        or _wrong_place(filter(_HAPPENS.search, _asserted(caption)), changed)
        or any(_wrong_amount(f"{words}of", changed) for words in amounts)
    )


def _wrong_answer(question: str, answer: str, kind: str, changed: np.ndarray) -> bool:
    readers, sides = sort_of(question)
    said = claims.read_yes_or_no(answer) if claims.read_yes_or_no in readers else None
    if said and _ANY_CHANGE.match(question):
        share = _share_in(next(_places(question), None), changed)
        # Only the wide reading of a place proves it empty, and only the narrow one changed.
        narrow = _share_in(next(_places(question), None), changed, narrow=True)
        return share == 0 if said == "yes" else narrow > 10 * _TRACE
    if not changed.any():
        asserted = [question] if said == "yes" else _asserted(answer)
        return any(map(_NEWS.search, asserted))
    if sides and re.search(r"\b(?:more|most)\b.*\bchange|\bchange\w* (?:more|most)\b", question):
        side = claims.read_place(next((c for c in _asserted(answer) if not _LESSER.search(c)), ""))
        return side in sides and not said and _share_in(side, changed) < 0.4
    if kind == "magnitude" and not said:
        return _wrong_amount(answer, changed)
    if kind == "location" and not said and not _DENIES.search(question):
        return not claims.read_whether(answer) or _wrong_place(_asserted(answer), changed)
    return False


def _asserted(text: str) -> Iterator[str]:
    return (clause for clause in _CLAUSE.split(text) if not _DENIES.search(clause))


def _places(text: str) -> Iterator[str]:
    named = (claims.read_place(match[1]) for match in _WHERE.finditer(text))
    return (place for place in named if place in PLACES)


def _wrong_place(clauses: Iterable[str], changed: np.ndarray) -> bool:
    places = (place for clause in clauses for place in _places(clause))
    return any(_share_in(place, changed) < _TRACE for place in places)


def _share_in(place: str | None, changed: np.ndarray, narrow: bool = False) -> float:
    """Of all the change. People mean a half or a quadrant as often as a cell of the grid."""

    def span(size: int, first: str, last: str) -> slice:
        reach = size // 3 if narrow else size // 2
        if place and first in place:
            return slice(reach)
        if place and last in place:
            return slice(size - reach, size)
        is_middle = place == "centre" or (place and narrow)
        return slice((size - reach) // 2, (size + reach) // 2) if is_middle else slice(size)

    rows, columns = span(len(changed), "top", "bottom"), span(changed.shape[1], "left", "right")
    return float(changed[rows, columns].sum() / max(1, changed.sum()))


def _wrong_amount(text: str, changed: np.ndarray) -> bool:
    """Neighbouring bands are a matter of taste. Percentages have their own rule."""
    said = claims.read_amount(next(_asserted(text), text))
    if said is None or _PERCENT.search(text):
        return False
    truth = amount_of(float(changed.mean()))
    return said == NONE or abs(AMOUNTS.index(said) - AMOUNTS.index(truth)) > 1
