"""The connected regions of a mask that arrives in strips.

Each strip is labelled by itself, and the parts that touch across strips are then merged. So a row
of numbers is held for each part, and never the whole mask.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from changewise.inference.outputs.places import Places
from changewise.inference.rasters import Strip


class RegionTable(NamedTuple):
    """A row for each set of changed pixels that join by their sides."""

    pixels: np.ndarray
    area: np.ndarray
    probability_sum: np.ndarray
    #: Pixels in each ninth of the scene (N, 9), and of each class (N, maps, classes).
    ninths: np.ndarray
    classes: np.ndarray
    #: The row and column (N, 2) of the bounding box's corners.
    start: np.ndarray
    end: np.ndarray
    #: The first pixel in reading order, as row * width + column.
    first: np.ndarray
    #: The row and column (N, 2) of a pixel in the region's midst.
    centre: np.ndarray


#: How each column but the last is merged. A region takes the centre of its largest part.
_MERGES = (np.add, np.add, np.add, np.add, np.add, np.minimum, np.maximum, np.minimum)


class RegionFinder:
    def __init__(self, places: Places, class_count: int) -> None:
        self._places, self._class_count = places, class_count
        self._parts: list[RegionTable] = []
        #: Parts are numbered through all strips, and -1 is unchanged. These are pairs that touch.
        self._links: set[tuple[int, int]] = set()
        self._count, self._last_row = 0, list[int]()

    def add(self, strip: Strip, areas: np.ndarray) -> None:
        """`areas` are those of the strip's pixels."""
        changed = strip.changed.view(np.uint8)
        _, labels, boxes, centroids = cv2.connectedComponentsWithStats(changed, connectivity=4)
        labels -= 1
        self._parts.append(self._measure(strip, areas, labels, boxes[1:], centroids[1:]))
        edges = labels[[0, -1]]
        first_row, last_row = np.where(edges < 0, -1, edges + self._count).tolist()
        self._links |= {x for x in zip(self._last_row, first_row, strict=False) if -1 not in x}
        self._count, self._last_row = self._count + len(boxes) - 1, last_row

    def finish(self, min_area: float) -> tuple[RegionTable, RegionTable, np.ndarray]:
        """The regions from the largest down, those under `min_area`, and seeds to erase those by.

        The seeds are the row and column (N, 2) of a pixel in each of their parts.
        """
        parts = RegionTable(*map(np.concatenate, zip(*self._parts, strict=True)))
        above, below = np.array(list(self._links), int).reshape(-1, 2).T
        graph = coo_matrix((np.ones(len(above)), (above, below)), shape=(self._count,) * 2)
        _, region_of = connected_components(graph, directed=False)
        order = np.lexsort((-parts.pixels, region_of))
        starts = np.unique(region_of[order], return_index=True)[1]
        merged = [f.reduceat(x[order], starts) for f, x in zip(_MERGES, parts, strict=False)]
        regions = RegionTable._make([*merged, parts.centre[order[starts]]])
        by_size = np.lexsort((regions.first, regions.pixels))[::-1]
        is_small = regions.area < min_area
        kept = RegionTable(*(column[by_size[~is_small[by_size]]] for column in regions))
        small = RegionTable(*(column[is_small] for column in regions))
        return kept, small, parts.centre[is_small[region_of]]

    def _measure(
        self,
        strip: Strip,
        areas: np.ndarray,
        labels: np.ndarray,
        boxes: np.ndarray,
        centroids: np.ndarray,
    ) -> RegionTable:
        count, changed, origin = len(boxes), strip.changed, np.array(strip.window[:2])
        owners, (rows, columns) = labels[changed], (np.argwhere(changed) + origin).T
        ninths = np.zeros((count, 9), int)
        np.add.at(ninths, (owners, self._places.ninth(rows + 0.5, columns + 0.5)), 1)
        classes = np.zeros((count, len(strip.classes), self._class_count), int)
        for index, values in enumerate(strip.classes):
            np.add.at(classes[:, index], (owners, values[changed]), 1)
        start, firsts = origin + boxes[:, [1, 0]], np.unique(owners, return_index=True)[1]
        # The centroid of a ring or a bend lies outside it, so only its row is kept.
        middles = enumerate(centroids[:, 1].round().astype(int))
        centres = [(row, _longest_run(labels[row] == label)) for label, row in middles]
        return RegionTable(
            pixels=np.bincount(owners, minlength=count),
            area=np.bincount(owners, areas[changed], count),
            probability_sum=np.bincount(owners, strip.probability[changed], count),
            ninths=ninths,
            classes=classes,
            start=start,
            end=start + boxes[:, [3, 2]],
            first=rows[firsts] * self._places.grid.width + columns[firsts],
            centre=origin + np.array(centres, int).reshape(-1, 2),
        )


def _longest_run(row: np.ndarray) -> int:
    """The middle of the longest stretch of True."""
    columns = np.flatnonzero(row)
    longest = max(np.split(columns, np.flatnonzero(np.diff(columns) > 1) + 1), key=len)
    return longest[len(longest) // 2]
