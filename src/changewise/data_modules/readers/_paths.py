"""Finding the image that a record means, wherever and however its path was written."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from changewise.data_modules.files import folders
from changewise.data_modules.readers._listed import BadRecord

#: Split, date and name tell an image from its namesakes. Folders above them are anyone's choice.
_TELLING_PARTS = 3


def parts_of(written: str) -> list[str]:
    """The names in a POSIX or Windows path."""
    return [part for part in re.split(r"[\\/]+", written) if part not in ("", ".")]


def stem_of(written: str) -> str:
    return Path("/".join(parts_of(written))).stem


class ImageIndex:
    """The images below `root`. They are listed only once a path fails as it is written."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._found: dict[tuple[str, Path], Path] = {}

    def find(self, written: str, base: Path) -> Path:
        """The file at a path relative to `base`, or the one whose path ends the same way.

        Where there is none, the result is where it should be, for the file check to report.
        """
        if (written, base) not in self._found:
            if not parts_of(written) or re.search(r"[\x00-\x1f]|[^\\/]{256}", written):
                raise BadRecord(f"{written[:40]!r} is not a path")
            plain = Path(os.path.normpath(base / written.replace("\\", "/")))
            # Unlike Path.is_file, this takes a folder that cannot be entered as a miss.
            exists = os.path.isfile(plain)  # noqa: PTH113
            self._found[written, base] = plain if exists else self._search(written) or plain
        return self._found[written, base]

    def named(self, written: str) -> list[Path]:
        """Every image with this path's file name, in any letter case."""
        return self._by_name.get("".join(parts_of(written)[-1:]).lower(), [])

    def _search(self, written: str) -> Path | None:
        wanted = parts_of(written)
        fits: dict[int, list[Path]] = defaultdict(list)
        for path in self.named(written):
            depth = max(len(path.parts) - len(self.root.parts), 2)
            shared = _shared_ending(wanted, list(path.parts))
            if shared >= min(len(wanted), depth, _TELLING_PARTS):
                fits[shared].append(path)
        best = fits[max(fits)] if fits else []
        if len(best) > 1:
            raise BadRecord(f"{written} may be {best[0]} or {best[1]}", "ambiguous_image")
        return best[0] if best else None

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        images = defaultdict(list)
        for folder in folders.walk(self.root, depth=folders.MAX_DEPTH + 2):
            for path in folders.list_files(folder, folders.IMAGE_SUFFIXES):
                images[path.name.lower()].append(path)
        return images


def _shared_ending(first: list[str], second: list[str]) -> int:
    same = [a.lower() == b.lower() for a, b in zip(first[::-1], second[::-1], strict=False)]
    return [*same, False].index(False)
