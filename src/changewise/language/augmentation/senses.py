"""Whether a word such as "left" or "lower" names a direction, judged by its neighbours.

The lists name what is certain. A context that none of them covers is unsure, and callers refuse it.
"""

import re
from enum import Enum, auto


class Sense(Enum):
    DIRECTION = auto()
    #: "to the left of the road": it has an opposite, but no form for the other axis.
    RELATIVE = auto()
    OTHER = auto()
    UNSURE = auto()


class Context:
    """The text just before a phrase and just after it."""

    def __init__(self, phrase: re.Match[str], reach: int = 48) -> None:
        start, end = phrase.span()
        self.lead = phrase.string[max(0, start - reach) : start]
        self.tail = phrase.string[end : end + reach]

    def follows(self, pattern: re.Pattern[str]) -> bool:
        return pattern.search(self.lead) is not None

    def precedes(self, pattern: re.Pattern[str]) -> bool:
        return pattern.match(self.tail) is not None


def _lead(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})[\s_-]*$", re.I)


def _tail(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"[\s_-]*(?:{pattern})(?![a-z])", re.I)


_SIDE = "(?:top|bottom|upper|lower|left|right|middle|centre|center|central)"
_REGION = (
    "(?:half|halves|area|region|(?:side|part|portion|section|corner|edge|border|boundary|margin"
    "|end|third|quarter|quadrant|sector)s?)"
)
_SCENE = "(?:scene|image|picture|photo|photograph|frame|tile|screen|view|map|area|patch)s?"
_RELIEF = "(?:river|stream|valley|slope|hill|hillside|mountain|cliff|dam|wall|tower)s?"
_THING = "(?:road|street|path|building|house|villa|field|forest|lake|pond|plot|block|cluster|one)s?"
_LINKS = (
    "and|or|but|while|whereas|than|to|with|without|in|on|at|by|near|next|beside|along|around|from"
    "|as|of|where|which|that|there|the|an?|now|also|is|are|was|were|has|have|had|became|grew"
    "|stretch(?:es)?"
    "|(?:appear|disappear|become|turn|remain|show|extend|expand|continue|widen|grow|get|look|seem|contain)s?"
    "|(?:replac|chang)(?:es?|ed|ing)|(?:appear|disappear|remain)ed"
)
_LINE = "(?:road|street|path|highway|track|canal|runway|bridge|line|strip|stripe|band|row)"

_CLAUSE_END = re.compile(r"\s*(?:$|[.,;:!?()/\"'*]|[A-H][).])")
_CLAUSE_START = _lead(r"^|[.,;:!?()/\"'*]")
_POINTER = _lead(rf"\b(?:the|both|from|at|in|on|far|extreme)|'s|\b{_SIDE}[ -](?:and|or|to|than)")
_PAIRED = _tail(rf"(?:and|or|to)[ -](?:the )?{_SIDE}")
_BEFORE_REGION = _tail(_REGION)
_BEFORE_THING = _tail(_THING)
_BEFORE_LINK = _tail(_LINKS)
_OF_SCENE = _tail(rf"of (?:the|this|that|each|both) (?:\w+ )?{_SCENE}")
_OF = _tail("of")
_OF_RELIEF = _tail(rf"{_REGION} of (?:the|an?) (?:\w+ )?{_RELIEF}")
_THE = _lead(r"\bthe(?: far| extreme| very)?")
_OWNED = _lead(r"\b(?:its|their)")
_ON = _lead(r"\bon")
_AUXILIARY = _lead(r"\b(?:is|are|was|were|be|been|being|has|have|had)(?: \w+ly| now| also)?")
_LEFT_SO = _tail(
    "un[a-z]+ed|bare|barren|empty|vacant|fallow|idle|intact|behind|standing|exposed|dry|as|the|an?"
)
_RIGHT_AWAY = _tail("next|beside|by|along|alongside|after|before|across|through|against|away|now")
_RIGHT_TERM = _tail("angled|angles?(?! of)|of[ -]way")
_LOWER_MEASURE = _tail(
    "than|density|densities|resolution|quality|contrast|brightness|reflectance|cover|coverage"
    "|water levels?|floors?|stor(?:eys?|y|ies)"
)
_TOP_TERM = _tail("floors?|down view|soil")
_AFTER_SIDE = _lead(rf"\b{_SIDE} (?:and|or|to)")
_RANGE_START = _lead(rf"\b{_SIDE}-to")
_PLACE_NAME = re.compile(
    r"(?: of)? (?!(?i:" + _REGION + r")\b)[A-Z][a-z]"
    r"|(?i: (?:korea|america|africa|asia|europe|china|india|sea|pole|hemisphere)n?\b)"
)
# Only the singular: in LEVIR-CC, "two vertical roads" cross at a right angle.
_BEFORE_LINE = _tail(rf"(?:(?!and )[\w-]+(?<!s) ){{0,2}}{_LINE}")
_PAIRED_AXIS = _tail("(?:and|or) (?:horizontal|vertical)(?:ly)?")
_LIES = _lead(r"\b(?:runs?|running|ran|lies?|oriented|aligned|arranged|is)")
_AFTER_AXIS = _lead("(?:horizontal|vertical)(?:ly)? (?:and|or)")
_TO_ANOTHER = _tail("to|with")


