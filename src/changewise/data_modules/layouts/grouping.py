"""The images under a root are sorted by split, by site and by role. These layouts are read:

- One folder for each role: `A/x.png`, `B/x.png` and `label/x.png`.
- The same with splits or sites: `train/A/x.png`, `A/train/x.png` or `train/lyon/A/x.png`.
- One folder for each scene: `lyon/before.tif`, `lyon/after.tif` and `lyon/change.tif`. The root may
  be that folder.
- Both dates in one folder: `images/x_pre.tif`, `images/x_post.tif` and `masks/x.tif`.
- Two dates as names: `2019/x.tif` and `2021-05-03/x.tif`, or `lyon/20190503.tif` and
  `lyon/20210503.tif`.

Images may lie up to five folders below the root, and system files such as `Thumbs.db` are ignored.
If only some pairs have a mask, the others are a fault unless `data.unlabelled=true`. A mask for
each date is refused, because either the later mask or their difference could be the change. Only
with xBD's file names is it the later one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from changewise.data_modules.files.folders import is_vector
from changewise.data_modules.layouts import polygons
from changewise.data_modules.layouts.names import DATE, DATES, Role, Vocabulary, remove, squeeze
from changewise.records import Problem

#: The folders from the root down, and the images or polygons in the last of them.
Folder = tuple[str, ...]
Tree = Mapping[Folder, list[Path]]

#: Folders that only set images apart from labels.
_NEUTRAL = {"images", "image", "imgs", "img", "imagery"}
#: Where there is an img3, img1 and img2 are counters and not dates.
_THIRD = re.compile(r"(?:^|[-_ ])(?:t|im|img|image|time)3$|^c$", re.IGNORECASE)
#: A folder with more images than this is not one scene.
_SCENE_FILES = 16
#: Stands for a folder's name where polygons lie in no folder of labels.
_AMONG_IMAGES = "/"


class Place(NamedTuple):
    """Where a group lies: its split folder, and the other folders that name no role."""

    split: str | None
    parts: Folder

    def holds(self, other: "Place") -> bool:
        return self.split in (None, other.split) and other.parts[: len(self.parts)] == self.parts


class Grouping:
    """`groups` holds each place's files by role. It is empty unless both dates are found."""

    def __init__(self, root: Path, tree: Tree, drawn: Tree, words: Vocabulary) -> None:
        self.words = words
        self.groups: dict[Place, dict[Role, list[Path]]] = {}
        #: Images that have no role, or that have no dates beside them.
        self.unread: list[Path] = []
        #: Each place's only label file, where that is on the map and so may label many pairs.
        self.maps: dict[Place, Path] = {}
        self.notes: list[str] = []
        self.problems: list[Problem] = []
        folders = {folder: tree.get(folder, []) for folder in (*tree, *drawn)}
        roles = _folder_roles(folders, words)
        self.by_affix = not any(roles[folder][0] in DATES for folder in roles.keys() & tree.keys())
        # A place's files by role, and then by the folder that gave the role ("" for affixes).
        sources: dict[Place, dict[Role, dict[str, list[Path]]]]
        sources = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        for folder, paths in folders.items():
            role, levels = roles.get(folder, (None, ()))
            place = _place(root, [name for i, name in enumerate(folder) if i not in levels], words)
            if role and role not in DATES:
                sources[place][role][folder[levels[-1]]] += paths or drawn[folder]
                continue
            if labels := [path for path in drawn.get(folder, ()) if self._is_label(path, role)]:
                sources[place]["mask"][_AMONG_IMAGES] += labels
            if role:
                sources[place][role][folder[levels[-1]]] += paths
                continue
            for path, own_role in self._file_roles(paths).items():
                (sources[place][own_role][""] if own_role else self.unread).append(path)
        for place, by_role in sources.items():
            self._add(place, {role: self._choose(role, by_role[role]) for role in by_role})
        if not all(any(group.get(date) for group in self.groups.values()) for date in DATES):
            self.groups.clear()
        self._follow_longer_split_names()

    def _is_label(self, path: Path, folder_role: Role | None) -> bool:
        """Outside a folder of labels, polygons are as often footprints or an area of interest."""
        if polygons.is_labelme(path):  # It saves beside the image that was drawn on.
            return bool(folder_role or self.words.role_in(path.stem))
        read_role = self.words.role_in if self.by_affix else self.words.role
        return not folder_role and read_role(path.stem) == "mask"

    def _file_roles(self, paths: Sequence[Path]) -> Mapping[Path, Role | None]:
        """Read roles off file names. Beside folders of dates, only a mask is found this way."""
        if any(_THIRD.search(path.stem) for path in paths):
            return dict.fromkeys(paths)
        roles = {path: self.words.role_in(path.stem) for path in paths}
        if not self.by_affix:
            return {path: role if role == "mask" else None for path, role in roles.items()}
        if not set(DATES) & set(roles.values()):
            roles |= _dated_files([path for path in paths if not roles[path]])
        # mask1 is a counted mask beside pre1, and land cover beside im1 and im2.
        bare = {path: role for path in paths if (role := self.words.role(path.stem))}
        return roles | bare if "before" in bare.values() else roles

    def _choose(self, role: Role, sources: Mapping[str, list[Path]]) -> list[Path]:
        """Take one source of a role: rasters over polygons, and a folder over affixes."""
        ranks = {
            name: (is_vector(paths[0]), name in ("", _AMONG_IMAGES), self.words.rank(role, name))
            for name, paths in sources.items()
            if paths
        }
        best = [name for name, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) > 1:
            one, other = (sources[name][0].parent for name in best[:2])
            message = (
                f"{one} and {other} could both be the {role} folder. "
                f"Choose one, as in data.folders.{role}={best[0]}."
            )
            self.problems.append(Problem("unclear_role", message))
        return sources[best[0]] if best else []

    def _add(self, place: Place, group: dict[Role, list[Path]]) -> None:
        if len(masks := group.get("mask", [])) == 1 and polygons.is_on_map(masks[0]):
            self.maps[place] = masks[0]
        if not any(group.get(date) for date in DATES):
            self.unread += [x for paths in group.values() for x in paths if not is_vector(x)]
            return
        self.groups[place] = group
        dates = {path: self.words.date_in(path.stem, weak=False) for path in group.get("mask", ())}
        if set(dates.values()) != set(DATES):
            return
        # In xBD the later date's mask is the change. Elsewhere the difference may be.
        group["mask"] = later = [path for path in dates if dates[path] == "after"]
        if "_post_disaster" in later[0].name.lower():
            self.notes = ["Each date has a mask, and the later date's is taken as the change."]
        elif not any(problem.kind == "unclear_role" for problem in self.problems):
            message = (
                f"Each date has a mask in {later[0].parent}. If the later ones mark the change, "
                "move the earlier ones away. If each shows what is there at its date, put them in "
                "folders called label1 and label2, and the change is where they differ."
            )
            self.problems.append(Problem("unclear_role", message))

    def _follow_longer_split_names(self) -> None:
        """Follow folders such as `test_set`, if that gives both training and held-out pairs."""
        moved = {}
        for place, group in self.groups.items():
            word = next(filter(None, map(self.words.split_word, reversed(place.parts))), None)
            moved[Place(place.split or (word and squeeze(word)), place.parts)] = group
        splits = {self.words.split(place.split) or "train" for place in moved}
        if "train" in splits and len(splits) > 1 and len(moved) == len(self.groups):
            self.groups = moved


