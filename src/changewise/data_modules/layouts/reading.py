"""A folder of images becomes pairs with ids and splits, and a list of its problems.

The splits come from the first of these that exists. Without any, all pairs are train.

1. Split folders. The root may be one itself. Longer names such as `train_set` count too, if they
   give both training and held-out pairs.
2. Lists such as `train.txt`, `val_ids.txt` or `test.csv`, in the root or in a folder such as
   `list/`. The first column of each line names one pair. If there is no list for train, the
   unlisted pairs are train.
3. A word such as `train`, `val` or `test` in every file name, if some of them say train.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from changewise.data_modules.files import folders
from changewise.data_modules.files.folders import name_some, natural_order
from changewise.data_modules.files.products import holds_bands
from changewise.data_modules.layouts.grouping import (
    Grouping,
    Place,
    Tree,
    dated_folders,
    likely_dates,
)
from changewise.data_modules.layouts.names import DATES, FolderNames, Vocabulary
from changewise.data_modules.layouts.pairing import Match, pair_files
from changewise.data_modules.layouts.polygons import list_polygons
from changewise.data_modules.limits import MAX_BANDS
from changewise.errors import ChangewiseError
from changewise.records import SPLITS, Pair, Problem

#: Images that are not read, and are pointed out where a pair's files should be.
_UNSUPPORTED = (".gif", ".avif", ".heic", ".hdf", ".h5")
_SHARED_NOTE = "{} labels every pair beside or below it. Ground with no polygon is unchanged."


@dataclass(slots=True)
class Listing:
    """Each pair is its own scene. Its id is `split/site/name`, less the parts that say nothing."""

    splits: dict[str, list[Pair]] = field(default_factory=dict)
    #: False if no folder names a split, and every pair is in train for that reason.
    has_splits: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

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
    tree, drawn, unsupported = _list_images(root, Vocabulary(names))
    found = Grouping(root, tree, drawn, Vocabulary(names))
    has_dates = found.groups or names.before or names.after
    if not has_dates and (dated := dated_folders(tree, found.words)):
        found = Grouping(root, tree, drawn, Vocabulary(names.model_copy(update=dated)))
    found.problems += _format_problems(root, unsupported, found.words)
    splits = _splits_of_places(found)
    pairs: dict[str, list[Pair]] = {split: [] for split in SPLITS if split in splits.values()}
    left_over: list[Match] = []
    for place, site in _sites(splits).items():
        matches, labels = pair_files(found.groups[place], found.words)
        if shared := _share_polygons(place, matches, found):
            labels = [label for label in labels if shared not in label.files.values()]
            if (note := _SHARED_NOTE.format(_name_files([shared], root))) not in found.notes:
                found.notes.append(note)
        left_over += labels
        for match in matches:
            if not match.files.keys() >= set(DATES):
                left_over.append(match)
                continue
            own = [*site, match.name] if site or match.name else (root.name, *place.parts)[-1:]
            name = "/".join(filter(None, [place.split and splits[place], *own]))
            pairs[splits[place]].append(_pair(name, match))
    for split in pairs.values():
        split.sort(key=lambda pair: natural_order(pair.id))
    listing = Listing(pairs, any(place.split for place in splits), found.notes, found.problems)
    listing.problems += [*_unpaired(left_over, root), *_layout_problems(listing.pairs, found, root)]
    return listing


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


def possible_dates(root: Path, names: FolderNames) -> list[str]:
    """What the dates' folders may be called, under a root in which none were found."""
    return likely_dates(_list_images(root, words := Vocabulary(names))[0], words)


def missing_labels(pairs: Sequence[Pair], root: Path, required: bool = False) -> list[Problem]:
    """Name the pairs without a label that others have, or without a mask if one is `required`."""
    problems = []
    for label, noun in {"mask": "mask", "cover": "land-cover map of each date"}.items():
        lacking = [pair for pair in pairs if not getattr(pair, label)]
        if lacking and (len(lacking) < len(pairs) or (required and label == "mask")):
            message = (
                f"{root} has no {noun} for {_name_files((p.before for p in lacking), root)}. "
                "Add the missing files, or move these pairs away. To keep training pairs with no "
                "labels for synthesis, set data.unlabelled=true."
            )
            problems.append(Problem("missing_partner", message, pairs=tuple(p.id for p in lacking)))
    return problems


def _share_polygons(place: Place, matches: Sequence[Match], found: Grouping) -> Path | None:
    """Give the nearest file of polygons to all of a place's pairs, if it has no other masks."""
    above = [other for other in found.maps if other.holds(place)]
    nearest = max(above, key=lambda other: (len(other.parts), bool(other.split)), default=None)
    if nearest is None or any("mask" in match.files for match in matches):
        return None
    path = found.maps[nearest]
    is_one_pairs = (
        found.groups.get(nearest) and nearest != place and not found.words.role(path.stem)
    )
    if is_one_pairs or found.groups[place].get("mask", [path]) != [path]:
        return None
    for match in matches:
        match.files["mask"] = path
    return path


