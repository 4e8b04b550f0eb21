"""Rewriting direction words so that a text stays true of a flipped or turned image.

North is the top of the image. A direction is a vector (x, y), with x to the right and y up.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from changewise.language.augmentation import senses
from changewise.language.augmentation.senses import Context, Sense

Vector = tuple[int, int]

UP, DOWN, LEFT, RIGHT = (0, 1), (0, -1), (-1, 0), (1, 0)


@dataclass(frozen=True, slots=True)
class Symmetry:
    """`np.fliplr` if `flip`, and then `np.rot90` by `turns` quarter turns anticlockwise."""

    flip: bool
    turns: int

    @property
    def swaps_axes(self) -> bool:
        return self.turns % 2 == 1

    def move(self, direction: Vector) -> Vector:
        x, y = direction
        if self.flip:
            x = -x
        for _ in range(self.turns % 4):
            x, y = -y, x
        return x, y

    def keeps(self, *directions: Vector) -> bool:
        return all(self.move(direction) == direction for direction in directions)


SYMMETRIES = tuple(Symmetry(flip, turns) for flip in (False, True) for turns in range(4))

_NOUNS = {UP: "top", DOWN: "bottom", LEFT: "left", RIGHT: "right"}
_ADJECTIVES = _NOUNS | {UP: "upper", DOWN: "lower"}
_COMPASS = {UP: "north", DOWN: "south", LEFT: "west", RIGHT: "east"}
_INITIALS = {vector: word[0] for vector, word in _COMPASS.items()}
_WAYS = _NOUNS | {UP: "up", DOWN: "down"}
_VECTORS = {"higher": UP} | {
    word: vector for words in (_NOUNS, _ADJECTIVES, _COMPASS, _INITIALS)
    for vector, word in words.items()
}  # fmt: skip
_CENTRES = ("centre", "center", "central", "middle", "mid")

_WORD = "|".join(["top|bottom|upper|lower|left|right|north|south|east|west", *_CENTRES])
_PHRASE = re.compile(
    rf"""(?<![a-z])(?:(?P<article>an?)\ )?(?P<phrase>
        (?P<first>{_WORD}|higher(?=[ -](?:left|right)))
        (?:(?P<joint>[ /_\u2013-]?)(?P<second>{_WORD}))?
        (?P<suffix>(?:ern|erly)?(?:-?most|wards?|bound|side)?)(?P<hand>[ -]hand)?
        | (?-i:(?P<initials>[NS][EW]))
        | (?P<axis>horizontal|vertical)(?P<adverb>(?:ly)?)
    )(?![a-z])""",
    re.I | re.X,
)
_TAKES_ADJECTIVE = re.compile(r"[ -](?:side|part|portion|section|area|region)s?\b", re.I)
# In "the upper left and right corners" one word serves both, which no quarter turn can keep.
_CORNER = "(?:top|bottom|upper|lower)[ -](?:left|right)"
_SHARED_WORD = (
    rf"{_CORNER} (?:and|or|to) (?:left|right)(?![ -](?:top|bottom))"
    rf"|(?:top|bottom|upper|lower|middle) (?:and|or|to) {_CORNER}"
)
_ORDINAL = r"(?:first|second|third|fourth|fifth|last|\d+(?:st|nd|rd|th))"

#: Wordings that are never rewritten, each with the test of the symmetries that leave it true.
_FIXED: dict[str, Callable[[Symmetry], bool]] = {
    r"above|below|beneath|underneath|under(?! (?:construction|development|water|way))"
    r"|(?:up|down)wards?|(?:high|low)(?:er|est)(?<!lower) (?:part|half|side|corner|edge)s?"
    r"|(?:run|extend|stretch|point|fac|mov|shift|further|farther|higher|halfway)\w* (?:up|down)"
    rf"|{_ORDINAL} rows?|rows? \d+": lambda symmetry: symmetry.keeps(UP),
    rf"{_ORDINAL} columns?|columns? \d+": lambda symmetry: symmetry.keeps(LEFT),
    r"(?:anti|counter)?clockwise|(?:turn|bend|curv|veer)\w* (?:to the )?(?:left|right)"
    r"|(?:left|right)[ -](?:bank|turn)s?": lambda symmetry: not symmetry.flip,
    r"(?:main|leading|principal|anti|rising|falling)[ -]?diagonals?": lambda symmetry: (
        symmetry.move((1, 1)) in ((1, 1), (-1, -1))
    ),
    rf"{_SHARED_WORD}|(?-i:N-S|S-N|E-W|W-E)|[xy][ -]axis|longitudinal(?:ly)?|up and down"
    r"|wider than (?:it is )?tall|taller than (?:it is )?wide": lambda symmetry: (
        not symmetry.swaps_axes
    ),
    rf"o'clock|{_ORDINAL} quadrant|quadrant (?:\d|i+|iv)|(?-i:[NS][NS][EW]|[EW][NS][EW])"
    r"|(?<=[(\[])[\d.]+, ?[\d.]+|[xy] ?= ?\d+": lambda symmetry: symmetry.keeps(UP, LEFT),
}


@cache
def _falsified_by(symmetry: Symmetry) -> re.Pattern[str]:
    wordings = "|".join(wording for wording, holds in _FIXED.items() if not holds(symmetry))
    return re.compile(rf"\b(?:{wordings})\b", re.I)


class _UnsureError(Exception):
    """The symmetry would alter a phrase whose sense or new wording is not certain."""


def rewrite(text: str, symmetry: Symmetry) -> str | None:
    """The text as it is true of the moved image, or None where that is not certain."""
    if symmetry.keeps(UP, LEFT):
        return text
    if _falsified_by(symmetry).search(text):
        return None
    try:
        return _PHRASE.sub(lambda match: _replacement(match, symmetry), text)
    except _UnsureError:
        return None


def by_compass(text: str) -> str:
    """With "the upper left" as "the north-west". A word of uncertain sense stays as it is."""

    return text if re.search(_SHARED_WORD, text, re.I) else _PHRASE.sub(_on_a_map, text)


def _on_a_map(match: re.Match[str]) -> str:
    words, context = [x.lower() for x in match.group("first", "second") if x], Context(match)
    sides = sorted((word for word in words if word not in _CENTRES), key=_is_row, reverse=True)
    is_place = len({*map(_is_row, sides)}) == len(sides) > 0 and not match["suffix"]
    if len(words) == 1:
        is_place &= senses.side_sense(words[0], context) in (Sense.DIRECTION, Sense.RELATIVE)
    elif words[:1] == ["left"]:
        is_place &= senses.is_pointed_at(context)
    if not is_place or {*sides} & {*_COMPASS.values()}:
        return match[0]
    return _in_place_of(match, "-".join(_COMPASS[_VECTORS[side]] for side in sides))


def _replacement(match: re.Match[str], symmetry: Symmetry) -> str:
    phrase = _moved(match, symmetry)
    return match[0] if phrase is None else _in_place_of(match, phrase)


def _in_place_of(match: re.Match[str], phrase: str) -> str:
    phrase = _cased_like(match["phrase"], phrase)
    if not match["article"]:
        return phrase
    vowel_sound = match["initials"] or phrase[0] in "aeiouAEIOU"
    ending = ("N" if match[0].isupper() else "n") if vowel_sound else ""
    return f"{match['article'][0]}{ending} {phrase}"


def _moved(match: re.Match[str], symmetry: Symmetry) -> str | None:
    """A phrase's new wording in lower case, or None to leave it as it is."""
    if match["initials"]:
        initials = match["initials"].lower()
        return _corner(initials[0], initials[1], "", symmetry)
    if match["axis"]:
        return _axis(match, symmetry)
    words = [word.lower() for word in match.group("first", "second") if word]
    sides = [word for word in words if word not in _CENTRES]
    if symmetry.keeps(*(_VECTORS[side] for side in sides)):
        return None
    context = Context(match)
    if any(side in _COMPASS.values() for side in sides):
        _require(not senses.is_place_name(context) and not {"middle", "mid"} & {*words})
    if len(words) == 1:
        return _lone(words[0], match, context, symmetry)
    if len(sides) == 1:
        _require(words[0] != "left" or senses.is_pointed_at(context))
        phrase: str | None = _edge_centre(words[0], words[1], match["joint"], symmetry)
    elif _is_row(sides[0]) == _is_row(sides[1]):
        phrase = _span(sides[0], sides[1], match["joint"], symmetry)
    else:
        phrase = _corner(sides[0], sides[1], match["joint"], symmetry)
    return phrase and phrase + (match["suffix"] + (match["hand"] or "")).lower()


