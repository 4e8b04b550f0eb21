"""Finding a dataset's folders on disk, and pairing their images by name."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from changewise.errors import ChangewiseError
from changewise.records import Pair

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
ARCHIVE_SUFFIXES = (".zip", ".rar", ".7z", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
#: How far below a root to look. Unpacking an archive adds a wrapper folder or two.
MAX_DEPTH = 4

_STRAY_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}


@dataclass(frozen=True, slots=True)
class Layout:
    """What a split's folders may be called, in lower case, and what its files share.

    `key` turns a file name without its extension into the name of the pair.
    """

    before: tuple[str, ...]
    after: tuple[str, ...]
    mask: tuple[str, ...]
    key: Callable[[str], str] = str

    def fits(self, folder: Path) -> bool:
        return bool(subfolder(folder, self.before) or subfolder(folder, self.after))


def is_stray(name: str) -> bool:
    """Whether an operating system or an editor left this file or folder behind."""
    return name.startswith((".", "~$")) or name.lower() in _STRAY_NAMES


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts image_2 ahead of image_10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def name_some(names: Collection[object], limit: int = 5) -> str:
    """List the first few of possibly thousands of names, for a message."""
    shown = ", ".join(str(name) for name in list(names)[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(e.name for e in _entries(folder) if e.is_dir())]


def subfolder(folder: Path, names: Collection[str]) -> Path | None:
    """The folder directly inside `folder` that has one of `names`, in any letter case."""
    found = [child for child in subfolders(folder) if child.name.lower() in names]
    if len(found) > 1:
        raise ChangewiseError(f"{found[0]} and {found[1]} play the same part. Move one away.")
    return found[0] if found else None


def walk(root: Path, skip: Collection[Path] = (), depth: int = MAX_DEPTH) -> Iterator[Path]:
    """Yield `root` and the folders below it, shallowest first and each only once."""
    level, seen = [root], set()
    for _ in range(depth + 1):
        below = []
        for folder in level:
            if folder not in skip and (real := folder.resolve()) not in seen:
                seen.add(real)
                yield folder
                below += subfolders(folder)
        level = below


def list_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files directly inside `folder` that end in one of `suffixes`, in any letter case."""
    entries = _entries(folder)
    names = (e.name for e in entries if e.name.lower().endswith(suffixes) and not e.is_dir())
    return [folder / name for name in sorted(names)]


def find_archives(root: Path) -> list[Path]:
    return [path for folder in walk(root) for path in list_files(folder, ARCHIVE_SUFFIXES)]


def find_splits(root: Path, layout: Layout) -> dict[str, Path]:
    """Find the folder of each split, through any wrapper folders above or inside it."""
    found: dict[str, Path] = {}
    for folder in walk(root):
        names = reversed(folder.relative_to(root.parent).parts)
        split = next(filter(None, (SPLIT_NAMES.get(name.lower()) for name in names)), None)
        if split and layout.fits(folder) and found.setdefault(split, folder) != folder:
            raise ChangewiseError(
                f"{found[split]} and {folder} both look like the {split} split. "
                "Set data.root to the folder that holds the one you mean."
            )
    return {split: found[split] for split in ("train", "val", "test") if split in found}


def missing_dataset(name: str, root: Path, expected: str, how_to_get: str) -> ChangewiseError:
    """The error for a root in which `find_splits` found nothing."""
    if not root.exists():
        cause = "does not exist"
    elif not root.is_dir():
        cause = "is a file, not a folder"
    elif archives := find_archives(root):
        return ChangewiseError(
            f"data.root={root} holds archives that are not unpacked: "
            f"{name_some([path.name for path in archives])}. Unpack them there and run again."
        )
    else:
        cause = f"has no {expected} folders"
    return ChangewiseError(f"data.root={root} {cause}. Set it to your copy of {name}. {how_to_get}")


def read_pairs(split: str, folder: Path, layout: Layout, need_masks: bool = True) -> list[Pair]:
    """Pair a split's images by name. Each pair is its own scene, with the id `split/name`."""
    required = [layout.before, layout.after, *([layout.mask] if need_masks else [])]
    for names in required:
        if subfolder(folder, names) is None:
            raise ChangewiseError(
                f"{folder} has no folder called {' or '.join(names)}, in any letter case. "
                "Unpack or download this split again."
            )
    places = [subfolder(folder, names) for names in (layout.before, layout.after, layout.mask)]
    before, after, masks = listed = [_by_key(place, layout) if place else {} for place in places]
    _check_partners(dict(zip(places[: len(required)], listed, strict=False)), folder)
    return [
        Pair(f"{split}/{key}", f"{split}/{key}", before[key], after[key], masks.get(key))
        for key in sorted(before, key=natural_order)
    ]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not is_stray(entry.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ChangewiseError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error


def _by_key(folder: Path, layout: Layout) -> dict[str, Path]:
    images: dict[str, Path] = {}
    for path in list_files(folder, IMAGE_SUFFIXES):
        first = images.setdefault(layout.key(path.stem), path)
        if first is not path:
            raise ChangewiseError(f"{first} and {path.name} name the same pair. Remove one.")
    return images


def _check_partners(listed: Mapping[Path | None, Mapping[str, Path]], split: Path) -> None:
    known = {key: path for images in reversed([*listed.values()]) for key, path in images.items()}
    if not known:
        raise ChangewiseError(f"{split} holds no images. Unpack or download this split again.")
    problems = []
    for folder, images in listed.items():
        if alone := sorted(known.keys() - images.keys(), key=natural_order):
            names = [f"{known[key].parent.name}/{known[key].name}" for key in alone]
            problems.append(f"{folder} has no partner for {name_some(names)}.")
    if problems:
        fix = "Restore the missing files, or move the ones left without a partner away."
        raise ChangewiseError("\n".join([*problems, fix]))
