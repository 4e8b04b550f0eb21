"""These words tell the role of a folder or a file, whatever their case and punctuation.

- `before`: A, T1, time1, date1, im1, img1, image1, before, pre, pre_event, prev, old.
- `after`: B, T2, time2, date2, im2, img2, image2, after, post, post_event, curr, new.
- `mask`: label(s), mask(s), target(s), gt, ground_truth, change, change_mask(s), change_label, cm,
  OUT, ref.
- `before_cover` and `after_cover`: label1 and label2, labelA and labelB, or labels/T1 and
  labels/T2.
- `train`, `val` and `test`: also training, valid, validation and testing.

`data.folders.ROLE` replaces the usual words of that role. Of a list, the first that exists is used.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator

from changewise.data_modules.files.folders import SPLIT_NAMES
from changewise.records import SPLITS
from changewise.settings import Settings

Role = Literal["before", "after", "mask", "before_cover", "after_cover"]

DATES: tuple[Role, ...] = ("before", "after")
#: A year, with or without a month, a day and a time. 2048 is more often an offset than a year.
DATE = re.compile(
    r"(?<![^\W_])(?:19\d\d|20[0-3]\d)"
    r"(?:([-_.]?)(?:0[1-9]|1[0-2])\1(?:0[1-9]|[12]\d|3[01])(?:t\d{6}z?)?|-(?:0[1-9]|1[0-2]))?"
    r"(?![^\W_])",
    re.IGNORECASE,
)


def _combine(starts: str, ends: str, separator: str = "_") -> list[str]:
    return [start + separator + end for start in starts.split() for end in ends.split()]


def _date_words(words: str, age: str, number: str, letter: str) -> list[str]:
    """Numbers take no separator, since `img_1` in a file's name is a counter."""
    images = "im img imgs image images"
    return [
        *f"{words} {age} {letter}".split(),
        *_combine(words, "disaster event flood fire change image images img"),
        *_combine(f"t time date {images}", number, separator=""),
        *_combine(f"time date {images}", letter),
        *_combine(images, f"{words} t{number}"),
    ]


def _cover_words(number: str, marks: str) -> list[str]:
    nouns = "label labels mask masks gt cover land_cover"
    numbered = _combine(nouns, number, separator="")
    return [*numbered, *_combine(nouns, marks), *_combine(f"{number} {marks}", "cover")]


_MASK_WORDS = (
    "label labels mask masks gt ground_truth target targets change_mask change_masks change_label "
    "change_labels change_map change_maps cd_label gt_cd truth annotation annotations "
    "change changes cm out ref reference"
)
_USUAL: dict[Role, Sequence[str]] = {
    "before": _date_words("before pre prev", "old", "1", "a"),
    "after": _date_words("after post curr", "new", "2", "b"),
    "mask": _MASK_WORDS.split(),
    "before_cover": _cover_words("1", "a t1 before pre"),
    "after_cover": _cover_words("2", "b t2 after post"),
}
#: Words that are as often part of a name, and so count only at its start or end.
_WEAK = {"a", "b", "old", "new", "prev", "curr"}
_WEAK |= {"change", "changes", "cm", "out", "ref", "reference"}
#: What is often run together with a split's word.
_FILLER = re.compile(r"^(?:list|split)|(?:data)?(?:set|data|list|split|ids|images)$", re.IGNORECASE)


def _as_names(value: object) -> list[str]:
    """Accept one name, and a year that the command line turned into a number."""
    return [str(name) for name in (value if isinstance(value, list | tuple) else [value])]


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)] | None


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


def remove(stem: str, match: re.Match[str]) -> str:
    """Take a match out of a name, and one of the separators around it."""
    head, tail = stem[: match.start()], stem[match.end() :]
    return (head + tail.lstrip("-_. ") if head[-1:] in "-_. " else head + tail).strip("-_. ")


