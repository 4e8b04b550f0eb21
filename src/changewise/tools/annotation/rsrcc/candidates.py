"""Which of a pair's regions are worth a question."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random

from changewise.tools.annotation.rsrcc.regions import (
    Region,
    changed_regions,
    cover_regions,
    unchanged_cells,
)
from changewise.tools.annotation.views import View

MOST_REGIONS = 3


def named_in(text: str, classes: Mapping[str, Sequence[str]]) -> str | None:
    """The class of which a subject such as "building change" speaks."""
    found = [
        (len(word), name)
        for name, words in classes.items()
        for word in words
        if re.search(rf"\b{re.escape(word)}(?:s|ing)?\b", text.lower())
    ]
    return max(found)[1] if found else None


def candidates(view: View, thing: str | None) -> list[Region]:
    """Largest first. `thing` is what changes in labels that do not name it."""
    if view.maps is None or view.maps.shape[-1] == 1:
        regions = changed_regions(view.mask == 1, thing)
    else:
        names = [name.lower().replace("_", " ") for name in view.names]
        regions = cover_regions(view.maps, names if len(names) > 2 else [None, thing])
    return list(_one_a_cell(regions))


def _one_a_cell(regions: Sequence[Region]) -> Iterator[Region]:
    """A question names its region by a cell, so the cell must have one answer for the object."""
    sound, taken = [region for region in regions if not region.fault], set[object]()
    for region in regions:
        key = region.place, region.thing
        faults = {
            "gained and lost in one cell": any(
                (other.place, other.thing) == key and other.event != region.event for other in sound
            ),
            "not the largest in its cell": key in taken,
            f"not among the largest {MOST_REGIONS}": len(taken) == MOST_REGIONS,
        }
        if not (fault := region.fault or next((f for f, found in faults.items() if found), None)):
            taken.add(key)
        yield replace(region, fault=fault)


def negatives(view: View, count: int) -> list[Region]:
    cells = unchanged_cells(view.mask != 0)
    return Random(view.id).sample(cells, min(count, len(cells)))
