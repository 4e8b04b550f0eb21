"""What a user may give to predict on: images in memory, files, two folders or a manifest."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import torch
from PIL import Image

from changewise.data_modules.files.folders import IMAGE_SUFFIXES, list_files, name_some
from changewise.data_modules.files.rasters import Header, read_header
from changewise.data_modules.layouts.names import FolderNames, Vocabulary, fold
from changewise.data_modules.layouts.pairing import pair_files
from changewise.data_modules.limits import MAX_BANDS
from changewise.data_modules.manifests.paths import relative_path
from changewise.data_modules.manifests.table import SUFFIXES, read_manifest
from changewise.errors import ChangewiseError
from changewise.inference.rasters import create, draft, write_rows
from changewise.records import Pair, Problem

log = logging.getLogger(__name__)

#: A path, or an image in memory.
Picture = str | os.PathLike[str] | np.ndarray | Image.Image | torch.Tensor

_BAND_FILE = re.compile(r"(?:^|[-_.])B(?:and)?_?\d[\dA]?(?:_\d+m)?$", re.IGNORECASE)


def as_file(picture: Picture, name: str, folder: Path) -> Path:
    """An image in memory goes to a file in `folder`, so that all are read in one way."""
    if isinstance(picture, str | os.PathLike):
        return Path(picture).expanduser().absolute()  # A result reads it again, at any time.
    path = draft(folder, name)
    if isinstance(picture, Image.Image) and picture.mode not in ("I", "F", "I;16", "I;16B"):
        mode = "RGBA" if picture.has_transparency_data else "RGB"
        as_is = picture.mode in ("1", "L", "LA")
        (picture if as_is else picture.convert(mode)).save(path, "PNG", compress_level=1)
        return path
    values = _bands_first(picture, name)
    bands, height, width = values.shape
    grid = Header(height, width, bands, values.dtype.name)
    with create(path, grid, grid.dtype, grid.bands, photometric="minisblack") as file:
        write_rows(file, 0, values.filled(0))
        if np.ma.is_masked(values):
            with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
                file.write_mask(~np.ma.getmaskarray(values).any(axis=0))
    return path


def _bands_first(picture: Any, name: str) -> np.ma.MaskedArray:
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
    return np.ma.asarray(values, np.float32 if values.dtype == np.float16 else None)


def list_pairs(before: Path, after: Path | None) -> dict[str, Pair] | None:
    """Two folders' or a manifest's pairs, by a name for each one's output. None for one pair."""
    if after is None:
        pairs = _from_manifest(before)
        return _named(pairs, _short_ids(pairs, before.absolute().parent))
    if not (before.is_dir() and after.is_dir()) or _holds_bands(before):
        return None
    pairs = _from_folders(before, after)
    return _named(pairs, [pair.id for pair in pairs])


def _holds_bands(folder: Path) -> bool:
    """Whether most files are one image's bands. Others, such as SCL.tif, may lie among them."""
    files = list_files(folder, IMAGE_SUFFIXES)
    bands = [file for file in files if _BAND_FILE.search(file.stem)]
    most = max(Counter(_BAND_FILE.sub("", file.stem) for file in bands).values(), default=0)
    if most < 2 or read_header(bands[0]).bands > 1:
        return False
    if 2 * most <= len(files):
        raise ChangewiseError(
            f"{folder} holds band files, such as {bands[0].name}, among many other images. Give "
            "each date a folder with only its bands or, if each is an image, use a manifest."
        )
    return True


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
    if problems := list(filter(_stops_prediction, listing.problems)):
        raise ChangewiseError("\n".join(problem.message for problem in problems))
    return list({pair.id: pair for pair in listing.pairs}.values())


def _stops_prediction(problem: Problem) -> bool:
    """Pairs to predict on need no labels. A row that lacks an image has made no pair."""
    if problem.kind in ("missing_partner", "unknown_pair"):
        return not problem.pairs
    return problem.serious


def _short_ids(pairs: Sequence[Pair], folder: Path) -> list[str]:
    """An id that was made from whole paths keeps only the parts that tell the pairs apart."""

    def telling(paths: list[Path]) -> list[str]:
        parts = [(*path.parent.parts, path.stem) for path in paths]
        shared = set(parts[0]).intersection(*parts)
        return ["_".join(part for part in own if part not in shared) for own in parts]

    ids, dates = [], (telling([p.before for p in pairs]), telling([p.after for p in pairs]))
    for pair, *names in zip(pairs, *dates, strict=True):
        path = relative_path(pair.before, folder).removesuffix(pair.before.suffix)
        words = [*dict.fromkeys(filter(None, names))] or [pair.before.stem]
        is_made = "/" in pair.id and pair.id.startswith(path)
        ids.append("+".join([*words, *map(str, pair.window or ())]) if is_made else pair.id)
    return ids


def _named(pairs: Sequence[Pair], ids: Sequence[str]) -> dict[str, Pair]:
    """Ids as folder names that stay inside the output folder, and differ on any system."""
    named, taken = {}, Counter[str]()
    for pair, given in zip(pairs, ids, strict=True):
        name = re.sub(r"[^\w@.,+ -]+", "_", given)[-80:].strip(". ") or "pair"
        taken[fold(name)] += 1
        named[name if taken[fold(name)] == 1 else f"{name}~{taken[fold(name)]}"] = pair
    return named