def dated_folders(tree: Tree, words: Vocabulary) -> dict[str, tuple[str]]:
    """The dates' names, if just two folders have names such as `2021` or `After 2021`."""
    dated = []
    for name in {name for folder in tree for name in folder}:
        rest, dates = DATE.subn("", name)
        if dates == 1 and (not rest or words.role(rest) in DATES):
            dated.append(name)
    dated.sort(key=lambda name: (words.date_in(name) == "after", squeeze(name)))
    return {"before": (dated[0],), "after": (dated[1],)} if len(dated) == 2 else {}


def likely_dates(tree: Tree, words: Vocabulary) -> list[str]:
    """The names of the folders that most often lie side by side, for the user to choose from."""
    siblings = defaultdict(set)
    for folder in tree:
        if all(words.role(name) in (None, *DATES) for name in folder[-1:]):
            for level, name in enumerate(folder):
                if not words.split(name) and words.role(name) in (None, *DATES):
                    siblings[level, folder[:level], folder[level + 1 :]].add(name)
    # A tie goes to the deeper folders, since sites more often hold dates than dates hold sites.
    deepest_first = (siblings[key] for key in sorted(siblings, reverse=True))
    counts = Counter(frozenset(names) for names in deepest_first if len(names) > 1)
    return sorted(max(counts, key=lambda names: (len(names) < 4, counts[names]), default=()))


