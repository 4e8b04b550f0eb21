"""Caption scores count Penn Treebank tokens, in lower case and without punctuation.

This follows what pycocoevalcap gets from Stanford's Java tokeniser, oddities included, so that
scores compare with published ones. Web addresses, tags with attributes and phone numbers differ.
That tokeniser also counts markup as words and a Chinese sentence as one word, which changewise does
not.

In a text that ends like `50 m.`, that tokeniser keeps or drops the full stop according to the next
text. Here it is dropped if the text starts with a capital, so that no score depends on order.

Markdown, colour codes and a chat model's end tokens are not words. In Chinese, Japanese, Thai, Lao,
Burmese and Khmer, each character is a word, and a reference of up to six characters is a label. An
opening yes or no is understood in Chinese, Japanese and Thai. Indic scripts are split at spaces and
punctuation, and keep their vowel signs.
"""

import re
import unicodedata
from collections.abc import Iterator

from changewise.language.writing import INDIC_WORD, UNSPACED, unmarked

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018", "'")
    | dict.fromkeys("\u201c\u201d«»", '"')
    | dict.fromkeys("\u2013\u2014\u2026", " ")
    | {"€": "$", "£": "#", "¢": " cents ", "\u00ad": ""}
    | {"¼": " 1/4 ", "½": " 1/2 ", "¾": " 3/4 ", "⅓": " 1/3 ", "⅔": " 2/3 "}
)
# pycocoevalcap means to drop brackets, but looks for these names in upper case.
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_RENAMED = _BRACKETS | {"&amp;": "&"}
_RENAMED |= {eyes + mouth: eyes + _BRACKETS[mouth] for eyes in ":;" for mouth in "()"}
_RENAMED |= {
    clitic.replace("'", "\u2019"): clitic
    for clitic in ("'", "n't", "'s", "'d", "'m", "'re", "'ve", "'ll")
}
_PUNCTUATION = frozenset(".?!,:;-'\"`")

