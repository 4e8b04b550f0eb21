"""Downloaded archives are unpacked once, inside their folder, and never over other files.

Zip and tar archives may be split or nested, and can be deleted afterwards. A split archive needs
room for a joined copy. You must unpack RAR and 7z files yourself. An archive is refused if it holds
links, paths that leave its folder or over 5 million files, or if it unpacks to over 4 GiB and over
200 times its size.
"""

import filecmp
import gzip
import hashlib
import logging
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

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
    joined = staging / ".joined"
    file = parts[0] if len(parts) == 1 else _join(parts, joined)
    extract = _extract_zip if archive.suffix.lower() == ".zip" else _extract_tar
    try:
        extract(file, _Guard(archive, file.stat().st_size, staging), staging)
    except _DAMAGED as error:
        raise ChangewiseError(
            f"{archive} is damaged, or lacks a part: {error}. Delete it and download it again."
        ) from error
    joined.unlink(missing_ok=True)


def _join(parts: list[Path], joined: Path) -> Path:
    with joined.open("wb") as sink:
        for part in parts:
            with part.open("rb") as source:
                shutil.copyfileobj(source, sink)
    return joined


class _Guard:
    """Refuses what the libraries let through or quietly rename: links, escapes and bombs."""

    def __init__(self, archive: Path, size: int, staging: Path) -> None:
        self._archive, self._limit = archive, max(FREE_GROWTH, MAX_GROWTH * size)
        self._room = shutil.disk_usage(staging).free
        self._members = self._size = 0

    def admits(self, name: str, size: int, is_link: bool) -> bool:
        """False for a system file such as __MACOSX/._x."""
        self._members += 1
        self._size += size
        parts = PurePosixPath(name).parts
        if self._size > self._limit or self._members > MAX_MEMBERS:
            cause = "it grows far more than a dataset does"
        elif ".." in parts or re.search(r"^/|(?:^|/)[A-Za-z]:", name):
            cause = f"{name} points outside its folder"
        elif is_link:
            cause = f"{name} is a link or a device"
        elif self._size > self._room:
            raise ChangewiseError(f"The disk has no room to unpack {self._archive}. Free some.")
        else:
            return bool(parts) and not any(map(is_stray, parts))
        advice = "If you trust it, unpack it yourself."
        raise ChangewiseError(f"{self._archive} is not unpacked, because {cause}. {advice}")


def _extract_zip(file: Path, guard: _Guard, folder: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            member.filename = member.filename.replace("\\", "/")  # as Windows tools write it
            is_link = stat.S_ISLNK(member.external_attr >> 16)
            is_folder = member.filename.endswith("/")  # The files' paths imply their folders.
            if not is_folder and guard.admits(member.filename, member.file_size, is_link):
                archive.extract(member, folder)


def _extract_tar(file: Path, guard: _Guard, folder: Path) -> None:
    with tarfile.open(file) as archive:
        for member in archive:
            member.name = member.name.replace("\\", "/")
            if not member.isdir() and guard.admits(member.name, member.size, not member.isfile()):
                archive.extract(member, folder, set_attrs=False, filter="data")