def _lone(word: str, match: re.Match[str], context: Context, symmetry: Symmetry) -> str | None:
    """Move "left", "upper half", "northward", "rightmost", "left-hand side"."""
    suffix, hand = match["suffix"].lower(), (match["hand"] or "").lower()
    direction, vocabulary = symmetry.move(_VECTORS[word]), _vocabulary(word)
    if vocabulary is _COMPASS or suffix.endswith("most"):
        return vocabulary[direction] + suffix + hand
    if suffix:
        _require(suffix.startswith("ward") and not _is_row(word))
        return _WAYS[direction] + suffix
    sense = senses.side_sense(word, context)
    if sense is Sense.OTHER:
        return None
    _require(sense is Sense.DIRECTION or (sense is Sense.RELATIVE and not symmetry.swaps_axes))
    if not symmetry.swaps_axes:
        return vocabulary[direction] + hand
    return (_ADJECTIVES if context.precedes(_TAKES_ADJECTIVE) else _NOUNS)[direction]


def _corner(first: str, second: str, joint: str, symmetry: Symmetry) -> str | None:
    """Move "upper left", "left-top", "northeast". The row word comes first in the result."""
    row, column = (first, second) if _is_row(first) else (second, first)
    _require((row in _COMPASS.values()) == (column in _COMPASS.values()))
    moved = [symmetry.move(_VECTORS[word]) for word in (row, column)]
    if symmetry.swaps_axes:
        moved.reverse()
    if moved == [_VECTORS[row], _VECTORS[column]]:
        return None
    return joint.join(_vocabulary(row)[direction] for direction in moved)


