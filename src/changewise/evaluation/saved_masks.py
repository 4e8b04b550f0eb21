"""Predicted masks can be saved as PNG files, which `changewise score masks` reads back.

`save_masks=true` writes them into `masks/`, as 0 and 255, under their labels' names. Class numbers
go to `classes/`, or to `label1/` and `label2/`. A later evaluation into the same folder removes
them if they are not its own masks. For georeferenced masks, use `predict`.
"""

import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from changewise.data_modules.sampling.tiles import Tile
from changewise.errors import ChangewiseError
from changewise.files import atomic_path, read_json, write_json
from changewise.metrics.results import Result

MASKS = "masks"
#: This marks the folder as an evaluation's, and holds what decided its masks.
_RECORD, _DECISIVE = ".source.json", ("weights_id", "split_id", "tiles", "threshold", "views")


def refuse_other_masks(folder: Path) -> None:
    """They may be a dataset's labels, whose names the predictions take."""
    if any((folder / MASKS).glob("*")) and not (folder / MASKS / _RECORD).is_file():
        raise ChangewiseError(
            f"{folder / MASKS} holds files that no evaluation wrote. Choose another out."
        )


def whole_maps(tiles: Sequence[Tile], results: Sequence[Result]) -> dict[str, np.ndarray]:
    """Each pair's (H, W, maps) by its file name. A pixel comes from the tile that scored it."""
    found, by_pair = {result.id: result.maps for result in results}, defaultdict(list)
    for tile in tiles:
        if (maps := found[tile.id]) is not None:
            by_pair[tile.pair.id].append((tile, maps))
    names = _file_names({key: parts[0][0] for key, parts in by_pair.items()})
    return {names[key]: _joined(parts) for key, parts in by_pair.items()}


def write_masks(folder: Path, pairs: Mapping[str, np.ndarray], summary: Mapping[str, Any]) -> None:
    """Change is 0 or 255. Class numbers go to `classes/`, or to `label1/` and `label2/`.

    Earlier masks stay only if there are no new ones, and they are those that `summary` scores.
    """
    record, source = folder / MASKS / _RECORD, {key: summary.get(key) for key in _DECISIVE}
    if record.is_file() and (pairs or read_json(record) != source):
        shutil.rmtree(record.parent)
    if pairs:
        write_json(record, source)
    for name, maps in pairs.items():
        below = ["", *{1: [], 2: ["classes"], 3: ["label1", "label2"]}[maps.shape[-1]]]
        for place, values in zip(below, np.moveaxis(maps, -1, 0), strict=True):
            with atomic_path(folder / MASKS / place / f"{name}.png") as scratch:
                Image.fromarray(values if place else 255 * values).save(scratch, "png")


def _joined(parts: Sequence[tuple[Tile, np.ndarray]]) -> np.ndarray:
    corners = np.array([tile.window[:2] if tile.window else (0, 0) for tile, _ in parts])
    corners -= corners.min(axis=0)
    size = np.max(corners + [maps.shape[:2] for _, maps in parts], axis=0)
    whole = np.zeros((*size, parts[0][1].shape[-1]), np.uint8)
    for (tile, maps), corner in zip(parts, corners, strict=True):
        (top, left), own = corner + tile.overlap, maps[tile.overlap[0] :, tile.overlap[1] :]
        whole[top : top + own.shape[0], left : left + own.shape[1]] = own
    return whole


def _file_names(pairs: Mapping[str, Tile]) -> dict[str, str]:
    """The labels' own names, if those tell the pairs apart. Else their ids, or these numbered."""
    stems = {key: (x.pair.label_files or [x.pair.after])[0].stem for key, x in pairs.items()}
    ids = {key: re.sub(r"[^\w-]+", "_", key)[-200:] for key in pairs}
    for names in (stems, ids):
        if max(Counter(map(str.lower, names.values())).values(), default=1) == 1:
            return names
    return {key: f"{number}_{name}" for number, (key, name) in enumerate(ids.items(), 1)}
