"""Matching files by name: exact names first, then looser readings that leave no doubt."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from pathlib import Path

from changewise.data_modules.layouts.names import DATE, DATES, Role, Vocabulary, cut, fold


class _Ignore(Flag):
    """What a reading of a name leaves out."""

    NOTHING = 0
    SPELLING = auto()
    DATES = auto()
    ROLES = auto()


#: Dates go before role words, so that a_2019 finds a_2021 while `a` is still part of its name.
_READINGS = (
    _Ignore.NOTHING,
    _Ignore.SPELLING,
    _Ignore.SPELLING | _Ignore.DATES,
    _Ignore.SPELLING | _Ignore.ROLES,
    _Ignore.SPELLING | _Ignore.DATES | _Ignore.ROLES,
)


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
    waiting, joined = dict.fromkeys(singles), dict[Match, _Ignore]()
    for reading in _READINGS:
        if not waiting or _cuts_names(joined, reading, words):
            continue
        shapes = _exact_shapes(joined) if reading & ~_Ignore.SPELLING else set()
        # Files that are already joined still count as rivals: elimination would be a guess.
        known = _index(matches, reading, words)
        for key, rivals in _index(singles, reading, words).items():
            fitting = known.get(key, [])
            free, left = (
                [m for m in fitting if m not in joined],
                [s for s in rivals if s in waiting],
            )
            if not (free and left):
                continue
            if len(rivals) > 1 or len(fitting) > 1:
                for match in (*free, *left):
                    match.unsure.update(left[0].files)
            elif not shapes or _shape(left[0].name) not in shapes:
                _add(free[0], left[0], reading, words)
                joined[free[0]] = reading
                del waiting[left[0]]
    return _join_sole(matches, list(waiting), words) if len(singles) == 1 else list(waiting)


def _join_sole(matches: list[Match], left: list[Match], words: Vocabulary) -> list[Match]:
    """A label called only `mask` or the like belongs to the one pair beside it."""
    if len(matches) == len(left) == 1:
        ((role, path),) = left[0].files.items()
        if role not in DATES and words.role(path.stem):
            matches[0].files[role] = path
            return []
    return left


def _add(match: Match, single: Match, reading: _Ignore, words: Vocabulary) -> None:
    if "after" in single.files:
        match.name = _read("before", match.files["before"].stem, reading, words)
    match.files |= single.files
    match.unsure -= single.files.keys()


def _cuts_names(joined: Mapping[Match, _Ignore], reading: _Ignore, words: Vocabulary) -> bool:
    """Whether a reading would cut from names that agreed with that part left in: it is no affix."""
    return any(
        _read(role, path.stem, reading & ~used, words) != path.stem
        for match, used in joined.items()
        for role, path in match.files.items()
    )


def _exact_shapes(joined: Mapping[Match, _Ignore]) -> set[str]:
    """If tile_7 pairs as it is, the 1999 of tile_1999 is a counter and not a year."""
    exact = (match for match, used in joined.items() if not used)
    return {_shape(path.stem) for match in exact for path in match.files.values()}


def _shape(stem: str) -> str:
    return re.sub(r"\d+", "0", stem)


def _index(matches: Sequence[Match], reading: _Ignore, words: Vocabulary) -> dict[str, list[Match]]:
    index = defaultdict(list)
    for match in matches:
        dates = {role: path for role, path in match.files.items() if role in DATES}
        names = {_read(role, p.stem, reading, words) for role, p in (dates or match.files).items()}
        for key in set(map(_plain, names)) if reading else names:
            index[key].append(match)
    return index


def _read(role: Role, stem: str, reading: _Ignore, words: Vocabulary) -> str:
    if _Ignore.ROLES in reading:
        stem = words.strip(role, stem)
    while _Ignore.DATES in reading and (date := DATE.search(stem)):
        stem = cut(stem, date)
    return stem


def _plain(stem: str) -> str:
    """A name without case, choice of separator, leading zeros or macOS's split accents."""
    parts = re.findall(r"\d+(?:\.\d+)?|(?<![^\W_])-|[^-_. \d]+", fold(stem))
    return " ".join(part.lstrip("0") or "0" for part in parts)
