"""The tokens that caption scores count: Penn Treebank style, lower case, without punctuation.

This follows what pycocoevalcap gets from Stanford's Java tokeniser, oddities included, so that
scores compare with published ones. Web addresses, markup, emoticons and telephone numbers differ.
"""

import re
from collections.abc import Iterator

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2013\u2014\u2026", " ")
    | {"€": "$", "£": "#", "¼": " 1/4 ", "½": " 1/2 ", "¾": " 3/4 "}
)
# pycocoevalcap means to drop brackets, but looks for these names in upper case.
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_PUNCTUATION = frozenset(".?!,:;-'\"`")

_LETTER = r"[^\W\d_²³¹]"
_ALNUM = r"[^\W_²³¹]"
_WORD = rf"{_LETTER}{_ALNUM}*"
_PART = rf"(?:[dol]'(?={_ALNUM}{{2}}))?{_ALNUM}+"
_ABBREVIATIONS = (
    "etc|vs|cf|al|mr|mrs|ms|dr|prof|st|mt|rd|ave|blvd|bldg|sq|ft|est|co|inc|ltd|corp|dept"
    "|jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec"
)
#: As in a lexer, the form that matches the longest text wins.
_FORMS = tuple(
    re.compile(form)
    for form in (
        rf"{_PART}(?:[-_]{_PART})*",  # north-east, 10_to_20, o'clock
        rf"{_WORD}(?:[.!?]{_WORD})+",  # a full stop with no space after it
        r"[a-z0-9]+(?:-[a-z]+){0,2}(?:/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",  # and/or, 3/4-inch
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",  # -5, 1,200, 10:30
        r"[a-z0-9][a-z0-9.,]*(?:-[a-z0-9]+)+",  # 1.5-fold
        rf"(?:(?:[a-z]\.)*[a-z]|{_ABBREVIATIONS})\.",  # e.g., u.s., etc.
        r"(?:no|nos|fig|figs|ca)\.(?=\s?\d)",
        r"(?:n't|'(?:s|d|m|re|ve|ll|em|n'|[2-9]0s))(?![a-z])",
        r"[?!]+|\*+|_+|.",
    )
)
_JOINED = re.compile(r"(?<=[a-z])(?=n't\b)|(?<=\bcan)(?=not\b)|(?<=\b(?:gon|wan))(?=na\b)")
# The stop after a lone letter ends the sentence, and not an initial, if a new sentence follows.
_LETTER_THEN_SENTENCE = re.compile(
    r"(?<=(?<![\w.])[A-Za-z])\.(?=\s+(?:A|About|After|An|As|At|But|He|Her|Here|However|If|In|It"
    r"|Last|Many|More|Now|Once|One|Other|Our|She|Since|So|Some|Such|That|The|Their|Then|There"
    r"|These|They|This|We|What|When|While|Yet|You)\s)"
)
_DASHES_AND_DOTS = re.compile(r"-{2,}|\.{3,}")
_PLAIN = re.compile(r"([a-z]+)(?:\s+|$)|\s+")


def tokenize(text: str) -> list[str]:
    """Split a text as pycocoevalcap does before it scores."""
    text = _LETTER_THEN_SENTENCE.sub(" ", text).lower().translate(_TYPOGRAPHY)
    tokens = _scan(_DASHES_AND_DOTS.sub(" ", _JOINED.sub(" ", text)))
    return [_BRACKETS.get(token, token) for token in tokens if token not in _PUNCTUATION]


def _scan(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        if plain := _PLAIN.match(text, start):
            token, start = plain[1], plain.end()
        else:
            token = max((m[0] for form in _FORMS if (m := form.match(text, start))), key=len)
            start += len(token)
        if token:
            yield token
