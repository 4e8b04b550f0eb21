"""Listing a dataset's folders and files, without the strays that systems leave among them."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from changewise.errors import ChangewiseError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
ARCHIVE_SUFFIXES = (".zip", ".rar", ".7z", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
#: What commands call the manifest that they write.
MANIFEST_NAME = "manifest.jsonl"
#: How far below a root to look. Unpacking an archive adds a wrapper folder or two.
MAX_DEPTH = 4
#: Files that may hold polygons.
VECTOR_SUFFIXES = (".geojson", ".json", ".shp", ".gpkg")

_STRAY_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}


def is_stray(name: str) -> bool:
    """Whether an operating system or an editor left this file or folder behind."""
    return name.startswith((".", "~$")) or name.lower() in _STRAY_NAMES


def is_vector(path: Path) -> bool:
    return path.suffix.lower() in VECTOR_SUFFIXES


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


def walk(root: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    """Yield `root` and the folders below it, shallowest first and each only once."""
    level, seen = [root], set()
    for _ in range(depth + 1):
        below = []
        for folder in level:
            if (real := folder.resolve()) not in seen:
                seen.add(real)
                yield folder
                below += subfolders(folder)
        level = below


def list_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files directly inside `folder` that end in one of `suffixes`, in any letter case."""
    entries = _entries(folder)
    names = (e.name for e in entries if e.name.lower().endswith(suffixes) and not e.is_dir())
    return [folder / name for name in sorted(names)]


def image_files(path: Path) -> list[Path]:
    """An image's one file, or the files in its folder of bands."""
    return list_files(path, IMAGE_SUFFIXES) if path.is_dir() else [path]


def find_files(root: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return [path for folder in walk(root) for path in list_files(folder, suffixes)]


def find_archives(root: Path) -> list[Path]:
    return find_files(root, ARCHIVE_SUFFIXES)


def missing_dataset(name: str, root: Path, expected: str, how_to_get: str) -> ChangewiseError:
    """The error for a root in which a reader found nothing."""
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
    own = "\nFor data of your own, `changewise data check DIR` prints the command." * root.exists()
    return ChangewiseError(
        f"data.root={root} {cause}. Set it to your copy of {name}. {how_to_get}{own}"
    )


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
