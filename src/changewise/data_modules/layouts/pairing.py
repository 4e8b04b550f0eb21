"""Matching files by name: exact names first, then looser readings that leave no doubt."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from changewise.data_modules.layouts.names import DATE, DATES, Role, Vocabulary, cut

#: How loosely a name is read: as it is, then without case and padding, role words, and dates.
_EXACT, _SPELLING, _ROLES, _DATES = range(4)


@dataclass(slots=True, eq=False)
class Match:
    """Files that belong together, and the name they share."""

    name: str
    files: dict[Role, Path]
    #: Roles for which several files fitted equally well.
    unsure: set[Role] = field(default_factory=set)


def pair_files(
    files: Mapping[Role, Sequence[Path]], words: Vocabulary
) -> tuple[list[Match], list[Match]]:
    """Give a match for each pair or lone date, and one for each label that fits none."""
    singles = {
        role: [Match(path.stem, {role: path}) for path in paths] for role, paths in files.items()
    }
    matches = singles.pop("before", [])
    matches += _join(matches, singles.pop("after", []), words)
    return matches, [left for labels in singles.values() for left in _join(matches, labels, words)]


def _join(matches: list[Match], singles: list[Match], words: Vocabulary) -> list[Match]:
    """Add each single file to the one match of its name. Gives the files left over."""
    waiting, taken = dict.fromkeys(singles), set[Match]()
    exact: list[Match] = []
    for level in (_EXACT, _SPELLING, _ROLES, _DATES):
        if not waiting or (level > _SPELLING and _alters(exact, level, words)):
            continue
        shapes = {_shape(single.name) for single in exact} if level > _SPELLING else set()
        # Files that are already joined still count as rivals: elimination would be a guess.
        known = _index(matches, level, words)
        for key, rivals in _index(singles, level, words).items():
            fitting = known.get(key, [])
            if len(rivals) != 1 or len(fitting) != 1:
                _mark_unsure([m for m in fitting if m not in taken], rivals, waiting)
            elif rivals[0] in waiting and fitting[0] not in taken:
                if shapes and _shape(rivals[0].name) in shapes:
                    continue
                _add(fitting[0], rivals[0], level, words)
                del waiting[rivals[0]]
                taken.add(fitting[0])
                exact += rivals if level == _EXACT else []
    return _join_sole(matches, list(waiting), words) if len(singles) == 1 else list(waiting)


def _join_sole(matches: list[Match], left: list[Match], words: Vocabulary) -> list[Match]:
    """A label called only `mask` or the like belongs to the one pair beside it."""
    if len(matches) == len(left) == 1:
        ((role, path),) = left[0].files.items()
        if role not in DATES and words.role(path.stem):
            matches[0].files[role] = path
            return []
    return left


def _add(match: Match, single: Match, level: int, words: Vocabulary) -> None:
    if "after" in single.files:
        match.name = _read("before", match.files["before"].stem, level, words)
    match.files |= single.files
    match.unsure -= single.files.keys()


def _mark_unsure(free: list[Match], rivals: list[Match], waiting: Mapping[Match, None]) -> None:
    if free and (left := [single for single in rivals if single in waiting]):
        for match in (*free, *left):
            match.unsure.update(left[0].files)


def _alters(exact: Sequence[Match], level: int, words: Vocabulary) -> bool:
    """Whether this level would cut from names that agree as they are: it cuts no affix, then."""
    files = (item for single in exact for item in single.files.items())
    return any(_read(role, path.stem, level, words) != path.stem for role, path in files)


def _shape(stem: str) -> str:
    """If tile_7 pairs as it is, the 1999 of tile_1999 is a counter and not a year."""
    return re.sub(r"\d+", "0", stem)


def _index(matches: Sequence[Match], level: int, words: Vocabulary) -> dict[str, list[Match]]:
    index = defaultdict(list)
    for match in matches:
        dates = {role: path for role, path in match.files.items() if role in DATES}
        names = {_read(role, p.stem, level, words) for role, p in (dates or match.files).items()}
        for key in names if level == _EXACT else set(map(_plain, names)):
            index[key].append(match)
    return index


def _read(role: Role, stem: str, level: int, words: Vocabulary) -> str:
    if level >= _ROLES:
        stem = words.strip(role, stem)
    while level >= _DATES and (date := DATE.search(stem)):
        stem = cut(stem, date)
    return stem


def _plain(stem: str) -> str:
    """A name without case, choice of separator, leading zeros or macOS's split accents."""
    parts = re.findall(
        r"\d+|(?<![^\W_])-|[^-_. \d]+", unicodedata.normalize("NFC", stem).casefold()
    )
    return " ".join(part.lstrip("0") or "0" for part in parts)
