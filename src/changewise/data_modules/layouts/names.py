"""The words that tell a folder's or a file's role, and the setting that replaces them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator

from changewise.data_modules.files.folders import SPLIT_NAMES
from changewise.records import SPLITS
from changewise.settings import Settings

Role = Literal["before", "after", "mask", "before_cover", "after_cover"]

DATES: tuple[Role, ...] = ("before", "after")
COVER_OF: dict[Role, Role] = {"before": "before_cover", "after": "after_cover"}
#: A year, with or without a month, a day and a time. 2048 is more often an offset than a year.
DATE = re.compile(
    r"(?<![^\W_])(?:19\d\d|20[0-3]\d)"
    r"(?:([-_.]?)(?:0[1-9]|1[0-2])\1(?:0[1-9]|[12]\d|3[01])(?:t\d{6}z?)?|-(?:0[1-9]|1[0-2]))?"
    r"(?![^\W_])",
    re.IGNORECASE,
)


def _date_words(words: str, marks: str) -> list[str]:
    word, prefix, other = words.split()
    events = ("disaster", "event", "flood", "fire", "change", "image", "images", "img", "")
    nouns = ("t", "time", "date", "im", "img", "imgs", "image", "images")
    number, letter = marks.split()
    return [
        *(f"{start}_{event}" for start in (word, prefix) for event in events),
        *(f"{noun}_{mark}" for noun in nouns for mark in (number, letter) if noun + mark != "ta"),
        *(f"{noun}_{end}" for noun in nouns[3:] for end in (word, prefix, f"t{number}")),
        letter,
        other,
    ]


def _cover_words(marks: str) -> list[str]:
    nouns = ("label", "labels", "mask", "masks", "gt", "cover", "land_cover")
    words = [f"{noun}_{mark}" for noun in nouns for mark in marks.split()]
    return [*words, *(f"{mark}_cover" for mark in marks.split())]


_MASK_WORDS = (
    "label labels mask masks gt ground_truth target targets change_mask change_masks change_label "
    "change_labels change_map change_maps cd_label gt_cd truth annotation annotations "
    "change changes cm out ref reference"
)
_USUAL: dict[Role, list[str]] = {
    "before": _date_words("before pre old", "1 a"),
    "after": _date_words("after post new", "2 b"),
    "mask": _MASK_WORDS.split(),
    "before_cover": _cover_words("1 a t1 before pre"),
    "after_cover": _cover_words("2 b t2 after post"),
}
#: Words that are as often part of a name, and so count only at its start or end.
_WEAK = {"a", "b", "old", "new", "change", "changes", "cm", "out", "ref", "reference"}
#: What is often run together with a split's word.
_FILLER = re.compile(r"^(?:list|split)|(?:data)?(?:set|data|list|split|ids|images)$", re.IGNORECASE)


def _as_names(value: object) -> object:
    """Accept one name, and a year that the command line turned into a number."""
    if value is None:
        return None
    return [str(name) for name in (value if isinstance(value, list | tuple) else [value])]


Names = Annotated[tuple[str, ...] | None, BeforeValidator(_as_names)]


class FolderNames(Settings):
    """What each role and split is called. None means the usual names; of a list, the first wins."""

    before: Names = None
    after: Names = None
    mask: Names = None
    before_cover: Names = None
    after_cover: Names = None
    train: Names = None
    val: Names = None
    test: Names = None


def fold(name: str) -> str:
    """A name as Windows and macOS compare it: without case, however its accents are stored."""
    return unicodedata.normalize("NFC", name).casefold()


def squeeze(name: str) -> str:
    """A name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", fold(name))


