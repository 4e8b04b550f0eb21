"""A prediction writes these files. Each appears only when it is complete.

- `mask.tif`, for georeferenced images: 0 is unchanged, 1 changed and 255 nodata. Plain images get
  `mask.png`, with 0, 255 and a transparent 127.
- `changes.gpkg` and `changes.geojson`, where the CRS is on the Earth.
- `plot.png` and `probability.tif`, on request. Probabilities are float32, with NaN for nodata.
- `classes.tif`, from a model with classes, whose tags name them. If it has one band for each date,
  `classes_before.tif` and `classes_after.tif` hold them separately, with colour tables.

The TIFFs are cloud-optimised. Drafts are kept in `TMPDIR`. An earlier prediction in the folder is
replaced, but no other file is.

The last file to appear is `result.json` for a pair, and `summary.json` for many pairs or a series.
`result.json` has:

- `summary`: the changed area and the largest regions in words, computed from the mask.
- `changed_pixels`, `valid_pixels`, `changed_share`, `changed_area_m2`, `valid_area_m2`: totals
  without nodata. Areas are null for plain images.
- `region_count`, `regions`: the number of regions, and the largest 100.
- `caption`, `caption_window`, `caption_about`: the caption, and the part that it describes, in
  pixels and in words. A window is `top`, `left`, `height` and `width`.
- `answers`: a list of `question`, `answer`, `window`, `about`, `measured` and `declined`.
- `notes`: how the images were read, and what was left out.
- `before`, `after`, `height`, `width`, `crs`, `resolution_m`, `model`, `tasks`, `threshold`,
  `views`, `tile`, `batch_size`, `context`, `aoi`, `exclude`, `exclude_values`, `min_area_m2`,
  `files`, `format_version`: how the result was made.
"""

import shutil
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from changewise.errors import ChangewiseError
from changewise.files import atomic_path, read_json, write_json
from changewise.inference.rasters import CLASSES, DATES_CLASSES, MASK, PLAIN_MASK, PROBABILITY
from changewise.scratch import Drafts

FORMAT_VERSION = 1
RESULT, PLOT = "result.json", "plot.png"
GEOJSON, GEOPACKAGE = "changes.geojson", "changes.gpkg"
SUMMARY, TABLE, PAGE = "summary.json", "summary.csv", "summary.html"
FIRST_CHANGE, CHART = "first_change.tif", "summary.png"

FILES = {
    RESULT: (PLAIN_MASK, MASK, CLASSES, *DATES_CLASSES, PROBABILITY, GEOJSON, GEOPACKAGE, PLOT),
    SUMMARY: (FIRST_CHANGE, TABLE, CHART, PAGE),
}
#: Stands in for a record while files are swapped, so that a retry knows whose they are.
_PENDING = {RESULT: ".result.pending.json", SUMMARY: ".summary.pending.json"}
_STALE = ".stale"
#: A GIS keeps overviews, statistics, masks and edits beside a file, and would use them again.
_BESIDE = (".ovr", ".aux.xml", ".msk", ".msk.ovr", ".ovr.aux.xml", "-wal", "-shm", _STALE)


def drafted_files(drafts: Drafts, record: str = RESULT) -> list[str]:
    names = [name for name in FILES[record] if drafts.path(name).exists()]
    return [name for name in names if name != MASK or PLAIN_MASK not in names]


def earlier_files(
    folder: Path, plot: bool = False, record: str = RESULT, inputs: Collection[Path] = ()
) -> list[str]:
    """An earlier prediction's files. Another's, such as a true mask.png, are refused.

    Another's plot is in the way only if a `plot` is to be written. `inputs` are never replaced.
    """
    if folder.exists() and not folder.is_dir():
        raise ChangewiseError(f"{folder} is a file. Give a folder to write the result in.")
    ours = set()
    for name in (record, _PENDING[record]):
        with suppress(ChangewiseError, TypeError, KeyError):
            content = read_json(folder / name)
            ours |= {name, *content["files"]} if content["format_version"] else set()
    names = (name for name in (record, *FILES[record]) if name != PLOT or plot or name in ours)
    found = [name for name in names if (folder / name).exists()]
    if others := [name for name in found if name not in ours]:
        raise ChangewiseError(
            f"{folder / others[0]} is not from an earlier prediction. Choose another folder."
        )
    if read := {(folder / name).resolve() for name in found} & {x.resolve() for x in inputs}:
        raise ChangewiseError(
            f"{min(read)} is an input, and the result would replace it. Choose another folder."
        )
    return found


def publish(drafts: Drafts, folder: Path, content: dict[str, Any], record: str = RESULT) -> None:
    """An earlier result goes only once the whole new one lies beside it, under hidden names."""
    names, family = content["files"], (record, *FILES[record])
    earlier = earlier_files(folder, PLOT in names, record)
    for name in (_PENDING[record], *family):
        for left_by_a_kill in folder.glob(f".*{name.lstrip('.')}.*.partial"):
            left_by_a_kill.unlink()
    with ExitStack() as staged:  # Files take their names in the reverse of this order.
        write_json(staged.enter_context(atomic_path(folder / record)), content)
        for name in names:
            shutil.copyfile(drafts.path(name), staged.enter_context(atomic_path(folder / name)))
        _claim(folder / _PENDING[record], [*earlier, *names])
        ours = [name for name in family if name in earlier or not (folder / name).exists()]
        for name in (*earlier, *(x + suffix for x in ours for suffix in _BESIDE)):
            (folder / name).unlink(missing_ok=True)
    (folder / _PENDING[record]).unlink()


def mark_stale(folder: Path, record: str = RESULT) -> None:
    """Rename an earlier result's files, so that they are neither lost nor taken for this run's."""
    if earlier := earlier_files(folder, record=record):
        _claim(pending := folder / _PENDING[record], earlier)
        for name in earlier:
            (folder / name).replace(folder / f"{name}{_STALE}")
        pending.unlink()


def _claim(pending: Path, names: list[str]) -> None:
    write_json(pending, {"format_version": FORMAT_VERSION, "files": names})
