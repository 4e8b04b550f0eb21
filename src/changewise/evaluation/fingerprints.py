"""Which pairs a run has seen, by their files' content, so that a new name hides nothing."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from changewise.data_modules.checks.fingerprints import Hasher, hash_file, overlap
from changewise.data_modules.files.folders import name_some
from changewise.data_modules.mixture import Mixture
from changewise.data_modules.sampling.tiles import Tile
from changewise.records import Pair

#: Each pair's hash, with the windows of it that were used. An empty window is all of it.
Fingerprint = dict[str, list[list[int]]]

_ROLES = {"train": "was trained on", "val": "had its weights chosen on"}


def fingerprint(tiles: Sequence[Tile]) -> Fingerprint:
    found: Fingerprint = defaultdict(list)
    for pair in _pairs(tiles):
        found[_hash(pair)].append(list(pair.window or ()))
    return {key: sorted(windows) for key, windows in found.items()}


def merged(*runs: Mapping[str, Fingerprint]) -> dict[str, Fingerprint]:
    """All that any of these runs met, by split."""
    found: dict[str, Fingerprint] = {split: {} for split in _ROLES}
    for split, known in (entry for run in runs for entry in run.items()):
        for key, windows in known.items():
            own = found[split].setdefault(key, [])
            own += [window for window in windows if window not in own]
    return found


def split_id(tiles: Sequence[Tile]) -> str:
    """Equal for the same pairs, wherever they lie and whatever they are called."""
    return hashlib.sha256(repr(sorted(fingerprint(tiles).items())).encode()).hexdigest()[:16]


def seen_before(
    tiles: Sequence[Tile], seen: Mapping[str, Fingerprint]
) -> tuple[dict[str, int], list[str]]:
    """How many of these pairs each of a run's splits held, and a warning for each that held any."""
    pairs = [(pair, _hash(pair)) for pair in _pairs(tiles)]
    counts, warnings = {}, []
    for split, known in seen.items():
        shared = [
            pair.id
            for pair, key in pairs
            if any(overlap(pair.window or (), window) for window in known.get(key, ()))
        ]
        counts[split] = len(shared)
        if shared:
            examples = f", such as {name_some(shared[:3])}" if len(shared) < len(pairs) else ""
            warnings.append(
                f"NOT HELD OUT: the model {_ROLES[split]} {len(shared):,} of these {len(pairs):,} "
                f"pairs{examples}. Scores to publish need pairs that it has never met."
            )
    return counts, warnings


def without_seen_tests(data: Mixture, seen: Mapping[str, Fingerprint]) -> Mixture:
    """Leaving a pair out of a held-out test split draws in another, which the run may have met."""
    pairs, hasher = _pairs(data.splits.get("test", ())), Hasher(by_date=False)
    if not (met := {pair.id for known in seen.values() for pair in hasher.touching(pairs, known)}):
        return data
    note = f"Test pairs that the model has met are left out: {name_some(sorted(met))}."
    data = data.keeping(lambda split, tile: split != "test" or tile.pair.id not in met)
    return replace(data, leaks=(*data.leaks, note))


def _pairs(tiles: Sequence[Tile]) -> list[Pair]:
    return list({tile.pair.id: tile.pair for tile in tiles}.values())


def _hash(pair: Pair) -> str:
    """The same for the dates in either order."""
    dates = sorted(hash_file(path) for path in (pair.before, pair.after))
    return hashlib.sha256(b"".join(dates)).hexdigest()[:16]