_MARK = "['\u2019]"
_LETTER = r"[^\W\d_²³¹₀-₉]"
_ALNUM = r"[^\W_²³¹₀-₉]"
_WORD = rf"{_LETTER}{_ALNUM}*"
_PART = rf"(?:[dol]{_MARK}(?={_ALNUM}{{2}}))?{_ALNUM}+"
_COMPOUND = rf"{_PART}(?:[-_\u2010\u2011]{_PART})*"
_ABBREVIATIONS = (
    r"etc|vs|cf|al|mr|mrs|ms|dr|prof|st|mt|rd|ave|blvd|bldg|sq|ft|est|co|inc|ltd|corp|dept"
    r"|jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|mon|tue|tues|wed|thu|thurs|fri"
    r"|ph\.d|jr|sr|gen|gov|col|capt|univ|assn|intl|natl|bros|tel|ext"
    r"|ala|ariz|calif|colo|conn|fla|ga|kan|ky|md|mich|minn|nev|okla|tenn|va|wis|wyo"
    r"|(?-i:Tex|Ark|Ill|La|Mass|Miss|Ore|Pa|Wash)"
)
#: As in a lexer, the form that matches the longest text wins.
_FORMS = tuple(
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"{_COMPOUND}(?:\.(?=[,;:]))?",  # north-east, 10_to_20, o'clock
        rf"{_WORD}(?:[.!?]{_WORD})+(?:\.(?=[,;:]))?",  # a full stop with no space after it
        r"[a-z0-9]+(?:-[a-z]+){0,2}(?:/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",  # and/or, 3/4-inch
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",  # -5, 1,200, 10:30
        r"[a-z0-9][a-z0-9.,]*(?:-[a-z0-9]+)+",  # 1.5-fold
        rf"(?:(?:[a-z]\.)*[a-z]|{_ABBREVIATIONS})\.",  # e.g., u.s., etc.
        r"(?:no|nos|fig|figs|ca)\.(?=\s?\d)",
        rf"(?:n{_MARK}t|{_MARK}(?:s|d|m|re|ve|ll|em|n{_MARK}|[2-9]0s))(?![a-z])",
        rf"{_LETTER}+[aeiouy]{_MARK}[aeiou]{_LETTER}*|y{_MARK}(?=all)|'t(?=is\b|was\b)",  # Xi'an
        r"&amp;|(?-i:[A-Z]+(?:[+&][A-Z]+)+|[A-Z]+\$)|c\+\+",  # R&D, US$
        rf"#{_LETTER}+|@[a-z_]\w*|[:;][()](?![a-z0-9])",
        r"</?[a-z][a-z0-9]*/?>",
        INDIC_WORD,
        r"[?!]+|\*+|_+|#+|.",
    )
)
_JOINED = re.compile(
    rf"(?<=[a-z])(?=n{_MARK}t\b)|(?<=\bcan)(?=not\b)|(?<=\b(?:gon|wan))(?=na\b)"
    r"|(?<=\bgot)(?=ta\b)|(?<=\b(?:lem|gim))(?=me\b)",
    re.IGNORECASE,
)
_MAY_BE_JOINED = re.compile(rf"n{_MARK}t|nnot|nna|tta|mme")
# The stop after a lone letter ends the sentence, and not an initial, if a new sentence follows.
_LETTER_THEN_SENTENCE = re.compile(
    r"\.(?<=[A-Za-z]\.)(?<![^\W\d][A-Za-z]\.)(?<!\.[A-Za-z]\.)"
    r"(?=\s+(?:A|About|After|An|As|At|But|He|Her|Here|However|If|In|It"
    r"|Last|Many|More|Now|Once|One|Other|Our|She|Since|So|Some|Such|That|The|Their|Then|There"
    r"|These|They|This|We|What|When|While|Yet|You)\s)"
)
# Dashes and dots, and what Java cannot tokenise: invisible characters and most emoji.
_DROPPED = re.compile(r"-{2,}|\.{3,}|[\x00-\x1f\u200b-\u200f\ufe0f\ufeff\U00010000-\U0010ffff]")
_PLAIN = re.compile(r"([A-Za-z]+)(?:\s+|$)|\s+")
_PIECE = re.compile(rf"({UNSPACED.pattern})|((?:(?!{UNSPACED.pattern}).)+)")
_BRACKET_OR_WIDE_MARK = re.compile(
    r"[()\[\]{}·\u104a\u104b\u17d4-\u17da\u3001-\u3003\u3008-\u301f\u30fb]"
)


def scored_words(text: str) -> list[str]:
    """The tokens of a text without its markup. Where words have no spaces, each character."""
    text = unmarked(text)
    if not UNSPACED.search(text):
        return tokenize(text)
    pieces = _PIECE.findall(_BRACKET_OR_WIDE_MARK.sub(" ", text))
    return [word for sign, rest in pieces for word in ([sign] if sign else tokenize(rest))]


def tokenize(text: str) -> list[str]:
    """Split a text as pycocoevalcap does before it scores."""
    text = unicodedata.normalize("NFC", text)
    # Java looks into the next text of the file. That is taken to be cased as this one is.
    following = " The " if text.lstrip()[:1].isupper() else ""
    text = _LETTER_THEN_SENTENCE.sub(" ", text + following).removesuffix(following)
    if _MAY_BE_JOINED.search(text.lower()):
        text = _JOINED.sub(" ", text)
    tokens = _scan(_DROPPED.sub(" ", text.translate(_TYPOGRAPHY)))
    renamed = (_RENAMED.get(token, token) for token in tokens)
    return [token for token in renamed if token not in _PUNCTUATION]


def _scan(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        if plain := _PLAIN.match(text, start):
            token, start = plain[1], plain.end()
        else:
            token = max((m[0] for form in _FORMS if (m := form.match(text, start))), key=len)
            start += len(token)
        if token:
            yield token.lower()
