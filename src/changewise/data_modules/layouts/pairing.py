"""Files are paired by name, never by order or by elimination. Extensions need not agree.

The first rule that gives exactly one partner decides. The names agree:

1. exactly;
2. apart from case, separators and leading zeros, as in `Tile-007` and `tile_7`;
3. without their dates, as in `2019_tile7` and `2021-05-03_tile7`;
4. without the word for their role, as in `S2_before_0001` and `S2_0001_mask`;
5. without both, as in `x_pre_2019` and `x_post_2021`.

If other files pair exactly with a word or a number in that position, it counts as part of the name.
So if `tile_7` pairs with `tile_7`, then `tile_1999` never pairs with `tile_2001`.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from changewise.data_modules.layouts.names import DATE, DATES, Role, Vocabulary, fold, remove

#: What each rule ignores in a name. Dates go before role words, so that a_2019 finds a_2021 while
#: `a` is still part of its name.
_RULES: tuple[set[str], ...] = (
    set(),
    {"spelling"},
    {"spelling", "dates"},
    {"spelling", "roles"},
    {"spelling", "dates", "roles"},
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
    singles = {role: [Match(path.stem, {role: path}) for path in files[role]] for role in files}
    matches = singles.pop("before", [])
    matches += _join(matches, "after", singles.pop("after", []), words)
    left_over = []
    for role, labels in singles.items():
        # A label called only `mask` or the like belongs to the one pair beside it.
        if len(matches) == len(labels) == 1 and words.role(labels[0].name):
            matches[0].files |= labels[0].files
        else:
            left_over += _join(matches, role, labels, words)
    return matches, left_over


def _join(matches: list[Match], role: Role, singles: list[Match], words: Vocabulary) -> list[Match]:
    """Add each single file to the one match of its name. Gives the files left over."""
    waiting = dict.fromkeys(singles)
    joined: dict[Match, set[str]] = {}  # Each with the rule that joined it.
    for rule in _RULES:
        if not waiting or _cuts_agreed_names(rule, joined, words):
            continue
        # If tile_7 pairs as it is, the 1999 of tile_1999 is a counter and not a year.
        exact = [match for match in joined if not joined[match]] if rule - {"spelling"} else []
        exact_forms = {_form(path.stem) for match in exact for path in match.files.values()}
        known = _index(matches, rule, words)
        for key, rivals in _index(singles, rule, words).items():
            free = [match for match in known[key] if match not in joined]
            left = [single for single in rivals if single in waiting]
            if not (free and left):
                continue
            # Files that are already joined still count as rivals: elimination would be a guess.
            if len(rivals) > 1 or len(known[key]) > 1:
                for match in (*free, *left):
                    match.unsure.add(role)
            elif _form(left[0].name) not in exact_forms:
                match, single = free[0], left[0]
                if role == "after":
                    match.name = _shorten("before", match.name, rule, words)
                match.files |= single.files
                match.unsure.discard(role)
                joined[match] = rule
                del waiting[single]
    return list(waiting)


def _cuts_agreed_names(rule: set[str], joined: Mapping[Match, set[str]], words: Vocabulary) -> bool:
    """Whether a rule would cut from names that agreed with that part left in: it is no affix."""
    return any(
        _shorten(role, path.stem, rule - used, words) != path.stem
        for match, used in joined.items()
        for role, path in match.files.items()
    )


def _form(stem: str) -> str:
    return re.sub(r"\d+", "0", stem)


def _index(matches: Sequence[Match], rule: set[str], words: Vocabulary) -> dict[str, list[Match]]:
    """The matches by name under a rule. One with dates goes by their names, not its labels'."""
    index = defaultdict(list)
    for match in matches:
        files = {role: path for role, path in match.files.items() if role in DATES} or match.files
        names = {_shorten(role, path.stem, rule, words) for role, path in files.items()}
        for key in set(map(_normalise, names)) if "spelling" in rule else names:
            index[key].append(match)
    return index


def _shorten(role: Role, stem: str, rule: set[str], words: Vocabulary) -> str:
    if "roles" in rule:
        stem = words.strip(role, stem)
    while "dates" in rule and (date := DATE.search(stem)):
        stem = remove(stem, date)
    return stem


def _normalise(stem: str) -> str:
    """A name without case, choice of separator, leading zeros or macOS's split accents."""
    parts = re.findall(r"\d+(?:\.\d+)?|(?<![^\W_])-|[^-_. \d]+", fold(stem))
    return " ".join(part.lstrip("0") or "0" for part in parts)
