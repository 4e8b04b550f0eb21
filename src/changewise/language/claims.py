"""Rules find the claim in a text: yes or no, a choice, a label, a place, an amount or a count.

Each rule takes the first claim of its form that the text does not negate, so a text gains nothing
by listing several.

The question and its reference decide whether a question is closed. The model's answer never does.

- If the reference opens with yes or no, the answer's first yes or no must match. An opening denial
  counts as no. If the question asks whether something stayed the same, "It is the same" counts as
  yes.
- If it is an option's letter, the answer's first letter of an option must match.
- If it is a bare count or place that was asked for, the first count or place must match. "Twelve"
  is 12, and "north-west" is the upper left.
- If it is another label of up to three words, the answer must be that label, apart from case,
  punctuation and a lead-in such as "It was mostly".
- If it is rule-generated and gives a place, an amount or a count, the first such claim must match.
  Amounts are compared by the bands of changed area.

An answer with no claim is wrong. Every other question is open, including one whose reference is a
free sentence about a place, an amount or a count.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from changewise.language.facts import NONE, amount_of
from changewise.language.writing import INDIC_WORD, UNSPACED, unmarked
from changewise.records import Question

Reader = Callable[[str], str | None]

#: A reference answer of at most this many words is a label.
LABEL_WORDS = 3

# Most patterns are matched against `_normalise`d text, in which "isn't" is "isn t".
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
    r"|in (?:the|both) \w+ ?(?:image|picture|scene)?s?$|(?:the 2|both) images show the same"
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
    r"\bright (?:next|beside|by|along|after|before|up|(?:in|at)(?= the (?:middle|cent)))\b"
    r"|\b(?:is|are|was|were|been|has|have|had) left\b|\blower (?:than|density|level)\b"
)
_AMOUNT_WORDS = {
    "tiny": "tiny|minimal|negligible|very small|very little|very minor",
    "small": "small|minor|limited|slight|little",
    "moderate": "moderate|medium|modest",
    "large": "large|extensive|substantial|considerable|widespread|major|significant",
    "most": "most of|most$|majority|greater part|(?:almost|nearly) (?:all|the entire|the whole)",
}
_PERCENT = re.compile(r"(\d+(?:\.\d+)?) ?(?:%|per ?cent)")
_AMOUNT = re.compile(
    "|".join(rf"\b(?P<{amount}>{words})(?:ly)?\b" for amount, words in _AMOUNT_WORDS.items())
)
_NOT_AN_AMOUNT = re.compile(r"\bmost of the change\b")
_UNITS = (
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
)  # fmt: skip
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_VALUES = {word: n for n, word in enumerate(_UNITS)} | {w: 10 * n for n, w in enumerate(_TENS, 2)}
_SCALES = {"dozen": 12, "hundred": 100}
_TO_99 = rf"(?:(?:{'|'.join(_TENS)})(?: (?:{'|'.join(_UNITS[1:10])}))?|{'|'.join(_UNITS)})"
_NUMBER = re.compile(rf"\b(?:(?:{_TO_99}|a) (?:dozen|hundred(?:(?: and)? {_TO_99})?)|{_TO_99})\b")
_COUNT = re.compile(r"\b(?:\d+|single|several|many|multiple)\b")
_NOT_A_COUNT = re.compile(r"\b(?:2 (?:images|dates|scenes|pictures|photos)|1 of|no 1)\b")
#: A negation reaches to the next of these.
_NEGATION_END = re.compile(
    r"[,;:.!]\s|(?<=\?)\s|\n|\s[-\u2013]+\s|\u2014"
    r"| (?:(?<!where )(?<!thing )but|while|whereas|with|although|(?<!hundred )and) "
    r"| (?=not (?:in|on|at|the|an?)\b|rather than|instead of|except)",
    re.IGNORECASE,
)
_NEGATION = re.compile(
    r"\b(?:no|not|\w+n t)\b(?! (?:more|less|fewer|longer|only|just)\b)"
    r"|\b(?:none|nothing|neither|never|except|rather than|instead of|\w+(?:where|thing) but)\b"
    r"|\b(?:unchanged|unaffected|untouched|(?:is|was|stay\w*|remain\w*) (?:dry|the same))\b"
)
_OPTION = re.compile(r"(?:^|\s|\*)\(?[AB][).]")
_CHOICE = re.compile(
    r"^\W*([A-Ha-h])(?:\W*$|\))|\(([A-Ha-h])\)"
    r"|(?<![\w'-])(?:([B-H])(?![\w'-])|(A)(?= is\b|[).:,\n]|$))"
)
_NOT_A_CHOICE = re.compile(r"(?:\bnot|n't) (?:option )?\(?[A-H]\b\)?", re.IGNORECASE)
_YES_OR_NO = re.compile(r"\byes\b|\bno\b(?=\s*(?:[^\w\s]|$|\n))", re.IGNORECASE)
_DENIAL = re.compile(r"not (?:yet|at all|really)\b|(?:it|they) \w+(?: not|n t)\b")
_NO_DENIAL = re.compile(r"no (?:idea|doubt|way to)\b|it \w+(?: not|n t) (?:possible|clear|known)\b")
_OPENS_YES_OR_NO = re.compile(r"\W*(?:yes\b(?! and no\b)|no\s*(?:[^\w\s-]|- |$))", re.IGNORECASE)
_ASKS_YES_OR_NO = re.compile(r"(?:is|are|was|were|has|have|had|do|does|did|can|could)\b")
_ASKS_IF_SAME = re.compile(r"\b(?:unchanged|the same|identical|remain|stay)", re.IGNORECASE)
_LABEL_LEAD_IN = re.compile(
    r"^(?:(?:it|this|that|the answer) (?:is|was|became) )?(?:(?:mostly|mainly) )?(?:(?:an?|the) )?"
)
_BARE_PLACE = re.compile(
    rf"(?:(?:in|on|at) )?(?:the )?{_PLACE.pattern}(?: (?:corner|side|half|part|area))?"
)
_BARE_COUNT = re.compile(r"\d+(?: (?!or\b)[a-z]+)*")
_WORD = re.compile(rf"\d+\.\d+|{INDIC_WORD}|{UNSPACED.pattern}|(?:(?!{UNSPACED.pattern})[^\W_])+|%")
#: A plain yes or no that opens an answer in Chinese, Japanese or Thai.
_VERDICT = re.compile(
    r"^(?:(?P<yes>是的?|[有对對]|はい|ใช่)|(?P<no>否|不是?|[没沒]有|いいえ|ไม่(?:ใช่)?))"
    r" ?(?:[,.!。、]|$)"
)
_ENGLISH = re.compile(
    r"\b(?:the|and|with|has|have|were|there|this|new|nothing|no change|(?:un)?changed|same|built"
    r"|(?:appear|road|building|house|tree|field|flood)s?)\b",
    re.IGNORECASE,
)


def is_english(captions: Sequence[str]) -> bool:
    """Whether the readers here can be trusted with these. In other languages none denies change."""
    return 10 * sum(bool(_ENGLISH.search(text)) for text in captions) >= len(captions)


def _normalise(text: str) -> str:
    """Lower-case words and numbers, one space apart, with number words as digits."""
    text = re.sub(r"(?<=\d)(?:,(?=\d{3}\b)|\.0+\b)", "", text.lower())  # 1,200 and 12.0
    return _NUMBER.sub(_digits, " ".join(_WORD.findall(text)))


def _unmarked_answer(answer: str) -> str:
    return _VERDICT.sub(lambda word: f"{word.lastgroup}, ", unmarked(answer))


def _digits(number: re.Match[str]) -> str:
    total = 0
    for word in number[0].split():
        total = max(total, 1) * _SCALES[word] if word in _SCALES else total + _VALUES.get(word, 0)
    return str(total)


def _claim(
    text: str, claim: re.Pattern[str], idioms: re.Pattern[str]
) -> re.Match[str] | str | None:
    """The first match that is not negated, or `NONE` where the text denies change instead."""
    denied = None
    for clause in _NEGATION_END.split(text):
        plain = idioms.sub("", _normalise(clause))
        match = claim.search(plain)
        if match and clause.endswith("?"):  # "Is the left unchanged?" is about the left.
            return match
        if _NO_CHANGE.search(plain):
            if not match:
                return NONE
            denied = NONE  # "No change on the left" leaves the right open.
        elif match and not _NEGATION.search(plain):
            return match
    return denied


def read_yes_or_no(text: str) -> str | None:
    """The first yes or no that stands alone, or a denial that opens the text."""
    plain = _normalise(text)
    if (_NO_CHANGE.match(plain) or _DENIAL.match(plain)) and not _NO_DENIAL.match(plain):
        return "no"
    match = _YES_OR_NO.search(text)
    return match[0].lower() if match else None


def read_sameness(text: str) -> str | None:
    """Yes or no to "Is it the same?", where "Nothing has changed" is no denial."""
    if match := _YES_OR_NO.search(text):
        return match[0].lower()
    opening = _normalise(_CLAUSE_END.split(text)[0])
    if not re.search(r"\b(?:the same|unchanged|identical|nothing has changed)\b", opening):
        return None
    return "no" if re.search(r"(?:\bnot|n t|no longer)\b", opening) else "yes"


def read_whether(text: str) -> bool | None:
    """Whether a description reports change: it does unless it opens by denying that.

    "A road is built, with no other change" reports it. An empty text says neither.
    """
    clauses = [
        plain for clause in _CLAUSE_END.split(unmarked(text)) if (plain := _normalise(clause))
    ]
    main = next((clause for clause in clauses if not _LEAD_IN.match(clause)), " ".join(clauses))
    if not main:
        return None
    return _NO_CHANGE.search(main) is None or bool(re.search(r"\bbut now\b", text))


def read_choice(text: str) -> str | None:
    """The first option letter that stands alone. The article "a" is not one."""
    match = _CHOICE.search(_NOT_A_CHOICE.sub("", text.replace("*", "")).strip())
    return next(filter(None, match.groups())).upper() if match else None


def read_label(text: str) -> str | None:
    return _LABEL_LEAD_IN.sub("", _normalise(text)) or None


def read_place(text: str) -> str | None:
    """One of `facts.PLACES`, or `NONE`."""
    match = _claim(text, _PLACE, _NOT_A_PLACE)
    if not isinstance(match, re.Match):
        return match
    row = next((_ROWS[word] for word in match.groups() if word in _ROWS), "")
    column = next((_COLUMNS[word] for word in match.groups() if word in _COLUMNS), "")
    return f"{row} {column}".strip() or "centre"


def read_amount(text: str) -> str | None:
    """One of `facts.AMOUNTS`, or `NONE`. A percentage is read as its band."""
    # "A large warehouse covers 3%": a figure is about the scene, and an adjective may not be.
    if isinstance(figure := _claim(text, _PERCENT, _NOT_AN_AMOUNT), re.Match):
        return amount_of(float(figure[1]) / 100)
    match = _claim(text, _AMOUNT, _NOT_AN_AMOUNT)
    return match.lastgroup if isinstance(match, re.Match) else match


def read_count(text: str) -> str | None:
    """A number as digits, "several", or `NONE`."""
    match = _claim(text, _COUNT, _NOT_A_COUNT)
    if not isinstance(match, re.Match):
        return match
    word = "1" if match[0] == "single" else match[0]
    return (word.lstrip("0") or NONE) if word.isdigit() else "several"


@dataclass(frozen=True, slots=True)
class Check:
    """How to read answers to one question, and the claim that its reference makes."""

    read: Reader
    expected: str

    def passes(self, answer: str) -> bool:
        found = self.read(_unmarked_answer(answer))
        if self.read is read_count and self.expected == "several":  # rules count only to three
            return found not in (None, NONE, "1", "2", "3")
        return found == self.expected


def check_for(question: Question) -> Check | None:
    """The check for a closed question, or None where the reference settles no verdict."""
    answer = _unmarked_answer(question.answer)
    for read in _readers(question, answer):
        if (expected := read(answer)) is not None:
            return Check(read, expected)
    return None


def asked_for(question: Question) -> list[Reader]:
    """The claims that a question calls for, by its wording and kind alone."""
    asked, readers = _normalise(question.text), list[Reader]()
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


def _readers(question: Question, answer: str) -> list[Reader]:
    """The readers that cannot misread this reference, the most fitting first."""
    plain, signs = _normalise(answer), len(UNSPACED.findall(answer))
    # A Chinese word has about two characters.
    is_label = max(len(answer.split()), signs / 2) <= LABEL_WORDS
    if is_label and "_" in answer:  # a code such as "10_to_20" is not to be mined for a number
        return [read_label]
    # A free sentence may name several places or numbers, and means its own thing by "small".
    denies = bool(_NO_CHANGE.match(plain))
    is_safe: dict[object, object] = {
        read_choice: True,
        read_yes_or_no: is_label,
        read_place: is_label and (denies or _BARE_PLACE.fullmatch(plain)),
        read_count: is_label and (denies or _BARE_COUNT.fullmatch(plain)),
    }
    readers = [r for r in asked_for(question) if question.origin == "rule" or is_safe.get(r)]
    if _OPENS_YES_OR_NO.match(answer):
        readers.insert(read_choice in readers, read_yes_or_no)
    if _ASKS_IF_SAME.search(question.text):
        readers = [read_sameness if r is read_yes_or_no else r for r in readers]
    return [*readers, read_label] if is_label else readers