def side_sense(word: str, context: Context) -> Sense:
    """The sense of a lone top, bottom, upper, lower, left or right."""
    if _has_other_sense(word, context):
        # In "the upper and lower floors" the first word would be taken for a direction.
        return Sense.UNSURE if context.follows(_AFTER_SIDE) else Sense.OTHER
    if context.precedes(_PAIRED) or context.follows(_RANGE_START):
        return Sense.DIRECTION
    if word in ("left", "right") and context.follows(_OWNED):
        return Sense.RELATIVE if _stands_alone(context) else Sense.UNSURE
    if not is_pointed_at(context) or context.precedes(_OF_RELIEF):
        return Sense.UNSURE
    if context.precedes(_BEFORE_REGION) or context.precedes(_OF_SCENE):
        return Sense.DIRECTION
    if context.precedes(_OF):
        return Sense.RELATIVE if word in ("left", "right") else Sense.UNSURE
    return Sense.DIRECTION if _names_a_side(word, context) else Sense.UNSURE


def is_place_name(context: Context) -> bool:
    """Whether a compass word is part of a name, as in "North Korea"."""
    return context.precedes(_PLACE_NAME)


def is_image_axis(context: Context) -> bool:
    """The word "vertical" may also mean tall, or perpendicular to something else."""
    paired = context.precedes(_PAIRED_AXIS) or context.follows(_AFTER_AXIS)
    bare = context.follows(_CLAUSE_START) and context.precedes(_CLAUSE_END)
    lying = context.follows(_LIES) and _stands_alone(context)
    sure = paired or bare or lying or context.precedes(_BEFORE_LINE)
    return sure and not context.precedes(_TO_ANOTHER)


def is_pointed_at(context: Context) -> bool:
    """Whether the words before rule out a verb, as in "the flood left parts of it bare"."""
    return context.follows(_POINTER) or context.follows(_CLAUSE_START)


def _stands_alone(context: Context) -> bool:
    return context.precedes(_CLAUSE_END) or context.precedes(_BEFORE_LINK)


def _names_a_side(word: str, context: Context) -> bool:
    if word == "top" and context.follows(_ON):
        return False
    if word == "lower":
        # A bare "Lower." or "the lower building" may be a comparison.
        pointed = context.follows(_THE) or context.follows(_AFTER_SIDE)
        return pointed and _stands_alone(context)
    if context.follows(_CLAUSE_START):
        return context.precedes(_CLAUSE_END)
    return _stands_alone(context) or context.precedes(_BEFORE_THING)


def _has_other_sense(word: str, context: Context) -> bool:
    if word == "left":
        return context.follows(_AUXILIARY) and context.precedes(_LEFT_SO)
    if word == "right":
        adverb = context.precedes(_RIGHT_AWAY) and not is_pointed_at(context)
        return adverb or context.precedes(_RIGHT_TERM)
    if word == "top":
        upon = context.follows(_ON) and context.precedes(_OF) and not context.precedes(_OF_SCENE)
        return upon or context.precedes(_TOP_TERM)
    return word in ("upper", "lower") and context.precedes(_LOWER_MEASURE)
