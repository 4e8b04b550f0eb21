"""Listing a dataset's folders and files, without the strays that systems leave among them."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from changewise.data_modules.files.vrt import joined_files
from changewise.errors import ChangewiseError

_COMMON = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
#: Raw pixels, which are an image only beside an ENVI header.
_RAW = (".dat", ".bin", ".raw", ".bsq", ".bil", ".bip")
IMAGE_SUFFIXES = (
    *_COMMON, *_RAW, ".jp2", ".j2k", ".vrt", ".img", ".ntf", ".nitf", ".webp", ".ppm",
    ".pgm", ".nc", ".asc",
)  # fmt: skip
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
    files = [entry.name for entry in _entries(folder) if not entry.is_dir()]
    names = [name for name in files if name.lower().endswith(suffixes)]
    if set(IMAGE_SUFFIXES) <= set(suffixes) and not all(x.lower().endswith(_COMMON) for x in files):
        names = _images_among(names, files)
    return [folder / name for name in sorted(names)]


def _images_among(named: list[str], files: list[str]) -> list[str]:
    """An ENVI image may have no suffix. A PNG or TIFF stands for another format of its name."""

    def stem(name: str) -> str:
        return name.rpartition(".")[0] or name

    described = {stem(name) for name in files if name.lower().endswith(".hdr")}
    converted = {stem(name) for name in named if name.lower().endswith(_COMMON)}

    def is_image(name: str) -> bool:
        if name.lower().endswith(_COMMON) or not name.lower().endswith(IMAGE_SUFFIXES):
            return True
        has_header = name in described or stem(name) in described
        return stem(name) not in converted and (has_header or not name.lower().endswith(_RAW))

    bare = (name for name in described.intersection(files) - converted if "." not in name)
    return [*filter(is_image, named), *bare]


def image_files(path: Path) -> list[Path]:
    """The files that hold an image: its own, those that a VRT joins, or those of its folder."""
    if not path.is_dir():
        return [path, *joined_files(path)] if path.suffix.lower() == ".vrt" else [path]
    # A .SAFE keeps its bands further down.
    files = list_files(path, IMAGE_SUFFIXES) if not subfolder(path, ["granule"]) else []
    return [x for file in files or find_files(path, IMAGE_SUFFIXES) for x in image_files(file)]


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
