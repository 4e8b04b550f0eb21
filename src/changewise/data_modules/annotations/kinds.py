"""Sorting questions into JL1's eight kinds, by the type they are given or else by wording."""

import re
from functools import lru_cache

from changewise.data_modules.annotations.fields import by_word

_KINDS = by_word(
    existence="existence exist presence yesno yesorno yn binary boolean whether changeornot",
    location="location where position spatial localization localisation spatiallocation",
    description="description descriptive describe what",
    magnitude="magnitude howmuch extent amount size scale area degree ratio",
    temporal="temporal temporalcomparison beforeafter beforeandafter beforevsafter when time",
    causation="causation causal cause why reason reasoning purpose",
    comparison="comparison relative relativecomparison compare comparative which",
    detail="detail visual visualdetail appearance attribute",
    count="count counting howmany",
)
#: The first that matches wins, so the narrower wordings come first.
_WORDINGS = {
    "causation": r"\bwhy\b|\b(?:cause[sd]?|reasons?|purpose|explains?|led to|driv(?:er|ing))\b",
    "count": r"\bhow many\b",
    "magnitude": r"\bhow (?:much|large|big|extensive|significant|widespread)\b"
    r"|\bwhat (?:is the )?(?:\w+ )?(?:percentage|proportion|fraction|share|extent|scale|magnitude)",
    "comparison": r"^(?:which|is|are|did|does|has|was)\b.*"
    r"\b(?:more|less|most|larger|smaller|greater|largest)\b.*(?:\b(?:than|or)\b)|^which\b.*"
    r"\b(?:more|less|larger|smaller|greater)\b",
    "existence": r"^(?:is|are|was|were|has|have|had|do|does|did|can(?! you))\b",
    "location": r"\bwhere\b|\b(?:which|what) (?:part|area|region|side|corner|quadrant)s?\b",
    "detail": r"\b(?:colou?rs?|shapes?|textures?|patterns?|materials?|details?)\b",
    "temporal": r"\b(?:before|previously|earlier|originally|used to|compared?|differ)\b",
    "description": r"\b(?:what|describe|how)\b",
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _WORDINGS.items()}


@lru_cache(maxsize=1024)
def kind_named(name: str) -> str | None:
    """The kind that a type such as YES/NO, HOW_MUCH or "Change Location" stands for."""
    words = re.findall(r"[a-z]+", name.lower())
    core = [word for word in words if word not in ("change", "question", "type")]
    spellings = ["".join(words), "".join(core), *core[:1]]
    return next((_KINDS[spelling] for spelling in spellings if spelling in _KINDS), None)


def question_kind(given: str | None, question: str) -> str:
    """A type outside the eight keeps its own name, so that scores still group by it."""
    if given and re.search(r"[^\W\d_]", given):
        return kind_named(given) or re.sub(r"\W+", "_", given.lower()).strip("_")
    wording = question.lower()
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(wording)), "other")