class Vocabulary:
    """Reads roles and splits off names."""

    def __init__(self, names: FolderNames) -> None:
        self.names = names
        words = {role: _or(getattr(names, role), usual) for role, usual in _USUAL.items()}
        # The user's words come last, to win over the same word in another role's usual list.
        order = sorted(words, key=lambda role: getattr(names, role) is not None)
        self._roles = {squeeze(word): role for role in order for word in words[role]}
        self._affixes = {role: _affix_pattern(words[role]) for role in order}
        self._splits = {
            squeeze(word): split
            for split in SPLITS
            for word in _or(
                getattr(names, split), [w for w, s in SPLIT_NAMES.items() if s == split]
            )
        }

    def role(self, name: str) -> Role | None:
        """The role of a folder or file that is called by a role's word and nothing else."""
        return self._roles.get(squeeze(name))

    def split(self, name: str) -> str | None:
        return self._splits.get(squeeze(name))

    def split_word(self, name: str) -> str | None:
        """The word in a name such as `TestData` or `val_ids`, if it names just one split."""
        parts = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
        words = [*parts, *(run for part in parts for run in re.findall(r"\D+", part))]
        found = {self.split(word): word for word in (_FILLER.sub("", word) for word in words)}
        found.pop(None, None)
        return next(iter(found.values())) if len(found) == 1 else None

    def split_in(self, name: str) -> str | None:
        return self.split(name) or self.split(self.split_word(name) or "")

    def rank(self, role: Role, name: str) -> int:
        """Where the user's list puts this name. The usual names have no order."""
        chosen = [squeeze(word) for word in getattr(self.names, role) or ()]
        return chosen.index(squeeze(name)) if squeeze(name) in chosen else 0

    def date_in(self, stem: str) -> Role | None:
        """The date that an affix gives. In `new_york_pre`, the surer word counts."""
        found = {role: self._strength(role, stem) for role in DATES}
        return None if found["before"] == found["after"] else max(found, key=found.__getitem__)

    def sure_date_in(self, stem: str) -> Role | None:
        """The date in a label's name, where `_a` or `new_` is more likely part of the name."""
        date = self.date_in(stem)
        return date if date and self._strength(date, stem) > 1 else None

    def role_in(self, stem: str) -> Role | None:
        """The role that an affix gives. `x_post_mask` is a mask, and `change_7_post` is not."""
        date, mask = self.date_in(stem), self._strength("mask", stem)
        return "mask" if mask > (1 if date else 0) else date

    def strip(self, role: Role, stem: str) -> str:
        """A name without its role's affix. A label may also carry the affix of a date."""
        if self.role(stem) == role:
            return ""
        date = None if role in DATES else self.sure_date_in(stem)
        for part in (role,) if role in DATES else (role, "mask", date):
            if part and (matches := self._matches(part, stem)):
                stem = cut(stem, matches[-1])
        return stem

    def _matches(self, role: Role, stem: str) -> list[re.Match[str]]:
        """The role's words in a name, the surest last."""
        found = self._affixes[role].finditer(stem)
        kept = [m for m in found if not _is_weak(m) or _stands_apart(m)]
        return sorted(kept, key=lambda match: not _is_weak(match))

    def _strength(self, role: Role, stem: str) -> int:
        matches = self._matches(role, stem)
        return 2 - _is_weak(matches[-1]) if matches else 0


def cut(stem: str, match: re.Match[str]) -> str:
    """Take a match out of a name, and one of the separators around it."""
    head, tail = stem[: match.start()], stem[match.end() :]
    return (head + tail.lstrip("-_. ") if head[-1:] in "-_. " else head + tail).strip("-_. ")


def _or(chosen: Iterable[str] | None, usual: list[str]) -> list[str]:
    return usual if chosen is None else list(chosen)


def _affix_pattern(words: Iterable[str]) -> re.Pattern[str]:
    """Match a whole word: `pre` in `pre_7` and `pre7` but not `preview`, and `t1` not in `t12`."""
    spellings = [
        r"[-_. ]?".join(parts) + (r"(?!\d)" if parts[-1][-1].isdigit() else "")
        for word in sorted(words, key=len, reverse=True)
        if (parts := re.findall(r"[^\W_]+", word)) and not re.fullmatch(r"\w+_[12]", word)
    ]
    # `img_1` is a counter in a file's name, so numbered words count only when written as one.
    spellings += [rf"{squeeze(w)}(?!\d)" for w in words if re.fullmatch(r"\w+_[12]", w)]
    choice = "|".join(spellings) or "(?!)"
    return re.compile(rf"(?<![^\W\d_])(?:{choice})(?![^\W\d_])", re.IGNORECASE)


def _is_weak(match: re.Match[str]) -> bool:
    return match[0].lower() in _WEAK


def _stands_apart(match: re.Match[str]) -> bool:
    head, tail = match.string[: match.start()], match.string[match.end() :]
    return not (head and tail) and not (head[-1:] + tail[:1]).isalnum()
