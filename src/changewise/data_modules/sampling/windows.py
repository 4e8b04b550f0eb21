"""Cutting a scene into windows, and picking a few of many."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

from changewise.records import Window

T = TypeVar("T")


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` items, evenly spaced."""
    count = min(count, len(items))
    return [items[i * len(items) // count] for i in range(count)]


def partition(extent: Window, side: int) -> list[Window]:
    """Windows of nearly one size, at most `side` a side, that hold every pixel once."""

    def spans(start: int, length: int) -> list[tuple[int, int]]:
        count = -(-length // side)
        return list(pairwise(start + i * length // count for i in range(count + 1)))

    return [
        Window(top, left, bottom - top, right - left)
        for top, bottom in spans(extent.top, extent.height)
        for left, right in spans(extent.left, extent.width)
    ]


def cover(extent: Window, side: int, stride: int) -> list[tuple[Window, tuple[int, int]]]:
    """Windows of one size, the last of a row or column pulled back to end at the edge.

    Each comes with how many of its first rows and columns an earlier window holds too.
    """

    def starts(start: int, length: int) -> list[tuple[int, int]]:
        last = start + max(0, length - side)
        found = [*range(start, last, stride), last]
        return [(start, 0), *((at, earlier + side - at) for earlier, at in pairwise(found))]

    height, width = min(side, extent.height), min(side, extent.width)
    return [
        (Window(top, left, height, width), (rows, columns))
        for top, rows in starts(extent.top, extent.height)
        for left, columns in starts(extent.left, extent.width)
    ]
