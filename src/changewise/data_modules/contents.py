"""What a split holds, as hashes of every byte, to tell whether a result is still of that data."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from changewise.data_modules.files.folders import image_files
from changewise.data_modules.files.vectors import vector_files
from changewise.data_modules.sampling.tiles import Tile
from changewise.files import hash_whole
from changewise.records import Pair

#: For each pair's id, a hash of its "images", and one of each task's labels that it came with.
Contents = dict[str, dict[str, str]]


def contents(tiles: Sequence[Tile]) -> Contents:
    """Paths play no part, so a dataset that was moved has the same contents."""
    pairs = {tile.pair.id: tile.pair for tile in tiles}
    paths = list({path for p in pairs.values() for path in (p.before, p.after, *p.label_files)})
    with ThreadPoolExecutor() as pool:
        hashes = dict(zip(paths, pool.map(hash_raster, paths), strict=True))
    return {key: _parts(pair, hashes) for key, pair in pairs.items()}


def data_ids(splits: Mapping[str, Contents]) -> dict[str, str]:
    """A hash for each split's images, and for each task's labels in it: "train/mask"."""
    return {
        f"{split}/{part}": _hash((key, pairs[key].get(part)) for key in sorted(pairs))
        for split, pairs in splits.items()
        for part in sorted({part for parts in pairs.values() for part in parts})
    }


def sampling_id(tiles: Iterable[Tile], is_reordered: bool) -> str:
    """Equal where two runs draw the same windows of the same pairs, in the same steps."""
    drawn = [(tile.id, tile.window, tile.window and tile.crop_area) for tile in tiles]
    return _hash([*drawn, *["reordered"] * is_reordered])


def _parts(pair: Pair, hashes: Mapping[Path, str]) -> dict[str, str]:
    parts: dict[str, list[object]] = {
        "images": [hashes[pair.before], hashes[pair.after], pair.window],
        "mask": [hashes[path] for path in pair.label_files],
        "caption": [caption.text for caption in pair.captions],
        "qa": [(question.text, question.answer, question.kind) for question in pair.questions],
    }
    return {part: _hash(values) for part, values in parts.items() if values}


def hash_raster(path: Path) -> str:
    return _hash(hash_whole(part) for file in image_files(path) for part in vector_files(file))


def _hash(values: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(values)).encode()).hexdigest()[:16]