def _list_images(root: Path, words: Vocabulary) -> tuple[Tree, Tree, list[Path]]:
    """Each folder's images, its polygons, and images in other formats with no converted copy."""
    tree, drawn, unsupported = {}, {}, []
    # One level more than usual, since there may be a folder for the site as well as the split.
    for folder in folders.walk(root, folders.MAX_DEPTH + 1):
        if images := folders.list_files(folder, folders.IMAGE_SUFFIXES):
            tree[folder.relative_to(root).parts] = images
        if polygons := list_polygons(folder):
            drawn[folder.relative_to(root).parts] = polygons
        stems = {path.stem for path in images}
        unsupported += [p for p in folders.list_files(folder, _UNSUPPORTED) if p.stem not in stems]
    return _with_band_folders(root, tree, words), drawn, unsupported


def _with_band_folders(root: Path, tree: Tree, words: Vocabulary) -> Tree:
    """A folder with one file a band is one image, in the folder above it."""

    def product(parts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(takewhile(lambda name: name not in ("GRANULE", "IMG_DATA"), parts))

    few = dict.fromkeys(product(parts) for parts, files in tree.items() if len(files) <= MAX_BANDS)
    dates = [parts for parts in few if parts and holds_bands(root.joinpath(*parts))]
    if not dates or any(words.role(parts[-1]) == "mask" for parts in dates):
        return tree  # Masks have such names only where each file is a pair's.
    taken = set(dates)
    joined = {parts: list(files) for parts, files in tree.items() if product(parts) not in taken}
    for parts in dates:
        joined.setdefault(parts[:-1], []).append(root.joinpath(*parts))
    return joined


def _format_problems(root: Path, paths: Sequence[Path], words: Vocabulary) -> Iterator[Problem]:
    meant = [p for p in paths if any(map(words.role, p.relative_to(root).with_suffix("").parts))]
    if meant:
        yield Problem(
            "unsupported_format",
            f"{root} holds images in a format that is not read: {_name_files(meant, root)}. "
            "Convert them to PNG or TIFF, or move them away.",
        )


def _splits_of_places(found: Grouping) -> dict[Place, str]:
    """Pairs outside every split folder are the training pairs, unless train has a folder."""
    named = {place: found.words.split(place.split) for place in found.groups}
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
    by_split, wrappers = defaultdict(list), {}
    for place in splits:
        by_split[place.split].append(place.parts)
    for split, paths in by_split.items():
        levels = zip(*paths, strict=False)
        wrappers[split] = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {place: place.parts[wrappers[place.split] :] for place in splits}


def _pair(name: str, match: Match) -> Pair:
    files = match.files
    earlier, later = files.get("before_cover"), files.get("after_cover")
    cover = (earlier, later) if earlier and later else None
    return Pair(name, name, files["before"], files["after"], files.get("mask"), cover=cover)


def _unpaired(left_over: Sequence[Match], root: Path) -> Iterator[Problem]:
    lacking: dict[str, list[Path]] = defaultdict(list)
    unsure: list[Path] = []
    for match in left_over:
        role, path = next(iter(match.files.items()))
        noun = {"before": "after image", "after": "before image"}.get(role, "images")
        (unsure if match.unsure else lacking[noun]).append(path)
    for noun, paths in sorted(lacking.items()):
        yield Problem(
            "missing_partner",
            f"{root} has no {noun} for {_name_files(paths, root)}. Files pair by name: add or "
            "rename the missing ones, or move these away.",
        )
    if unsure:
        yield Problem(
            "name_clash",
            f"In {root}, the names of {_name_files(unsure, root)} fit together in more than one "
            "way. Remove the spare files, or give each pair's files one name.",
        )


def _layout_problems(pairs: Sequence[Pair], found: Grouping, root: Path) -> Iterator[Problem]:
    counts = Counter(pair.id for pair in pairs)
    if repeats := [pair for pair in pairs if counts[pair.id] > 1]:
        yield Problem(
            "duplicate_id",
            f"In {root}, {_name_files((pair.before for pair in repeats), root)} do not each have "
            "a name of their own. Rename or remove the copies.",
            pairs=tuple(dict.fromkeys(pair.id for pair in repeats)),
        )
    # Other images matter only if they may be the masks, or pairs with unusual affixes.
    if found.unread and (found.by_affix or not any(pair.label_files for pair in pairs)):
        yield Problem(
            "unread_file",
            f"In {root}, {_name_files(found.unread, root)} belong to no pair and are not read. "
            "If they should be, set data.folders.mask, .before or .after to what they are called.",
            serious=False,
        )
    split_folders = Counter("/".join(place.parts) or "." for place in found.groups if place.split)
    if len(sets := [name for name, count in split_folders.items() if count > 1]) > 1:
        yield Problem(
            "several_sets",
            f"{root} holds several sets with their own splits, which are read as one: "
            f"{name_some(sets)}. To use only one, set data.root to its folder.",
            serious=False,
        )


def _name_files(paths: Iterable[Path], root: Path) -> str:
    names = (str(path).removeprefix(f"{root}{os.sep}") for path in paths)
    return name_some(sorted(names, key=natural_order))