class Vocabulary:
    """Reads roles and splits off names."""

    def __init__(self, names: FolderNames) -> None:
        self._chosen = chosen = names.model_dump(exclude_none=True)
        # The user's words come last, to win over the same word in another role's usual list.
        order = sorted(_USUAL, key=lambda role: role in chosen)
        words = {role: chosen.get(role, _USUAL[role]) for role in order}
        self._roles = {squeeze(word): role for role in words for word in words[role]}
        self._affixes = {role: _affix_pattern(words[role]) for role in words}
        self._splits: dict[str, str] = {}
        for split in SPLITS:
            usual = [word for word, meaning in SPLIT_NAMES.items() if meaning == split]
            self._splits |= {squeeze(word): split for word in chosen.get(split, usual)}

    def role(self, name: str) -> Role | None:
        """The role of a folder or file that is called by a role's word and nothing else."""
        return self._roles.get(squeeze(name))

    def split(self, name: str | None) -> str | None:
        return self._splits.get(squeeze(name or ""))

    def split_word(self, name: str) -> str | None:
        """The word in a name such as `TestData` or `val_ids`, if it names just one split."""
        parts = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
        parts += [letters for part in parts for letters in re.findall(r"\D+", part)]
        words = (_FILLER.sub("", part) for part in parts)
        found = {split: word for word in words if (split := self.split(word))}
        return found.popitem()[1] if len(found) == 1 else None

    def split_in(self, name: str) -> str | None:
        return self.split(name) or self.split(self.split_word(name))

    def rank(self, role: Role, name: str) -> int:
        """Where the user's list puts this name. The usual names have no order."""
        chosen = [squeeze(word) for word in self._chosen.get(role, ())]
        return chosen.index(squeeze(name)) if squeeze(name) in chosen else 0

    def date_in(self, stem: str, weak: bool = True) -> Role | None:
        """The date that an affix gives. In `new_york_pre`, the weak word gives way."""
        for allow_weak in (False, weak):
            if found := [date for date in DATES if self._affix(date, stem, allow_weak)]:
                return found[0] if len(found) == 1 else None
        return None

    def role_in(self, stem: str) -> Role | None:
        """The role that an affix gives. `x_post_mask` is a mask, and `change_7_post` is not."""
        date = self.date_in(stem)
        return "mask" if self._affix("mask", stem, weak=not date) else date

    def strip(self, role: Role, stem: str) -> str:
        """A name without its role's affix. A label may also carry the affix of a date."""
        if self.role(stem) == role:
            return ""
        for part in (role,) if role in DATES else (role, "mask", self.date_in(stem, weak=False)):
            if part and (match := self._affix(part, stem)):
                stem = remove(stem, match)
        return stem

    def _affix(self, role: Role, stem: str, weak: bool = True) -> re.Match[str] | None:
        """The role's last word in a name. A `weak` one counts if there is no other."""
        matches = list(self._affixes[role].finditer(stem))
        found = [match for match in matches if match[0].lower() not in _WEAK]
        if weak and not found:
            found = [match for match in matches if _is_at_an_end(match)]
        return found[-1] if found else None


def _affix_pattern(words: Iterable[str]) -> re.Pattern[str]:
    """Match a whole word: `pre` in `pre_7` and `pre7` but not `preview`, and `t1` not in `t12`."""
    spellings = [
        r"[-_. ]?".join(parts) + (r"(?!\d)" if parts[-1][-1].isdigit() else "")
        for word in sorted(words, key=len, reverse=True)
        if (parts := re.findall(r"[^\W_]+", word))
    ]
    choice = "|".join(spellings) or "(?!)"
    return re.compile(rf"(?<![^\W\d_])(?:{choice})(?![^\W\d_])", re.IGNORECASE)


def _is_at_an_end(match: re.Match[str]) -> bool:
    head, tail = match.string[: match.start()], match.string[match.end() :]
    return not (head and tail) and not (head[-1:] + tail[:1]).isalnum()
