"""Writing files so that a crash leaves the old content or the new, never a part."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from changewise.errors import ChangewiseError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has written it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno and error.filename is None:  # A failed write, such as on a full disk.
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Delete what a killed `atomic_path` has left, in a folder that nothing else is writing to."""
    for scratch in folder.glob(".*.[0-9]*.partial"):
        if scratch.is_file():
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Read a JSON file that a program wrote."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ChangewiseError(f"Cannot read {path}: {error}. Restore it from a copy.") from error


def hash_whole(path: Path) -> str:
    """Of all of a file's bytes. A process reads a file again only once it has been written to."""
    about = path.stat()
    return _hash_whole(path.absolute(), about.st_size, about.st_mtime_ns, about.st_ctime_ns)


@cache
def _hash_whole(path: Path, *_state: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def locked(path: Path, busy: str) -> Iterator[None]:
    """Hold a lock file, or refuse with `busy`. The system drops it if this process is killed."""
    try:
        held = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise ChangewiseError(busy) from None
    with held:
        remove_partial_files(path.parent)
        yield
