"""Unpacking downloaded archives once, inside their folder, and never over other files."""

import filecmp
import gzip
import hashlib
import io
import logging
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from changewise.data_modules.files.folders import is_stray, name_some, natural_order
from changewise.errors import ChangewiseError
from changewise.files import read_json, write_json

log = logging.getLogger(__name__)

#: The hidden folder of a download that holds unfinished work, and what has been unpacked.
STATE = ".changewise"
MAX_MEMBERS = 5_000_000
#: Masks compress well, so an archive may always grow to the first size, and past it by the factor.
FREE_GROWTH, MAX_GROWTH = 4 * 1024**3, 200
MAX_NESTING = 3

_SUFFIX = r"\.(?:zip|tgz|tar\.(?:gz|xz|bz2)|tar)"
_ARCHIVE = re.compile(rf"(.+?{_SUFFIX})(?:[._-](?:part[._-]?)?(?:\d+|[a-z]{{2}}))?", re.IGNORECASE)
_OTHER = re.compile(r"\.(?:rar|7z|zst|z\d\d|7z\.\d+)$", re.IGNORECASE)
_DAMAGED = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
)


class _Member(NamedTuple):
    name: str
    size: int
    is_plain: bool
    open: Callable[[], Any]


def archive_of(path: Path) -> Path | None:
    """The archive that a file is, or is a part of: x.tar.gz for x.tar.gz.part-aa."""
    match = _ARCHIVE.fullmatch(path.name)
    return path.with_name(match[1]) if match else None


def is_unpacked(path: Path, root: Path) -> bool:
    """Whether this archive or part was unpacked, and what came out of it is still there."""
    archive = archive_of(path)
    if archive is None or not (marker := _marker(archive, root)).exists():
        return False
    return (root / read_json(marker)["folder"]).is_dir()


def unpack_all(files: Iterable[Path], root: Path) -> list[Path]:
    """Unpack the archives among `files`, and those inside them. Returns the ones left packed."""
    level, left = list(files), []
    for _ in range(MAX_NESTING):
        archives, others = _group(level)
        left += others
        level = []
        for archive, parts in archives.items():
            try:
                level += _unpack(archive, parts, root)
            except (NotImplementedError, RuntimeError):  # zipfile's: a password, or Deflate64
                left += parts
    return left + level


def _group(files: list[Path]) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Archives with their parts in order, and the files in formats that Python does not read."""
    others = [file for file in files if _OTHER.search(file.name)]
    spanned = {file.with_suffix(".zip") for file in others if file.suffix.lower() == ".z01"}
    archives = defaultdict(list)
    for file in sorted(files, key=lambda file: natural_order(str(file))):
        if (archive := archive_of(file)) and file not in spanned:
            archives[archive].append(file)
    whole = {name: [name] if name in parts else parts for name, parts in archives.items()}
    return whole, [*others, *spanned]


def _marker(archive: Path, root: Path) -> Path:
    name = hashlib.sha256(archive.relative_to(root).as_posix().encode()).hexdigest()[:32]
    return root / STATE / f"{name}.json"


def _unpack(archive: Path, parts: list[Path], root: Path) -> list[Path]:
    """Unpack out of sight, then move into place. Returns the archives that were inside."""
    marker, staging = _marker(archive, root), root / STATE / "unpacking"
    if not is_unpacked(archive, root) and all(part.exists() for part in parts):
        log.info("Unpacking %s", archive.name)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            _extract(archive, parts, staging)
            source, target = _placement(archive, staging)
            inner = [target / path.relative_to(source) for path in _packed_files(source)]
            _move_in(archive, source, target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        folder, *names = (path.relative_to(root).as_posix() for path in (target, *inner))
        write_json(marker, {"format_version": 1, "folder": folder, "archives": names})
    return [root / name for name in read_json(marker)["archives"]] if marker.exists() else []


def _packed_files(folder: Path) -> list[Path]:
    packed = (p for p in folder.rglob("*") if archive_of(p) or _OTHER.search(p.name))
    return [path for path in packed if path.is_file()]


def _placement(archive: Path, staging: Path) -> tuple[Path, Path]:
    """A lone folder goes beside the archive. Anything else gets a folder of the archive's name."""
    entries = list(staging.iterdir())
    if len(entries) == 1 and entries[0].is_dir():
        return entries[0], archive.with_name(entries[0].name)
    return staging, archive.with_name(re.sub(f"(?i){_SUFFIX}$", "", archive.name))


