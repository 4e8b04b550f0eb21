"""What a user may give to predict on: images in memory, files, two folders or a manifest."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from changewise.data_modules.folders import IMAGE_SUFFIXES, list_files, name_some
from changewise.data_modules.layouts.names import FolderNames, Vocabulary, fold
from changewise.data_modules.layouts.pairing import pair_files
from changewise.data_modules.limits import MAX_BANDS
from changewise.data_modules.manifest import SUFFIXES, read_manifest
from changewise.data_modules.rasters import Header, read_header
from changewise.errors import ChangewiseError
from changewise.inference.rasters import create, draft, write_rows
from changewise.records import Pair

log = logging.getLogger(__name__)

#: A path, or an image in memory.
Picture = str | os.PathLike[str] | np.ndarray | Image.Image | torch.Tensor

_BAND_FILE = re.compile(r"(?:^|[-_.])B(?:and)?_?\d[\dA]?(?:_\d+m)?$", re.IGNORECASE)


def as_file(picture: Picture, name: str, folder: Path) -> Path:
    """An image in memory goes to a file in `folder`, so that all are read in one way."""
    if isinstance(picture, str | os.PathLike):
        return Path(picture).expanduser()
    path = draft(folder, name)
    if isinstance(picture, Image.Image) and picture.mode not in ("I", "F", "I;16", "I;16B"):
        as_is = picture.mode in ("1", "L", "LA", "RGBA")
        (picture if as_is else picture.convert("RGB")).save(path, "PNG", compress_level=1)
        return path
    values = _bands_first(picture, name)
    bands, height, width = values.shape
    grid = Header(height, width, bands, values.dtype.name)
    with create(path, grid, grid.dtype, grid.bands, photometric="minisblack") as file:
        write_rows(file, 0, values)
    return path


def _bands_first(picture: Any, name: str) -> np.ndarray:
    if isinstance(picture, torch.Tensor):
        picture = picture.detach().cpu()
        picture = picture.float() if picture.is_floating_point() else picture
    values = np.ma.asarray(picture)
    if values.ndim not in (2, 3) or values.dtype.kind not in "uif" or not values.size:
        raise ChangewiseError(
            f"The {name} image is a {type(picture).__name__} of {values.dtype} with shape "
            f"{values.shape}. Give a path, a PIL image, or numbers of shape (H, W), (H, W, C) "
            "or (C, H, W)."
        )
    if values.ndim == 2 or values.shape[0] >= values.shape[2]:
        values = np.ma.atleast_3d(values).transpose(2, 0, 1)
    if len(values) > MAX_BANDS:
        raise ChangewiseError(f"The {name} image has over {MAX_BANDS} bands. Check its shape.")
    if np.ma.is_masked(values) or values.dtype == np.float16:
        return np.ma.filled(values.astype(np.float32), np.nan)
    return np.asarray(values)


def list_pairs(before: Path, after: Path | None) -> dict[str, Pair] | None:
    """Two folders' or a manifest's pairs, by a name for each one's output. None for one pair."""
    for path in filter(None, (before, after)):
        if not path.exists():
            raise ChangewiseError(f"{path} does not exist. Check the path.")
    if after is None:
        return _named(_from_manifest(before))
    if not (before.is_dir() and after.is_dir()) or _holds_bands(before):
        return None
    return _named(_from_folders(before, after))


def _holds_bands(folder: Path) -> bool:
    files = list_files(folder, IMAGE_SUFFIXES)
    starts = {_BAND_FILE.sub("", file.stem) for file in files}
    named = len(files) > 1 and len(starts) == 1 and all(_BAND_FILE.search(f.stem) for f in files)
    return named and read_header(files[0]).bands == 1


def _from_folders(before: Path, after: Path) -> list[Pair]:
    files = {
        "before": list_files(before, IMAGE_SUFFIXES),
        "after": list_files(after, IMAGE_SUFFIXES),
    }
    matches, _ = pair_files(files, Vocabulary(FolderNames()))  # type: ignore[arg-type]
    whole = [match for match in matches if len(match.files) == 2]
    if not whole:
        raise ChangewiseError(
            f"No image in {before} has a partner in {after}. Give each pair's two files one name, "
            "or list them in a manifest."
        )
    if alone := [path for m in matches if len(m.files) == 1 for path in m.files.values()]:
        log.warning("These have no partner, and are left out: %s.", name_some(alone))
    return [Pair(m.name, m.name, m.files["before"], m.files["after"]) for m in whole]


def _from_manifest(path: Path) -> list[Pair]:
    if not path.name.lower().endswith((*SUFFIXES, ".txt")):
        raise ChangewiseError(
            f"{path} is not a manifest, and there is no second date. Give two images, two "
            "folders, or one .csv, .json or .jsonl file with the columns before and after."
        )
    listing = read_manifest(path)
    # Pairs to predict on need no labels.
    problems = [p for p in listing.problems if p.serious and p.kind != "missing_partner"]
    if problems:
        raise ChangewiseError("\n".join(problem.message for problem in problems))
    return list({pair.id: pair for pair in listing.pairs}.values())


def _named(pairs: Sequence[Pair]) -> dict[str, Pair]:
    """Ids as folder names that stay inside the output folder, and differ on any system."""
    named, taken = {}, Counter[str]()
    for pair in pairs:
        name = re.sub(r"[^\w@.,+ -]+", "_", pair.id)[-80:].strip(". ") or "pair"
        taken[fold(name)] += 1
        named[name if taken[fold(name)] == 1 else f"{name}~{taken[fold(name)]}"] = pair
    return named
