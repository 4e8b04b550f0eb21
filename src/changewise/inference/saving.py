"""Moving a prediction's drafts into the user's folder. `result.json` comes last."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from changewise.errors import ChangewiseError
from changewise.files import atomic_path, read_json, write_json
from changewise.inference.geojson import CHANGES
from changewise.inference.rasters import CLASSES, MASK, PLAIN_MASK, PROBABILITY, draft

FORMAT_VERSION = 1
RESULT = "result.json"

_FILES = (PLAIN_MASK, MASK, CLASSES, PROBABILITY, CHANGES)
#: Stands in for `result.json` while files are copied, so that a retry knows whose they are.
_PENDING = ".result.pending.json"


def drafted_files(drafts: Path) -> list[str]:
    names = [name for name in _FILES if draft(drafts, name).exists()]
    return [name for name in names if name != MASK or PLAIN_MASK not in names]


def earlier_files(folder: Path) -> list[str]:
    """An earlier prediction's files. Another's, such as a true mask.png, are refused."""
    if folder.exists() and not folder.is_dir():
        raise ChangewiseError(f"{folder} is a file. Give a folder to write the result in.")
    ours = set()
    for record in (RESULT, _PENDING):
        with suppress(ChangewiseError, TypeError, KeyError):
            content = read_json(folder / record)
            ours |= {record, *content["files"]} if content["format_version"] else set()
    found = [name for name in (RESULT, *_FILES) if (folder / name).exists()]
    if others := [name for name in found if name not in ours]:
        raise ChangewiseError(
            f"{folder / others[0]} is not from an earlier prediction. Choose another folder."
        )
    return found


def publish(drafts: Path, folder: Path, content: dict[str, Any]) -> None:
    earlier = earlier_files(folder)
    names = content["files"]
    write_json(folder / _PENDING, {"format_version": FORMAT_VERSION, "files": [*earlier, *names]})
    for name in earlier:
        (folder / name).unlink()
    for name in names:
        with atomic_path(folder / name) as scratch:
            shutil.copyfile(draft(drafts, name), scratch)
    write_json(folder / RESULT, content)
    (folder / _PENDING).unlink()
