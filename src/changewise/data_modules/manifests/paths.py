"""Paths in tables: relative when written, and found again when typed on another machine."""

import os
import re
from functools import cache, reduce
from pathlib import Path

from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.files import folders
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
    """Finds the files that a table in `folder` names, listing each folder at most once.

    With a `root`, they may also lie in wrapper folders below that. A file that is not found keeps
    its path as written, for the checks that follow to report.
    """

    def __init__(self, folder: Path, root: Path | None = None) -> None:
        self._folder, self._root = folder, root
        # A table names thousands of files in a few folders.
        self._join = cache(self._joined)
        self._search = cache(self._fits)
        self._names = cache(_names)
        self._wrappers = cache(lambda: [*folders.walk(root, folders.MAX_DEPTH + 2)] if root else [])

    def find(self, text: str, exact: bool = False) -> Path:
        if not exact:
            text = os.path.expanduser(text.strip('"'))  # noqa: PTH111 (never raises)
            text = text.replace("\\", "/").removeprefix("file://")
        head, slash, name = text.rstrip("/").rpartition("/")
        written = self._join(head + slash)
        if exact:
            return written / name
        if fold(name) in self._names(written):
            return self._child(written, name)
        found = [place for place in self._search(head + slash) if fold(name) in self._names(place)]
        if len(found) > 1:
            raise BadRecord(f"{text} may be in {found[0]} or {found[1]}", "ambiguous_image")
        return self._child(found[0] if found else written, name)

    def _joined(self, text: str) -> Path:
        """`..` climbs from where the folder really is, as the system does through a link."""
        base = self._folder.resolve() if text.startswith("..") else self._folder
        return Path(os.path.normpath(base / text))

    def _fits(self, text: str) -> list[Path]:
        """The folders whose paths end most like `text`, whose first names may be anyone's."""
        skipped = ("", ".", "..") if self._root else ("", ".")  # A search stays below the root.
        parts = [part for part in text.split("/") if part not in skipped]
        is_foreign = _ABSOLUTE.match(text) and not self._names(self._join(text))
        tops = [self._folder, self._root] if self._root else [self._folder]
        may_have_moved = self._root or is_foreign
        for start in range(len(parts) or 1) if may_have_moved else [0]:
            ending = parts[start:]
            # A last folder such as A is too common to tell an image from its namesakes.
            bases = tops if start and len(ending) < 2 else tops + self._wrappers()
            places = (reduce(self._child, ending, base) for base in bases)
            if found := {place.resolve(): place for place in places if self._names(place)}:
                return list(found.values())
        last = fold("".join(parts[-1:]))
        return [top for top in dict.fromkeys(tops) if may_have_moved and fold(top.name) == last]

    def _child(self, folder: Path, name: str) -> Path:
        """Windows and macOS ignore letter case, so their tables may have it wrong."""
        names = self._names(folder)
        return folder / (names.get(name) or names.get(fold(name), name))


def _names(folder: Path) -> dict[str, str]:
    try:
        names = [path.name for path in folder.iterdir()]
    except (OSError, ValueError):
        return {}
    return {fold(name): name for name in names} | {name: name for name in names}
