"""Fingerprints, by which runs and synthetic sets know their imagery again under any name."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from changewise.data_modules.files.folders import image_files
from changewise.records import Pair

#: Each hash, with the windows of it that were used. An empty window is all of it.
Fingerprint = dict[str, list[list[int]]]

#: This much of a file's start, middle and end stands for it, so a large set hashes in seconds.
_SAMPLE_BYTES = 16_384


class Hasher:
    """Reads each file once. With `by_date`, two pairs are alike if they share either image."""

    def __init__(self, by_date: bool) -> None:
        self._by_date, self._hash = by_date, cache(hash_file)

    def fingerprint(self, pairs: Iterable[Pair]) -> Fingerprint:
        found: Fingerprint = {}
        for pair in pairs:
            for key in self._keys(pair):
                found.setdefault(key, []).append(list(pair.window or ()))
        return found

    def touching(self, pairs: Iterable[Pair], known: Fingerprint) -> list[Pair]:
        """The pairs that show some of the `known` imagery."""
        return [
            pair
            for pair in pairs
            if any(
                overlap(pair.window or (), window)
                for key in self._keys(pair)
                for window in known.get(key, ())
            )
        ]

    def _keys(self, pair: Pair) -> list[str]:
        dates = sorted(map(self._hash, (pair.before, pair.after)))
        parts = dates if self._by_date else [b"".join(dates)]
        return [hashlib.sha256(part).hexdigest()[:16] for part in parts]


def hash_file(path: Path) -> bytes:
    """Of an image, with all the files that hold it."""
    return b"".join(map(_hash_samples, image_files(path)))


def _hash_samples(path: Path) -> bytes:
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in (0, size // 2, max(0, size - _SAMPLE_BYTES)):
            file.seek(start)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.digest()


def overlap(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two windows of one image share a pixel."""
    if not (one and other):
        return True
    return all(one[i] < other[i] + other[i + 2] and other[i] < one[i] + one[i + 2] for i in (0, 1))
