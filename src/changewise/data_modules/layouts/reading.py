"""From a folder of images to pairs with ids, and everything that is wrong with it."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from changewise.data_modules.files.folders import name_some, natural_order
from changewise.data_modules.layouts.names import COVER_OF, DATES, FolderNames
from changewise.data_modules.layouts.pairing import Match, pair_files
from changewise.data_modules.layouts.search import Place, Search, search
from changewise.errors import ChangewiseError
from changewise.records import SPLITS, Pair, Problem


@dataclass(slots=True)
class Listing:
    """Each pair is its own scene. Its id is `split/site/name`, less the parts that say nothing."""

    splits: dict[str, list[Pair]] = field(default_factory=dict)
    #: False if no folder names a split, and every pair is in train for that reason.
    has_splits: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    #: The folders that hold a whole dataset each, if there are several.
    sets: list[str] = field(default_factory=list)

    @property
    def pairs(self) -> list[Pair]:
        return [pair for pairs in self.splits.values() for pair in pairs]

    def require_pairs(self) -> None:
        """Drop empty splits, and stop with the causes if none is left."""
        self.splits = {split: pairs for split, pairs in self.splits.items() if pairs}
        if not self.splits:
            causes = (problem.message for problem in self.problems)
            raise ChangewiseError("\n".join(["Found no pair of images.", *causes]))


def read_layout(root: Path, names: FolderNames) -> Listing:
    """Pair the images under `root`. There are no splits if it has no before and after images."""
    found = search(root, names)
    splits = _splits_of_places(found)
    pairs: dict[str, list[Pair]] = defaultdict(list)
    left_over: list[Match] = []
    for place, site in _sites(splits).items():
        matches, labels = pair_files(found.groups[place], found.words)
        left_over += [match for match in matches if not _has_dates(match)] + labels
        for match in filter(_has_dates, matches):
            own = [*site, match.name] if site or match.name else (root.name, *place.parts)[-1:]
            name = "/".join(filter(None, [place.split and splits[place], *own]))
            pairs[splits[place]].append(_pair(name, match))
    ordered = {
        split: sorted(pairs[split], key=lambda pair: natural_order(pair.id))
        for split in SPLITS
        if split in splits.values()
    }
    problems = [*found.problems, *_unpaired(left_over, root), *_repeated_ids(ordered, root)]
    problems += _unread(found, ordered, root)
    return Listing(ordered, any(p.split for p in splits), found.notes, problems, _sets(splits))


def read_published(root: Path, names: FolderNames) -> Listing:
    """Read one copy of a set with split folders, so that every id is `split/name`."""
    found = read_layout(root, names)
    if not found.has_splits:
        return Listing()
    found.require_pairs()
    for split, pairs in found.splits.items():
        if any(pair.id.count("/") > 1 for pair in pairs):
            places = dict.fromkeys(pair.before.parent.parent for pair in pairs)
            raise ChangewiseError(
                f"{name_some(places)} each look like the {split} split. "
                "Set data.root to the folder that holds the one you mean."
            )
    return found


def missing_labels(pairs: Sequence[Pair], root: Path, required: bool = False) -> list[Problem]:
    """Name the pairs without a label that others have, or without a mask if one is `required`."""
    problems = []
    for label, noun in {"mask": "mask", "cover": "land-cover map of each date"}.items():
        lacking = [pair for pair in pairs if not getattr(pair, label)]
        if lacking and (len(lacking) < len(pairs) or (required and label == "mask")):
            message = (
                f"{root} has no {noun} for {_name_files((p.before for p in lacking), root)}. "
                "Add the missing files, or move these pairs away."
            )
            problems.append(Problem("missing_partner", message, pairs=tuple(p.id for p in lacking)))
    return problems


def _splits_of_places(found: Search) -> dict[Place, str]:
    """Pairs outside every split folder are the training pairs, unless train has a folder."""
    named = {place: found.words.split(place.split or "") for place in found.groups}
    if "train" not in named.values():
        return {place: split or "train" for place, split in named.items()}
    outside = [found.groups[place] for place, split in named.items() if not split]
    if paths := [path for group in outside for date in DATES for path in group.get(date, ())]:
        message = (
            f"The images in {name_some(dict.fromkeys(path.parent for path in paths))} are in no "
            "split folder and are left out. Move them into train, val or test to use them."
        )
        found.problems.append(Problem("unread_file", message, serious=False))
    return {place: split for place, split in named.items() if split}


def _sites(splits: Mapping[Place, str]) -> dict[Place, Sequence[str]]:
    """Each place's folders, without the wrappers that all of its split shares."""
    by_folder = defaultdict(list)
    for place in splits:
        by_folder[place.split].append(place.parts)
    shared = {name: _shared_length(paths) for name, paths in by_folder.items()}
    return {place: place.parts[shared[place.split] :] for place in splits}