def _dated_files(paths: Sequence[Path]) -> dict[Path, Role]:
    """A folder's only two files with a date in their names, if they differ in nothing else."""
    found = {path: date for path in paths if (date := DATE.search(path.stem))}
    dates = {path: squeeze(date[0]) for path, date in found.items()}
    names = {remove(path.stem, date) for path, date in found.items()}
    if not (len(dates) == len(set(dates.values())) == 2 and len(names) == 1):
        return {}
    return dict(zip(sorted(dates, key=dates.__getitem__), DATES, strict=True))


def _folder_roles(tree: Tree, words: Vocabulary) -> dict[Folder, tuple[Role, tuple[int, ...]]]:
    """Each folder's role, from the deepest name that gives one, and the levels of such names."""
    roles: dict[Folder, tuple[Role, tuple[int, ...]]] = {}
    covers: dict[Folder, tuple[Role, tuple[int, ...]]] = {}
    for folder in tree.keys() - _scene_folders(tree, words):
        if named := [(i, role) for i, name in enumerate(folder) if (role := words.role(name))]:
            level, role = named[-1]
            roles[folder] = role, (level,)
            if role in DATES and (level - 1, "mask") in named:
                cover: Role = "before_cover" if role == "before" else "after_cover"
                covers[folder] = cover, (level - 1, level)
    # labels/T1 beside T1 is land cover. With no other dates, `labels` is only a wrapper.
    dates = sum(role in DATES for role, _ in roles.values())
    return roles | covers if len(covers) < dates else roles


def _scene_folders(tree: Tree, words: Vocabulary) -> set[Folder]:
    """The folders that hold both dates themselves, whatever they are called."""
    sure, likely = set[Folder](), set[Folder]()
    for folder, paths in tree.items():
        stems = {squeeze(path.stem) for path in paths[:_SCENE_FILES]}
        roles = set(map(words.role, stems))
        may_be_scene = len(paths) <= _SCENE_FILES and not any(map(_THIRD.search, stems))
        if {"before", "after"} <= stems or {"pre", "post"} <= stems:
            sure.add(folder)
        elif may_be_scene and (set(DATES) <= roles or _dated_files(paths)):
            (sure if "mask" in roles else likely).add(folder)
    # A/im1 and A/im2 are counted images, unless a folder that names no role has the same.
    has_plain_scene = any(not any(map(words.role, folder)) for folder in sure | likely)
    return sure | likely if has_plain_scene else sure


def _place(root: Path, names: Sequence[str], words: Vocabulary) -> Place:
    split = next((name for name in (*reversed(names), root.name) if words.split(name)), None)
    kept = (name for name in names if not words.split(name) and name.lower() not in _NEUTRAL)
    return Place(split and squeeze(split), tuple(kept))
