"""Scratch folders. Those of a killed process go when another process next makes one beside them."""

import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock


class _Claim:
    """A lock that the system drops if the process dies. One serves all its folders in `parent`."""

    def __init__(self, parent: Path) -> None:
        self.place, self.name = (parent, os.getpid()), f"changewise-{uuid4().hex}"
        lock = FileLock(parent / f"{self.name}.lock", thread_local=False)
        lock.acquire()
        weakref.finalize(self, _give_up, lock)


_claims: dict[Path, _Claim] = {}


def make_scratch(parent: Path | None = None) -> Path:
    """A new folder in `parent`, or in the temporary folder, for `remove_scratch` to remove."""
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    if not parent.exists():
        parent.mkdir(parents=True, exist_ok=True)
    os.scandir(parent).close()  # Says so if it is a file.
    claim = next((x for x in list(_claims.values()) if x.place == (parent, os.getpid())), None)
    if claim is None:
        _remove_abandoned(parent)
        claim = _Claim(parent)
    folder = Path(tempfile.mkdtemp(".partial", f"{claim.name}.", parent))
    _claims[folder] = claim
    return folder


def remove_scratch(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    _claims.pop(folder, None)


class Drafts:
    """A scratch folder for files that wait to be saved. It goes when this object does."""

    def __init__(self) -> None:
        self.folder = make_scratch()
        weakref.finalize(self, remove_scratch, self.folder)

    def path(self, name: str) -> Path:
        """Should the process be killed, this name misleads no one."""
        return self.folder / f"{name}.partial"


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"changewise-{'[0-9a-f]' * 32}.*.partial"):
        lock = FileLock(parent / f"{folder.name.partition('.')[0]}.lock")
        with suppress(OSError):  # It is in use, or another user's.
            lock.acquire(blocking=False)
            shutil.rmtree(folder, ignore_errors=True)
            _give_up(lock)


def _give_up(lock: FileLock) -> None:
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
