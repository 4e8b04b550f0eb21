"""Moving a prediction's drafts into the user's folder. `result.json` comes last."""

import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from changewise.errors import ChangewiseError
from changewise.files import atomic_path, read_json, write_json
from changewise.inference.rasters import CLASSES, MASK, PLAIN_MASK, PROBABILITY
from changewise.scratch import Drafts

FORMAT_VERSION = 1
RESULT, CHANGES, PLOT = "result.json", "changes.geojson", "plot.png"

_FILES = (PLAIN_MASK, MASK, CLASSES, PROBABILITY, CHANGES, PLOT)
#: Stands in for `result.json` while files are swapped, so that a retry knows whose they are.
_PENDING = ".result.pending.json"
_STALE = ".stale"
#: A GIS keeps overviews, statistics and masks beside a file, and would show them for a new one.
_BESIDE = (".ovr", ".aux.xml", ".msk", ".msk.ovr", ".ovr.aux.xml", _STALE)


def drafted_files(drafts: Drafts) -> list[str]:
    names = [name for name in _FILES if drafts.path(name).exists()]
    return [name for name in names if name != MASK or PLAIN_MASK not in names]


def earlier_files(folder: Path, plot: bool = False) -> list[str]:
    """An earlier prediction's files. Another's, such as a true mask.png, are refused.

    Another's plot is in the way only if a `plot` is to be written.
    """
    if folder.exists() and not folder.is_dir():
        raise ChangewiseError(f"{folder} is a file. Give a folder to write the result in.")
    ours = set()
    for record in (RESULT, _PENDING):
        with suppress(ChangewiseError, TypeError, KeyError):
            content = read_json(folder / record)
            ours |= {record, *content["files"]} if content["format_version"] else set()
    names = (name for name in (RESULT, *_FILES) if name != PLOT or plot or name in ours)
    found = [name for name in names if (folder / name).exists()]
    if others := [name for name in found if name not in ours]:
        raise ChangewiseError(
            f"{folder / others[0]} is not from an earlier prediction. Choose another folder."
        )
    return found


def publish(drafts: Drafts, folder: Path, content: dict[str, Any]) -> None:
    """An earlier result goes only once the whole new one lies beside it, under hidden names."""
    names = content["files"]
    earlier = earlier_files(folder, PLOT in names)
    for name in (RESULT, _PENDING, *_FILES):
        for left_by_a_kill in folder.glob(f".*{name.lstrip('.')}.*.partial"):
            left_by_a_kill.unlink()
    with ExitStack() as staged:  # Files take their names in the reverse of this order.
        write_json(staged.enter_context(atomic_path(folder / RESULT)), content)
        for name in names:
            shutil.copyfile(drafts.path(name), staged.enter_context(atomic_path(folder / name)))
        _claim(folder, [*earlier, *names])
        for name in (*earlier, *(x + suffix for x in (RESULT, *_FILES) for suffix in _BESIDE)):
            (folder / name).unlink(missing_ok=True)
    (folder / _PENDING).unlink()


def mark_stale(folder: Path) -> None:
    """Rename an earlier result's files, so that they are neither lost nor taken for this run's."""
    if earlier := earlier_files(folder):
        _claim(folder, earlier)
        for name in earlier:
            (folder / name).replace(folder / f"{name}{_STALE}")
        (folder / _PENDING).unlink()


def _claim(folder: Path, names: list[str]) -> None:
    write_json(folder / _PENDING, {"format_version": FORMAT_VERSION, "files": names})
