"""Sorting the images under a root into groups, and each group's files into roles."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from changewise.data_modules.files import folders
from changewise.data_modules.layouts.names import (
    COVER_OF,
    DATE,
    DATES,
    FolderNames,
    Role,
    Vocabulary,
    cut,
    squeeze,
)
from changewise.records import Problem

#: One more than usual, since a layout may have a folder for the site as well as for the split.
DEPTH = folders.MAX_DEPTH + 1

#: xBD's damage polygons, which stand in for a mask.
_POLYGONS = "_post_disaster.json"
#: Folders that only set images apart from labels.
_NEUTRAL = {"images", "image", "imgs", "img", "imagery"}
#: Where there is an img3, img1 and img2 are counters and not dates.
_THIRD = re.compile(r"(?:^|[-_ ])(?:t|im|img|image|time)3$|^c$", re.IGNORECASE)
#: A folder with more images than this is not one scene.
_SCENE_FILES = 16


class Place(NamedTuple):
    """Where a group lies: its split folder, and the other folders that name no role."""

    split: str | None
    parts: tuple[str, ...]


@dataclass(slots=True)
class Search:
    words: Vocabulary
    groups: dict[Place, dict[Role, list[Path]]] = field(default_factory=dict)
    #: Images that have no role, or that have no dates beside them.
    unread: list[Path] = field(default_factory=list)
    by_affix: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


#: A group's files by role, and then by the name of the folder that gave the role ("" for affixes).
_Sources = dict[Role, dict[str, list[Path]]]


def search(root: Path, names: FolderNames) -> Search:
    """Find the groups by the usual names, or else by two folders that are called by dates."""
    suffixes = (*folders.IMAGE_SUFFIXES, *folders.OTHER_IMAGE_SUFFIXES, _POLYGONS)
    files: dict[tuple[str, ...], list[Path]] = {}
    others: list[Path] = []
    for folder in folders.walk(root, DEPTH):
        paths = folders.list_files(folder, suffixes)
        if odd := {p for p in paths if p.name.lower().endswith(folders.OTHER_IMAGE_SUFFIXES)}:
            paths = [path for path in paths if path not in odd]
            converted = {path.stem for path in paths}
            others += sorted(path for path in odd if path.stem not in converted)
        if paths:
            files[folder.relative_to(root).parts] = paths
    found = _search_any_names(root, files, names)
    found.problems += _other_formats(root, others, found.words)
    return found


def _other_formats(root: Path, paths: Sequence[Path], words: Vocabulary) -> Iterator[Problem]:
    names = [
        name.as_posix()
        for name in (path.relative_to(root) for path in paths)
        if any(map(words.role, name.parent.parts)) or words.role(name.stem)
    ]
    if names:
        yield Problem(
            "unsupported_format",
            f"{root} holds images in a format that is not read: {folders.name_some(names)}. "
            "Convert them to PNG or TIFF, or move them away.",
        )


def _search_any_names(
    root: Path, files: Mapping[tuple[str, ...], list[Path]], names: FolderNames
) -> Search:
    found = _search(root, files, Vocabulary(names))
    if found.groups or names.before or names.after:
        return found
    dated = {part for parts in files for part in parts if _is_dated(part, found.words)}
    if len(dated) != 2:
        return found
    before, after = sorted(
        dated, key=lambda name: (found.words.date_in(name) == "after", squeeze(name))
    )
    chosen = names.model_copy(update={"before": (before,), "after": (after,)})
    return _search(root, files, Vocabulary(chosen))


def _is_dated(name: str, words: Vocabulary) -> bool:
    """As `2021` and `After 2021` are."""
    rest, dates = DATE.subn("", name)
    return dates == 1 and (not rest or words.role(rest) in DATES)


def _search(root: Path, files: Mapping[tuple[str, ...], list[Path]], words: Vocabulary) -> Search:
    roles = _folder_roles(files, words)
    found = Search(words, by_affix=not any(role in DATES for role, _ in roles.values()))
    sources: dict[Place, _Sources] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for parts, paths in files.items():
        role, used = roles.get(parts, (None, ()))
        place = _place(root, [part for i, part in enumerate(parts) if i not in used], words)
        if role:
            sources[place][role][parts[used[-1]]] += _of_type(paths, role)
            continue
        for path, part in _affix_roles(paths, words, found.by_affix).items():
            (sources[place][part][""] if part else found.unread).append(path)
    for place, by_role in sources.items():
        group = {role: _choose(role, named, found) for role, named in by_role.items()}
        if any(group.get(date) for date in DATES):
            found.groups[place] = group | {"mask": _later_masks(group.get("mask", []), found)}
        else:
            found.unread += [path for paths in group.values() for path in paths]
    found.groups = _with_loose_splits(found.groups, words)
    if not all(any(group.get(date) for group in found.groups.values()) for date in DATES):
        found.groups.clear()
    return found


def _with_loose_splits(
    groups: dict[Place, dict[Role, list[Path]]], words: Vocabulary
) -> dict[Place, dict[Role, list[Path]]]:
    """Follow folders such as `test_set`, if that gives both training and held-out pairs."""
    moved = {}
    for place, group in groups.items():
        loose = next(filter(None, map(words.split_word, reversed(place.parts))), None)
        moved[Place(place.split or (loose and squeeze(loose)), place.parts)] = group
    splits = {words.split(place.split or "") or "train" for place in moved}
    return moved if "train" in splits and len(splits) > 1 and len(moved) == len(groups) else groups


def _scene_folders(
    files: Mapping[tuple[str, ...], list[Path]], words: Vocabulary
) -> set[tuple[str, ...]]:
    """The folders that hold both dates themselves, whatever they are called."""
    sure, likely = set[tuple[str, ...]](), set[tuple[str, ...]]()
    for parts, paths in files.items():
        stems = {squeeze(path.stem) for path in paths[:_SCENE_FILES]}
        roles = set(map(words.role, stems))
        if {"before", "after"} <= stems or {"pre", "post"} <= stems:
            sure.add(parts)
        elif (
            len(paths) <= _SCENE_FILES
            and not any(map(_THIRD.search, stems))
            and (set(DATES) <= roles or _dated(paths))
        ):
            (sure if "mask" in roles else likely).add(parts)
    # A/im1 and A/im2 are counted images, unless a folder that names no role has the same.
    return sure | likely if any(not any(map(words.role, p)) for p in sure | likely) else sure


def _dated(paths: Sequence[Path]) -> dict[Path, Role]:
    """A folder's only two files with a date in their names, if they differ in nothing else."""
    found = [(squeeze(m[0]), cut(p.stem, m), p) for p in paths if (m := DATE.search(p.stem))]
    if len(found) != 2 or found[0][0] == found[1][0] or found[0][1] != found[1][1]:
        return {}
    return {path: role for (*_, path), role in zip(sorted(found), DATES, strict=True)}


