"""Many pairs to predict on: those of two folders, or of a manifest."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from changewise.data_modules.files.folders import IMAGE_SUFFIXES, list_files, name_some, subfolders
from changewise.data_modules.files.products import holds_bands
from changewise.data_modules.layouts.names import FolderNames, Vocabulary, fold
from changewise.data_modules.layouts.pairing import pair_files
from changewise.data_modules.manifests.paths import relative_path
from changewise.data_modules.manifests.table import SUFFIXES, read_manifest
from changewise.errors import ChangewiseError
from changewise.records import Pair, Problem

log = logging.getLogger(__name__)


def list_pairs(before: Path, after: Path | None) -> dict[str, Pair] | None:
    """Two folders' or a manifest's pairs, by a name for each one's output. None for one pair."""
    if after is None:
        pairs = _from_manifest(before)
        return _named(pairs, _short_ids(pairs, before.absolute().parent))
    if not (before.is_dir() and after.is_dir()) or holds_bands(before, strict=True):
        return None
    pairs = _from_folders(before, after)
    return _named(pairs, [pair.id for pair in pairs])


def _images_in(folder: Path) -> list[Path]:
    return [*list_files(folder, IMAGE_SUFFIXES), *filter(holds_bands, subfolders(folder))]


def _from_folders(before: Path, after: Path) -> list[Pair]:
    files = {"before": _images_in(before), "after": _images_in(after)}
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

    def distinct_parts(paths: list[Path]) -> list[str]:
        parts = [(*path.parent.parts, path.stem) for path in paths]
        shared = set(parts[0]).intersection(*parts)
        return ["_".join(part for part in own if part not in shared) for own in parts]

    befores, afters = [pair.before for pair in pairs], [pair.after for pair in pairs]
    ids = []
    for pair, *names in zip(pairs, distinct_parts(befores), distinct_parts(afters), strict=True):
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
