"""Paths in a manifest: relative when written, and found again when typed on another machine."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from changewise.data_modules.layouts.names import fold

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


def relative_path(path: Path, folder: Path) -> str:
    """How a manifest in `folder` names `path`."""
    text, prefix = str(path.absolute()), f"{folder}{os.sep}"
    if text.startswith(prefix):
        return text.removeprefix(prefix).replace(os.sep, "/")
    try:
        return os.path.relpath(text, folder.resolve()).replace(os.sep, "/")
    except ValueError:  # Windows has no relative path to another drive.
        return text.replace(os.sep, "/")


class Locator:
    """Finds the files that a manifest in `folder` names, listing each folder at most once.

    A file that is not found keeps its path as written, for the checks that follow to report.
    """

    def __init__(self, folder: Path) -> None:
        self._base = folder
        self._folders: dict[tuple[str, bool], Path] = {}
        self._names: dict[Path, dict[str, str]] = {}

    def find(self, text: str, exact: bool) -> Path:
        if not exact:
            text = text.strip('"').replace("\\", "/").removeprefix("file://")
        head, slash, name = text.rstrip("/").rpartition("/")
        if (key := (head + slash, exact)) not in self._folders:
            self._folders[key] = self._join(key[0]) if exact else self._search(key[0])
        folder = self._folders[key]
        return folder / name if exact else self._child(folder, name)

    def _join(self, text: str) -> Path:
        """`..` climbs from where the folder really is, as the system does through a link."""
        base = self._base.resolve() if text.startswith("..") else self._base
        return Path(os.path.normpath(base / text))

    def _search(self, text: str) -> Path:
        """An absolute folder that is not on this machine is sought by its last names."""
        written = self._join(os.path.expanduser(text))  # noqa: PTH111 (never raises)
        if os.path.isdir(written):  # noqa: PTH112 (never raises)
            return written
        parts = [part for part in text.split("/") if part not in ("", ".")]
        for start in range(len(parts)) if _ABSOLUTE.match(text) else [0]:
            if os.path.isdir(found := self._descend(parts[start:])):  # noqa: PTH112
                return found
        is_base = _ABSOLUTE.match(text) and parts and fold(parts[-1]) == fold(self._base.name)
        return self._base if is_base else written

    def _descend(self, parts: Sequence[str]) -> Path:
        folder = self._base
        for part in parts:
            folder = self._child(folder, part)
        return folder

    def _child(self, folder: Path, name: str) -> Path:
        """Windows and macOS ignore letter case, so their manifests may have it wrong."""
        if folder not in self._names:
            try:
                names = [path.name for path in folder.iterdir()]
            except (OSError, ValueError):
                names = []
            self._names[folder] = {fold(n): n for n in names} | {n: n for n in names}
        known = self._names[folder]
        return folder / (known.get(name) or known.get(fold(name), name))