def _folder_roles(
    files: Mapping[tuple[str, ...], list[Path]], words: Vocabulary
) -> dict[tuple[str, ...], tuple[Role, tuple[int, ...]]]:
    """Each folder's role, from the deepest name that gives one, and the names' positions."""
    roles: dict[tuple[str, ...], tuple[Role, tuple[int, ...]]] = {}
    scenes = _scene_folders(files, words)
    for parts in files:
        named = [(role, (i,)) for i, part in enumerate(parts) if (role := words.role(part))]
        if named and parts not in scenes:
            roles[parts] = named[-1]
    dates = {parts: (role, at[0]) for parts, (role, at) in roles.items() if role in DATES}
    covers = {
        parts: (COVER_OF[role], (i - 1, i))
        for parts, (role, i) in dates.items()
        if i and words.role(parts[i - 1]) == "mask"
    }
    # labels/T1 beside T1 is land cover. With no other dates, `labels` is only a wrapper.
    return roles | covers if len(covers) < len(dates) else roles


def _place(root: Path, parts: Sequence[str], words: Vocabulary) -> Place:
    split = next((name for name in (*reversed(parts), root.name) if words.split(name)), None)
    kept = (part for part in parts if not words.split(part) and part.lower() not in _NEUTRAL)
    return Place(split and squeeze(split), tuple(kept))


def _of_type(paths: Sequence[Path], role: Role | None) -> list[Path]:
    return [path for path in paths if role == "mask" or not _is_polygons(path)]


def _is_polygons(path: Path) -> bool:
    return path.name.lower().endswith(_POLYGONS)


def _affix_roles(paths: Sequence[Path], words: Vocabulary, dates: bool) -> dict[Path, Role | None]:
    """Read roles off file names. Beside folders of dates, only a mask is found this way."""
    stems = {path: path.stem for path in _of_type(paths, None)}
    if any(map(_THIRD.search, stems.values())):
        return dict.fromkeys(stems)
    roles = {path: words.role_in(stem) for path, stem in stems.items()}
    if not dates:
        return {path: role if role == "mask" else None for path, role in roles.items()}
    if not set(DATES) & set(roles.values()):
        roles |= _dated([path for path, role in roles.items() if not role])
    # mask1 is a counted mask beside pre1, and land cover beside im1 and im2.
    bare = {path: role for path, stem in stems.items() if (role := words.role(stem))}
    return roles | bare if "before" in bare.values() else roles


def _choose(role: Role, named: Mapping[str, list[Path]], found: Search) -> list[Path]:
    """Take one source of a role: a folder over affixes, and rasters over polygons."""
    ranks = {
        name: (not name, all(map(_is_polygons, paths)), found.words.rank(role, name))
        for name, paths in named.items()
        if paths
    }
    best = [name for name, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) > 1:
        one, other = (named[name][0].parent for name in best[:2])
        message = (
            f"{one} and {other} could both be the {role} folder. "
            f"Choose one, as in data.folders.{role}={best[0]}."
        )
        found.problems.append(Problem("unclear_role", message))
    return named[best[0]] if best else []


def _later_masks(masks: list[Path], found: Search) -> list[Path]:
    """In xBD the later date's mask is the change. Elsewhere the difference may be."""
    dates = {path: found.words.sure_date_in(path.stem) for path in masks}
    if set(dates.values()) != set(DATES):
        return masks
    later = [path for path in masks if dates[path] == "after"]
    if "_post_disaster" in later[0].name.lower():
        found.notes = ["Each date has a mask, and the later date's is taken as the change."]
    elif not any(problem.kind == "unclear_role" for problem in found.problems):
        message = (
            f"Each date has a mask in {later[0].parent}. If the later ones mark the change, move "
            "the earlier ones away. If each shows what is there at its date, put them in folders "
            "called label1 and label2, and the change is where they differ."
        )
        found.problems.append(Problem("unclear_role", message))
    return later
