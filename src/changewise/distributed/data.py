"""Loading a dataset on every rank."""

import hashlib
from collections.abc import Callable

from changewise.data_modules.mixture import Mixture
from changewise.distributed import ranks


def load_everywhere(load: Callable[[], Mixture]) -> Mixture:
    """Ranks divide the tiles by position, so a node with a partial copy would score others."""
    data = ranks.leader_first(load)
    if ranks.count() > 1:
        listed = [
            (name, [(tile.id, len(tile.captions), len(tile.questions)) for tile in tiles])
            for name, tiles in data.splits.items()
        ]
        fix = f"Give every node a whole copy of {data.main.config.root}."
        ranks.require_same(hashlib.sha256(repr(listed).encode()).digest(), "other pairs", fix)
    return data