def _shared_length(paths: Sequence[tuple[str, ...]]) -> int:
    levels = zip(*paths, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _sets(splits: Mapping[Place, str]) -> list[str]:
    """The folders that have several splits of their own, as OmbriaS1 and OmbriaS2 do."""
    counts = Counter(place.parts for place in splits if place.split)
    whole = ["/".join(parts) or "." for parts, count in counts.items() if count > 1]
    return whole if len(whole) > 1 else []


def _has_dates(match: Match) -> bool:
    return all(date in match.files for date in DATES)


def _pair(name: str, match: Match) -> Pair:
    earlier, later = (match.files.get(role) for role in COVER_OF.values())
    cover = (earlier, later) if earlier and later else None
    before, after = (match.files[date] for date in DATES)
    return Pair(name, name, before, after, match.files.get("mask"), cover=cover)


def _unpaired(left_over: Sequence[Match], root: Path) -> Iterator[Problem]:
    lone = [match for match in left_over if not match.unsure]
    lacking = {
        "after image": [m for m in lone if "before" in m.files],
        "before image": [m for m in lone if "after" in m.files],
        "images": [m for m in lone if not m.files.keys() & DATES],
    }
    for noun, matches in lacking.items():
        if matches:
            yield Problem(
                "missing_partner",
                f"{root} has no {noun} for {_name_files(map(_first, matches), root)}. Files pair "
                "by name: add or rename the missing ones, or move these away.",
            )
    if unsure := [_first(match) for match in left_over if match.unsure]:
        yield Problem(
            "name_clash",
            f"In {root}, the names of {_name_files(unsure, root)} fit together in more than one "
            "way. Remove the spare files, or give each pair's files one name.",
        )


def _repeated_ids(splits: Mapping[str, Sequence[Pair]], root: Path) -> Iterator[Problem]:
    pairs = [pair for pairs in splits.values() for pair in pairs]
    counts = Counter(pair.id for pair in pairs)
    if repeats := [pair for pair in pairs if counts[pair.id] > 1]:
        yield Problem(
            "duplicate_id",
            f"In {root}, {_name_files((pair.before for pair in repeats), root)} do not each have "
            "a name of their own. Rename or remove the copies.",
            pairs=tuple(dict.fromkeys(pair.id for pair in repeats)),
        )


def _unread(found: Search, splits: Mapping[str, Sequence[Pair]], root: Path) -> Iterator[Problem]:
    """Other images matter only if they may be the masks, or pairs with unusual affixes."""
    labelled = any(pair.label_files for pairs in splits.values() for pair in pairs)
    if found.unread and (found.by_affix or not labelled):
        yield Problem(
            "unread_file",
            f"In {root}, {_name_files(found.unread, root)} belong to no pair and are not read. "
            "If they should be, set data.folders.mask, .before or .after to what they are called.",
            serious=False,
        )


def _first(match: Match) -> Path:
    return next(iter(match.files.values()))


def _name_files(paths: Iterable[Path], root: Path) -> str:
    names = (str(path).removeprefix(f"{root}{os.sep}") for path in paths)
    return name_some(sorted(names, key=natural_order))
