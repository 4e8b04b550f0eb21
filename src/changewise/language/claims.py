"""The checkable claim in a text: yes or no, a choice, a label, a place, an amount, a count.

Each reader takes the first claim of its form, so a text gains nothing by listing several.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from changewise.language.facts import NONE, amount_of
from changewise.records import Question

Reader = Callable[[str], str | None]

#: A reference answer of at most this many words is a label, compared whole.
LABEL_WORDS = 3

_NO_CHANGE = re.compile(
    r"^(?:none|nothing|nowhere|neither)\b|^no (?:part|area|region|place)s?\b"
    r"|^(?:there (?:is|are|was|were|has been) no(?:ne|thing)?|no)\b"
    r"(?! (?:more|less|fewer|longer)\b)"
    r"|\bnothing (?:has |was |is )?(?:\w+ly )?(?:changed|different)\b"
    r"|\bno (?:\w+ ){0,2}(?:changes?|differences?)\b"
    r"|\b(?:scenes?|images?|dates?|area) (?:is|are|looks?|seems?|appears?|remains?) "
    r"(?:\w+ly )?(?:unchanged|identical|the same)\b"
    r"|^(?:unchanged|identical)$|(?:\bnot|n t) any (?:\w+ )?(?:changes?|differences?)\b"
    r"|\b(?:it|scene|image|area) (?:has|did)(?: not|n t) changed?\b"
)
_CLAUSE_END = re.compile(r"[,;:.]\s| (?:and|but|while|with|although) ")
_LEAD_IN = re.compile(
    r"(?:between|compar\w+|apart|aside|except|despite|although|overall|across|over|from)\b"
    r"|in (?:the|both) \w+ ?(?:image|picture|scene)?s?$|(?:the two|both) images show the same"
)
_ROWS = {"top": "top", "upper": "top", "north": "top"} | dict.fromkeys(
    ("bottom", "lower", "south"), "bottom"
)
_COLUMNS = {"left": "left", "west": "left", "right": "right", "east": "right"}
_DIRECTION = "|".join([*_ROWS, *_COLUMNS, "centre", "center", "central", "middle"])
_JOIN = r"(?: (?:part|half|end|portion) of the)? ?"
_PLACE = re.compile(rf"\b({_DIRECTION})(?:ern)?(?:{_JOIN}({_DIRECTION})(?:ern)?)?\b")
_NOT_A_PLACE = re.compile(
    r"\bon top of\b(?! the (?:scene|image|picture))|\bright angles?\b"
    r"|(?<!the )(?<!top )(?<!upper )(?<!bottom )(?<!lower )(?<!middle )"
    r"\bright (?:next|beside|by|along|after|before|up)\b"
    r"|\b(?:is|are|was|were|been|has|have|had) left\b|\blower (?:than|density|level)\b"
)
_AMOUNT_WORDS = {
    "tiny": "tiny|minimal|negligible|very small|very little|very minor",
    "small": "small|minor|limited|slight|little",
    "moderate": "moderate|medium|modest",
    "large": "large|extensive|substantial|considerable|widespread|major|significant",
    "most": "most of|most$|majority|greater part|(?:almost|nearly) (?:all|the entire|the whole)",
}
_AMOUNT = re.compile(
    r"(?P<percent>\d+(?:\.\d+)?) ?(?:%|per ?cent)|"
    + "|".join(rf"\b(?P<{amount}>{words})(?:ly)?\b" for amount, words in _AMOUNT_WORDS.items())
)
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_COUNT = re.compile(rf"\b(\d+|single|several|many|multiple|{'|'.join(_NUMBERS)})\b")
_NOT_A_COUNT = re.compile(r"\b(?:the )?two (?:images|dates|scenes|pictures)\b")
_NEGATION = re.compile(r"\b(?:not|\w+n t|unchanged|unaffected|except|rather than|stable)\b")
_OPTION = re.compile(r"(?:^|\s|\*)\(?[AB][).]")
_CHOICE = re.compile(
    r"^\W*([A-Ha-h])(?:\W*$|\))|\(([A-Ha-h])\)"
    r"|(?<![\w'-])(?:([B-H])(?![\w'-])|(A)(?= is\b|[).:,\n]|$))"
)
_YES_OR_NO = re.compile(r"\byes\b|\bno\b(?=\s*(?:[^\w\s]|$|\n))", re.IGNORECASE)
_ASKS_YES_OR_NO = re.compile(r"(?:is|are|was|were|has|have|had|do|does|did|can|could)\b")


def _plain(text: str) -> str:
    """Lower-case words and numbers, one space apart."""
    return " ".join(re.findall(r"\d+\.\d+|[^\W_]+|%", text.lower()))


def _first(match: re.Match[str] | None, plain: str) -> re.Match[str] | str | None:
    """`NONE` where the text denies change before it makes the matched claim."""
    denial = _NO_CHANGE.search(plain)
    return NONE if denial and (not match or denial.start() <= match.start()) else match


def read_yes_or_no(text: str) -> str | None:
    """The first yes or no that stands alone, or a denial that opens the text."""
    plain = _plain(text)
    if _NO_CHANGE.match(plain) and not plain.startswith(("no idea", "no way to")):
        return "no"
    match = _YES_OR_NO.search(text)
    return match[0].lower() if match else None


def read_whether(text: str) -> bool | None:
    """Whether a description reports change: it does unless it opens by denying that.

    "A road is built, with no other change" reports it. An empty text says neither.
    """
    clauses = [plain for clause in _CLAUSE_END.split(text) if (plain := _plain(clause))]
    main = next((clause for clause in clauses if not _LEAD_IN.match(clause)), " ".join(clauses))
    if not main:
        return None
    return _NO_CHANGE.search(main) is None or bool(re.search(r"\bbut now\b", text))


def read_choice(text: str) -> str | None:
    """The first option letter that stands alone. The article "a" is not one."""
    match = _CHOICE.search(text.replace("*", "").strip())
    return next(filter(None, match.groups())).upper() if match else None


def read_label(text: str) -> str | None:
    return re.sub(r"^(?:an?|the) ", "", _plain(text)) or None


def read_place(text: str) -> str | None:
    """One of `facts.PLACES`, or `NONE`."""
    plain = _NOT_A_PLACE.sub("", _plain(text))
    match = _first(_PLACE.search(plain), plain)
    if not isinstance(match, re.Match):
        return match
    row = next((_ROWS[word] for word in match.groups() if word in _ROWS), "")
    column = next((_COLUMNS[word] for word in match.groups() if word in _COLUMNS), "")
    return f"{row} {column}".strip() or "centre"


def read_amount(text: str) -> str | None:
    """One of `facts.AMOUNTS`, or `NONE`. A percentage is read as its band."""
    plain = re.sub(r"\bmost of the change\b", "", _plain(text))
    # "A large warehouse covers 3%": a figure is about the scene, and an adjective may not be.
    figure = next((found for found in _AMOUNT.finditer(plain) if found["percent"]), None)
    match = _first(figure or _AMOUNT.search(plain), plain)
    if not isinstance(match, re.Match):
        return match
    return amount_of(float(match["percent"]) / 100) if match["percent"] else match.lastgroup


def read_count(text: str) -> str | None:
    """A number as digits, "several", or `NONE`."""
    plain = _NOT_A_COUNT.sub("", _plain(text))
    match = _first(_COUNT.search(plain), plain)
    if not isinstance(match, re.Match):
        return match
    word = "one" if match[1] == "single" else match[1]
    if word not in _NUMBERS and not word.isdigit():
        return "several"
    return (word if word.isdigit() else str(_NUMBERS.index(word))).lstrip("0") or NONE


@dataclass(frozen=True, slots=True)
class Check:
    """How to read answers to one question, and the claim that its reference makes."""

    read: Reader
    expected: str

    def passes(self, answer: str) -> bool:
        return self.read(answer) == self.expected


def check_for(question: Question) -> Check | None:
    """The check for a question, or None where its reference makes no checkable claim."""
    for read in _readers(question):
        if (expected := read(question.answer)) is not None:
            is_sure = question.origin == "rule" or _is_sole_claim(read, question.answer)
            return Check(read, expected) if is_sure else None
    return None


def _is_sole_claim(read: Reader, text: str) -> bool:
    """Whether free text makes one plain claim. A misread reference would invert the verdict."""
    patterns: dict[object, re.Pattern[str]] = {
        read_place: _PLACE, read_amount: _AMOUNT, read_count: _COUNT,
    }  # fmt: skip
    if read not in patterns:
        return True
    plain = _NOT_A_COUNT.sub("", _NOT_A_PLACE.sub("", _plain(text)))
    claimed = {read(match[0]) for match in patterns[read].finditer(plain)}
    if not claimed:
        return True
    return len(claimed) == 1 and not (_NO_CHANGE.search(plain) or _NEGATION.search(plain))


def asked_for(question: Question) -> list[Reader]:
    """The claims that a question calls for, by its wording and kind alone."""
    asked, readers = _plain(question.text), list[Reader]()
    if len(_OPTION.findall(question.text)) >= 2:
        readers.append(read_choice)
    if _ASKS_YES_OR_NO.match(asked):
        readers.append(read_yes_or_no)
    if "how many" in asked or question.kind == "count":
        readers.append(read_count)
    elif question.kind == "magnitude" or re.search(r"\bhow (?:much|large|extensive)\b", asked):
        readers.append(read_amount)
    elif question.kind == "location" or re.search(r"^where\b|\bwhich (?:side|half)\b", asked):
        readers.append(read_place)
    return readers


def _readers(question: Question) -> list[Reader]:
    readers = asked_for(question)
    if re.match(r"\W*(yes|no)\s*([,.;:!]|$)", question.answer, re.I):
        readers.insert(read_choice in readers, read_yes_or_no)
    if len(question.answer.split()) <= LABEL_WORDS:
        # A coded label such as "10_to_20" is compared whole, not mined for a number.
        readers.insert(0 if "_" in question.answer else len(readers), read_label)
    return readers
