"""Questions that take a change for granted, and their answers where nothing has changed."""

import re
from dataclasses import replace
from random import Random

from changewise.language.claims import LABEL_WORDS
from changewise.records import Question

_EVENT = re.compile(
    r"\b(?:new|newly|added|built|constructed|removed|cleared|replaced|demolished|felled|cut down"
    r"|torn down|put up|(?:go|went|gone) up|appeared|destroyed|flooded)\b"
)
#: With these, a question may be about what was there all along.
_STANDING = re.compile(
    r"\b(?:still|already|remain\w*|surviv\w+|kept|left|same|unchanged|intact|existing|not|never"
    r"|before|earlier|first|original\w*|later|or|than|if|nothing|more|least|compared"
    r"|built[- ](?:up|area))\b|\w+n't\b"
)
_ASKS_DETAILS = re.compile(r"(?:where|why|which|what|for what|how(?! much| many))\b")
_ASKS_WHETHER = re.compile(r"(?:has|have|was|were|did|is there|are there)\b")
_DENIALS = (
    "Nothing like that happened here, as the scene is the same at both dates.",
    "There is no such change, and the two images show the same scene.",
    "Nothing of the kind can be seen, since the scene has not changed.",
)


def deny(question: Question, rng: Random) -> Question | None:
    """The question as it is answered of an unchanged pair. None unless its wording settles that."""
    asked = question.text.lower()
    if not _EVENT.search(asked) or _STANDING.search(asked):
        return None
    if _ASKS_DETAILS.match(asked):
        return replace(question, answer=rng.choice(_DENIALS), origin="rule")
    if _ASKS_WHETHER.match(asked) and question.answer.lower().rstrip(".") in ("yes", "no"):
        answer = re.sub("^yes", "no", re.sub("^Yes", "No", question.answer))
        return replace(question, answer=answer, origin="rule")
    return None


def opens_with_verdict(answer: str) -> bool:
    """Whether an answer's first word settles it: a yes, a no, or the start of a short label."""
    return len(answer.split()) <= LABEL_WORDS or bool(re.match(r"(?:yes|no)\b", answer, re.I))