def _move_in(archive: Path, source: Path, target: Path) -> None:
    """One rename where the folder is new. Otherwise a merge, which a second run can finish."""
    moves = list(_moves(source, target))
    if taken := [new for _, new in moves if new.exists() or new.is_symlink()]:
        raise ChangewiseError(
            f"Unpacking {archive} would overwrite {name_some(taken)}. "
            "Move that away, or choose another folder with --out."
        )
    for old, new in moves:
        old.rename(new)


def _moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    if source.is_dir() and target.is_dir():
        for child in source.iterdir():
            yield from _moves(child, target / child.name)
    elif not (source.is_file() and target.is_file() and filecmp.cmp(source, target, shallow=False)):
        yield source, target


def _extract(archive: Path, parts: list[Path], staging: Path) -> None:
    room, total = shutil.disk_usage(staging).free, 0
    limit = max(FREE_GROWTH, MAX_GROWTH * sum(part.stat().st_size for part in parts))
    try:
        for count, member in enumerate(_members(archive, parts), 1):
            total += member.size
            if total > limit or count > MAX_MEMBERS:
                raise _refusal(archive, "it grows far more than a dataset does")
            if total > room:
                raise ChangewiseError(f"The disk has no room to unpack {archive}. Free some space.")
            if path := _safe_path(archive, member, staging):
                path.parent.mkdir(parents=True, exist_ok=True)
                with member.open() as source, path.open("wb") as file:
                    shutil.copyfileobj(source, file)
    except _DAMAGED as error:
        raise ChangewiseError(
            f"{archive} is damaged, or lacks a part: {error}. Delete it and download it again."
        ) from error


def _safe_path(archive: Path, member: _Member, staging: Path) -> Path | None:
    """Where a member goes, or None for a system file such as __MACOSX/._x."""
    parts = [part for part in re.split(r"[\\/]", member.name) if part not in ("", ".")]
    if ".." in parts or re.search(r"^[\\/]|(?:^|[\\/])[A-Za-z]:", member.name):
        raise _refusal(archive, f"{member.name} points outside its folder")
    if not member.is_plain:
        raise _refusal(archive, f"{member.name} is a link or a device")
    return staging.joinpath(*parts) if parts and not any(map(is_stray, parts)) else None


def _refusal(archive: Path, cause: str) -> ChangewiseError:
    return ChangewiseError(
        f"{archive} is not unpacked, because {cause}. If you trust it, unpack it yourself."
    )


def _members(archive: Path, parts: list[Path]) -> Iterator[_Member]:
    """Everything but folders, which the files' paths imply."""
    with io.BufferedReader(_Joined(parts), buffer_size=1 << 16) as file:
        yield from _zip_members(file) if archive.suffix.lower() == ".zip" else _tar_members(file)


def _zip_members(file: IO[bytes]) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if not info.filename.endswith(("/", "\\")):
                is_plain = not stat.S_ISLNK(info.external_attr >> 16)
                yield _Member(info.filename, info.file_size, is_plain, partial(archive.open, info))


def _tar_members(file: IO[bytes]) -> Iterator[_Member]:
    with tarfile.open(fileobj=file) as archive:
        for info in archive:
            if not info.isdir():
                yield _Member(
                    info.name, info.size, info.isfile(), partial(archive.extractfile, info)
                )


class _Joined(io.RawIOBase):
    """The parts of a split archive read as one file, without a joined copy on disk."""

    def __init__(self, parts: list[Path]) -> None:
        self._sizes = {part: part.stat().st_size for part in parts}
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = (0, self._position, sum(self._sizes.values()))[whence]
        if origin + offset < 0:
            raise OSError("seek before the start of the file")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        offset = self._position
        for part, size in self._sizes.items():
            if offset < size:
                with part.open("rb") as file:
                    file.seek(offset)
                    count = file.readinto(buffer)
                self._position += count
                return count
            offset -= size
        return 0