def _edge_centre(first: str, second: str, joint: str, symmetry: Symmetry) -> str:
    """Move "top centre", "middle left", "upper central", "north-central"."""
    side, centre = (second, first) if first in _CENTRES else (first, second)
    direction, vocabulary = symmetry.move(_VECTORS[side]), _vocabulary(side)
    if symmetry.swaps_axes and centre != "central" and vocabulary is not _COMPASS:
        if _is_row(side):
            return f"{'center' if centre == 'center' else 'middle'}{joint}{_NOUNS[direction]}"
        return f"{_NOUNS[direction]}{joint}{'center' if centre == 'center' else 'centre'}"
    if centre == "central" and side in ("left", "right"):
        vocabulary = _ADJECTIVES
    return joint.join(vocabulary[direction] if word == side else word for word in (first, second))


def _span(first: str, second: str, joint: str, symmetry: Symmetry) -> str | None:
    """Move "north-south", "left/right": a line, which is the same line from either end."""
    vocabulary = _vocabulary(first)
    _require(_VECTORS[first] != _VECTORS[second] and (joint != " " or vocabulary is _COMPASS))
    if not symmetry.swaps_axes:
        return None
    across = (RIGHT, LEFT) if vocabulary is _COMPASS else (LEFT, RIGHT)
    return joint.join(vocabulary[end] for end in (across if _is_row(first) else (UP, DOWN)))


def _axis(match: re.Match[str], symmetry: Symmetry) -> str | None:
    if not symmetry.swaps_axes:
        return None
    _require(senses.is_image_axis(Context(match)))
    other = "vertical" if match["axis"].lower() == "horizontal" else "horizontal"
    return other + match["adverb"].lower()


def _vocabulary(word: str) -> dict[Vector, str]:
    """The four words of the same style as this one."""
    return next((w for w in (_NOUNS, _COMPASS, _INITIALS) if word in w.values()), _ADJECTIVES)


def _is_row(word: str) -> bool:
    return _VECTORS[word] in (UP, DOWN)


def _require(certain: bool) -> None:
    if not certain:
        raise _UnsureError


def _cased_like(original: str, phrase: str) -> str:
    if original.isupper():
        return phrase.upper()
    if original.istitle() and not original.isalpha():
        return phrase.title()
    return phrase.capitalize() if original[0].isupper() else phrase
