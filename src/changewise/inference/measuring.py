"""Answers that are measured on the mask, and so agree with the summary and the polygons."""

from changewise.console import counted
from changewise.inference.changes import Changes, Region, figure
from changewise.language.facts import PLACES, REGION_SHARE, SIDES
from changewise.language.measures import Measure
from changewise.records import Window

#: Where a place's row or column starts and ends. A half spans the whole of the other axis.
_THIRDS, _HALVES = ((0, 1 / 3), (1 / 3, 2 / 3), (2 / 3, 1)), ((0, 0.5), (0, 1), (0.5, 1))


def measured(changes: Changes, measure: Measure, window: Window) -> tuple[str, Window]:
    """The answer, and the part of `window` that it is about."""
    window = _part(window, measure)
    changed, valid = changes.extents_in(window)
    if not valid.pixels:
        return "There is no data there.", window
    whole = changes.size(*valid)
    if not changed.pixels:
        return f"None: no change was found in {whole}.", window
    if measure.kind == "size":
        share = figure(100 * changed.pixels / valid.pixels)
        return f"{changes.size(*changed)} of {whole} changed, which is {share}%.", window
    largest, count = changes.regions_in(window)
    if measure.kind == "regions":
        return f"{counted(count, 'region')}, with {changes.size(*changed)} in all.", window
    main = counted(sum(x >= REGION_SHARE * changed.pixels for x in largest), "main region")
    return f"{main}, each with a tenth or more of the change, among {count:,} in all.", window


def size_of(changes: Changes, region: Region) -> tuple[str, Window]:
    size, share = (
        changes.size(region.pixels, region.area_m2 or 0),
        region.pixels / changes.valid_pixels,
    )
    return (
        f"Region {region.id} has {size}, which is {figure(100 * share)}% of the scene.",
        region.window,
    )


def _part(window: Window, measure: Measure) -> Window:
    if measure.place not in PLACES:
        return window
    bands = _HALVES if measure.is_half and measure.place in SIDES else _THIRDS
    spans = [bands[at] for at in divmod(PLACES.index(measure.place), 3)]
    (top, bottom), (left, right) = (
        [round(side * end) for end in span] for side, span in zip(window[2:], spans, strict=True)
    )
    return Window(window.top + top, window.left + left, bottom - top, right - left)
