"""Candidate regions: the connected parts of a change mask, or of two maps' difference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

import cv2
import numpy as np

from changewise.language.facts import PLACES, mask_facts
from changewise.records import IGNORE, Window
from changewise.tools.annotation.texts import Event
from changewise.tools.annotation.views import View

MOST_REGIONS = 3
#: A region needs this share of the image, which is the paper's 500 px at 512 x 512 ...
_OF_IMAGE = 0.0019
#: ... and this share of the median region, so that the limit follows the objects' size.
_OF_MEDIAN = 0.25
#: A strip thinner than this share of the image's side is a misplaced edge.
_THINNEST = 0.015
#: An object that overlaps itself this much, and gains about what it loses, has only shifted.
_SHIFTED_IOU = 0.18


@dataclass(frozen=True, slots=True)
class Region:
    """`place` is the cell that holds most of it. `fault` names the filter that it fails.

    `thing` and `event` are what the labels say of it, if they say anything.
    """

    box: Window
    area: int
    place: str
    thing: str | None = None
    event: Event | None = None
    fault: str | None = None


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


def changed_regions(mask: np.ndarray, thing: str | None = None) -> list[Region]:
    """The components of a boolean (H, W) mask, largest first."""
    return [replace(region, thing=thing) for region, _ in _components(mask)]


def cover_regions(maps: np.ndarray, things: Sequence[str | None]) -> list[Region]:
    """Where each class was gained or lost between (H, W, 2) maps. Class 0 is no object."""
    known, regions = (maps != IGNORE).all(axis=-1), []
    for number, thing in enumerate(things[1:], start=1):
        before, after = (known & (maps[..., date] == number) for date in (0, 1))
        shifted = _shifted(before, after)
        events: dict[Event, np.ndarray] = {
            "appeared": after & ~before,
            "disappeared": before & ~after,
        }
        for event, mask in events.items():
            for region, pixel in _components(mask):
                fault = region.fault or ("shifted" if shifted[pixel] else None)
                regions.append(replace(region, thing=thing, event=event, fault=fault))
    return sorted(regions, key=lambda region: -region.area)


def negatives(view: View, count: int) -> list[Region]:
    """A fixed sample of the cells of the 3 x 3 grid in which every pixel is unchanged."""
    rows, columns = ([side * i // 3 for i in range(4)] for side in view.mask.shape)
    cells = []
    for index, place in enumerate(PLACES):
        row, column = divmod(index, 3)
        top, left = rows[row], columns[column]
        box = Window(top, left, rows[row + 1] - top, columns[column + 1] - left)
        if not crop(view.mask, box).any():
            cells.append(Region(box, 0, place, event="unchanged"))
    return Random(view.id).sample(cells, min(count, len(cells)))


def crop(image: np.ndarray, box: Window, margin: float = 0) -> np.ndarray:
    """The box, grown on each side by `margin` times its size, as far as the image goes."""
    rows, columns = round(margin * box.height), round(margin * box.width)
    return image[
        max(0, box.top - rows) : box.top + box.height + rows,
        max(0, box.left - columns) : box.left + box.width + columns,
    ]


def _components(mask: np.ndarray) -> Iterator[tuple[Region, tuple[int, ...]]]:
    """Each region with one of its pixels. Specks are many, so they are not even listed."""
    pixels = np.ascontiguousarray(mask, np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(pixels, connectivity=4)
    areas = stats[:, cv2.CC_STAT_AREA]
    numbers = [n for n in np.argsort(-areas, kind="stable") if n]
    numbers = [n for n in numbers if areas[n] >= _OF_IMAGE * mask.size]
    least = _OF_MEDIAN * np.median(areas[numbers]) if numbers else 0
    depth = cv2.distanceTransform(np.pad(pixels, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    for number in numbers:
        left, top, width, height, area = map(int, stats[number])
        own = labels == number
        is_thin = 2 * depth[own].max() <= _THINNEST * min(mask.shape)
        fault = "small" if area < least else "thin" if is_thin else None
        region = Region(Window(top, left, height, width), area, mask_facts(own).place, fault=fault)
        yield region, tuple(map(int, np.unravel_index(own.argmax(), own.shape)))


def _shifted(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The pixels of objects that the two dates hold in slightly different places."""
    count, labels = cv2.connectedComponents((before | after).astype(np.uint8), connectivity=4)
    kept, gained, lost = (
        np.bincount(labels[part], minlength=count)
        for part in (before & after, after & ~before, before & ~after)
    )
    union = kept + gained + lost
    is_even = 2 * np.minimum(gained, lost) >= np.maximum(gained, lost)
    # A forest that spans the image can gain here and lose there.
    is_object = union <= before.size / 4
    return (is_even & is_object & (kept >= _SHIFTED_IOU * union))[labels]
