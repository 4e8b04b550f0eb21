"""The `signature` in each data config tells which config reads a folder.

A signature is a list of regular expressions. Each must match, in any letter case, some path in a
listing of the root. Paths start with the root's own name and go five levels deep, with up to 8
images and 200 other files of each folder. The matching config with the most expressions is used, or
else `folder`.

If the root is a file, its folder is listed, and one expression must match the file's own name. A
folder with a manifest is read as `folder`, unless it holds generated scenes. `data=NAME` skips the
search.
"""

import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from changewise.config.catalogue import CONF, choices
from changewise.data_modules.files.folders import IMAGE_SUFFIXES, is_stray, list_files

#: Reads whatever no signature matches.
FALLBACK = "folder"
_DEPTH, _MAX_PATHS = 5, 20_000
#: How many of each folder's images, and of its other files, are listed.
_IMAGES, _OTHERS = 8, 200


def detect_layout(root: Path) -> str:
    """The config with the most expressions that all match, unless the folder has a manifest."""
    paths = list(islice(list_paths(root.parent if root.is_file() else root), _MAX_PATHS))
    configs = {
        name: yaml.safe_load((CONF / "data" / f"{name}.yaml").read_bytes())
        for name in choices("data")
    }
    fitting = {}
    for name, config in configs.items():
        # Only the file's own key: with an inherited one, it could not be told from its parent.
        signature = config.get("signature")
        fits = signature and all(_matches(pattern, paths) for pattern in signature)
        if fits and (not root.is_file() or _names_file(signature, root)):
            fitting[name] = len(signature)
    best = max(fitting, key=fitting.__getitem__, default=FALLBACK)
    return FALLBACK if fitting and root.is_dir() and _has_manifest(root, configs[best]) else best


def _has_manifest(root: Path, config: dict[str, Any]) -> bool:
    """Generated scenes come with one, and a reader's own tables can look like one."""
    from changewise.data_modules.generated import MARKER
    from changewise.data_modules.manifests.table import SUFFIXES, find_manifest

    if FALLBACK in config["defaults"]:
        return find_manifest(root) is not None
    named = any(path.stem.lower() == "manifest" for path in list_files(root, SUFFIXES))
    return named and not (root / MARKER).exists()


def _names_file(signature: list[str], file: Path) -> bool:
    """Whether the layout knows the file by its own name, and not merely the folder around it."""
    folder = f"{file.parent.name}/"
    return file.stem.lower() != "manifest" and any(
        _matches(pattern, [folder + file.name]) and not _matches(pattern, [folder])
        for pattern in signature
    )


def list_paths(root: Path) -> Iterator[str]:
    """Posix paths that start with the root's own name, shallowest first."""
    waiting = deque([(root, root.name, 1)])
    while waiting:
        folder, prefix, depth = waiting.popleft()
        try:
            with os.scandir(folder) as entries:
                is_folder = {e.name: e.is_dir() for e in entries if not is_stray(e.name)}
        except OSError:
            continue  # The reader explains it, if it matters.
        below = sorted(name for name in is_folder if is_folder[name])
        files = sorted(name for name in is_folder if not is_folder[name])
        images = [name for name in files if name.lower().endswith(IMAGE_SUFFIXES)]
        others = [name for name in files if not name.lower().endswith(IMAGE_SUFFIXES)]
        yield from (f"{prefix}/{name}" for name in (*others[:_OTHERS], *images[:_IMAGES], *below))
        if depth < _DEPTH:
            waiting += ((folder / name, f"{prefix}/{name}", depth + 1) for name in below)


def _matches(pattern: str, paths: list[str]) -> bool:
    return any(map(re.compile(pattern, re.IGNORECASE).search, paths))
