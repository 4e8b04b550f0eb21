"""Answers that are measured on the mask, and so agree with the summary and the polygons."""

import re

from changewise.console import counted
from changewise.inference.outputs.changes import Changes, Region, Size
from changewise.language.asking.measures import Measure, measure_asked
from changewise.language.facts import PLACES, REGION_SHARE, SIDES
from changewise.records import Window

#: Where a place's row or column starts and ends. A half spans the whole of the other axis.
_THIRDS, _HALVES = ((0, 1 / 3), (1 / 3, 2 / 3), (2 / 3, 1)), ((0, 0.5), (0, 1), (0.5, 1))
#: A question that asks only whether there is change, perhaps in one place.
_WHETHER = (
    r"(?:(?:is|are|was|were) there|has there been|(?:has|did) anything)(?: any| a)? "
    r"(?:change[sd]?|{subject})(?: at all| here| (?:in|on|at|between) the "
    r"(?:(?:two )?(?:image|picture|scene|tile|pair|date)s?|(?P<place>[a-z -]+)))?\W*"
)


def measured_answer(
    question: str, subject: str, changes: Changes, window: Window, region: Region | None
) -> tuple[str, Window] | None:
    """The answer, and the part of `window` that it is about. None unless the mask settles it."""
    asked = question.strip().lower()
    if region:  # Asked about a region, "it" is that region's change.
        asked = re.sub(r"\b(?:it|this region)\b", "change", asked)
    whether = re.fullmatch(_WHETHER.format(subject=re.escape(subject.lower())), asked)
    if whether:
        asked = f"how much changed in the {whether['place'] or 'scene'}?"
    measure = measure_asked(asked, subject)
    if not measure or (whether and whether["place"] and not measure.place):
        return None
    yes, no = ("Yes. ", "No. No") if whether else ("", "None: no")
    if region and measure.kind == "size" and not measure.place:
        size = Size(region.pixels, region.area_m2)
        share = size.percent_of(changes.valid)
        return f"{yes}Region {region.id} has {size}, which is {share} of the scene.", region.window
    window = _part(window, measure)
    if not (window.height and window.width and (part := changes.within(window)).valid.pixels):
        return "There is no data there.", window
    if not part.count:
        return f"{no} change was found in {part.valid}.", window
    return yes + _statement(part, measure), window


def _statement(part: Changes, measure: Measure) -> str:
    changed, valid = part.changed, part.valid
    if measure.kind == "size":
        return f"{changed} of {valid} changed, which is {changed.percent_of(valid)}."
    if measure.kind == "regions":
        return f"{counted(part.count, 'region')}, with {changed} in all."
    main = counted(int(sum(part.table.pixels >= REGION_SHARE * changed.pixels)), "main region")
    return f"{main}, each with a tenth or more of the change, among {part.count:,} in all."


def _part(window: Window, measure: Measure) -> Window:
    if measure.place not in PLACES:
        return window
    bands = _HALVES if measure.is_half and measure.place in SIDES else _THIRDS
    row, column = divmod(PLACES.index(measure.place), 3)
    top, bottom = (round(window.height * end) for end in bands[row])
    left, right = (round(window.width * end) for end in bands[column])
    return Window(window.top + top, window.left + left, bottom - top, right - left)
