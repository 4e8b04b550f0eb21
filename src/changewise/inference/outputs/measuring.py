"""Some answers are measured on the mask, and so agree with the summary and the polygons.

A named ninth or half is measured by itself, and so is a region that is asked about. With
`--interactive`, `2: What is it?` asks about region 2. One changed pixel is enough for a yes. A
question may also ask whether the change passes a share. A question about something other than the
mask's subject, such as "How many houses were built?", is not measured.

`--context` goes before each question that the language model answers. It does not affect the mask,
the caption or a measured answer. A model that trained with no `model.qa.context` may not follow it.
"""

import re
from functools import partial
from typing import NamedTuple

import numpy as np

from changewise.console import counted
from changewise.inference.outputs.changes import Changes, Region, Size, in_words, located
from changewise.inference.outputs.places import Places
from changewise.inference.rasters import bounding_box
from changewise.language.asking.measures import Measure, measure_asked
from changewise.language.facts import PLACES, REGION_SHARE, SIDES
from changewise.records import Window

#: A question that asks only whether there is change, perhaps in one place.
_WHETHER = (
    r"(?:(?:is|are|was|were) there|has there been|(?:has|did) anything)(?: any| a)? "
    r"(?:change[sd]?|{subject})(?: at all| here| (?:in|on|at|between) the "
    r"(?:(?:two )?(?:image|picture|scene|tile|pair|date)s?|(?P<place>[a-z -]+)))?\W*"
)
#: A question that asks only where something is. `what` may be the change, or anything else.
_WHERE = (
    r"where(?:abouts| exactly)?(?:'s| is| are| was| were| did| does| has| have)(?: there)?"
    r"(?: most of)?(?: the| any)?(?: main| largest| biggest)? (?P<what>[a-z -]+?)"
    r"(?: located| concentrated| happen(?:ed)?| occur(?:red)?| take place)?"
    r"(?: in th(?:e|is) (?:image|picture|scene|tile|pair)s?)?\W*"
)
#: Other ways to ask what is measured, each with the way that is read below.
_REWORDINGS = {
    r"\b(?:the|my|our|this) (?:area of interest|aoi|study area)\b": "the scene",
    r"\b(?:largest|biggest)(?= (?:region|patch)\W*$)": "largest changed",
    r"^what are the coordinates of\b": "where is",
    r"^which (?:part|area)(?: of the \w+)? (?:is |was |has )?(?:the )?"
    r"(?:most (\w+)|(\w+) (?:the )?most)\W*$": r"where is the \1\2?",
}
_LARGEST = (
    r"(?:how (?:large|big) (?:is|was)|what(?:'s| is| was) the (?:area|size) of) "
    r"the (?:largest|biggest) (?P<what>[a-z -]+)\W*"
)
_SHARES = {"half": 1 / 2, "a third": 1 / 3, "a quarter": 1 / 4, "a tenth": 1 / 10}
#: A question that asks whether the change passes a share, as in "Is most of the land flooded?"
_PASSES = (
    r"(?:is|was|has|did) (?:most|(?:more than|over|(?P<under>less than|under)) "
    rf"(?:(?P<share>{'|'.join(_SHARES)})|(?P<percent>\d+(?:\.\d+)?) ?(?:%|per ?cent)))"
    r"(?: of)? (?P<what>the (?:whole |entire )?(?:scene|image|picture|tile|area|land|ground"
    r"|(?:north|south|east|west|cent|top|bottom|upper|lower|left|right)[a-z -]*) [a-z]+\W*)"
)


class Measured(NamedTuple):
    """An answer, and the part of the scene that it is about, in pixels and in words."""

    answer: str
    window: Window
    about: str


def measured_answer(
    question: str, subject: str, changes: Changes, window: Window, region: Region | None
) -> Measured | None:
    """None unless the mask settles the question."""
    asked, places = question.strip().lower(), changes.places
    about = in_words(window, places)
    if region:  # Asked about a region, "it" is that region's change.
        asked = re.sub(r"\b(?:it|this region)\b", "change", asked)
    for other, usual in _REWORDINGS.items():
        asked = re.sub(other, usual, asked)
    if largest := re.fullmatch(_LARGEST, asked):
        asked, region = f"how much {largest['what']}?", next(iter(changes.regions), None)
    if passes := re.fullmatch(_PASSES, asked):
        asked = f"how much of {passes['what']}"
    # A language model sees one window, and knows neither the compass nor coordinates.
    if places.is_on_earth and (where := re.fullmatch(_WHERE, asked)):
        measure = measure_asked(f"how much {where['what']}?", subject)
        if not measure or measure.place:
            return None
        if region:
            answer = f"Region {region.id} is {located(region)}."
            return Measured(answer, region.window, f"region {region.id}")
        return Measured(_whereabouts(changes), window, about)
    whether = re.fullmatch(_WHETHER.format(subject=re.escape(subject.lower())), asked)
    if whether:
        asked = f"how much changed in the {whether['place'] or 'scene'}?"
    measure = measure_asked(asked, subject)
    if not measure or (whether and whether["place"] and not measure.place):
        return None
    if (largest and measure.place) or ((largest or passes) and measure.kind != "size"):
        return None
    yes, no = ("Yes. ", "No. No") if whether else ("", "None: no")
    if region and measure.kind == "size" and not (measure.place or passes):
        size = Size(region.pixels, region.area_m2)
        share = size.percent_of(changes.valid)
        answer = f"{yes}Region {region.id} has {size}, which is {share} of the scene."
        return Measured(answer, region.window, f"region {region.id}")
    keep, whole = None, window
    if measure.place in PLACES:
        keep = partial(_in_place, places, whole, measure)
        window, name = bounding_box(keep, whole), places.names[PLACES.index(measure.place)]
        about = f"the {name}{' half' * _is_half(measure)} of {about}"
    if not (window.height and (part := changes.within(window, keep)).valid.pixels):
        return Measured("There is no data there.", window, about)
    if passes:
        return Measured(f"{_verdict(part, passes)} {_statement(part, measure)}", window, about)
    if not part.count:
        return Measured(f"{no} change was found in {part.valid}.", window, about)
    return Measured(yes + _statement(part, measure), window, about)


def _whereabouts(changes: Changes) -> str:
    if not changes.count:
        return f"Nowhere: no change was found in {changes.valid}."
    ninths, largest = changes.table.ninths.sum(axis=0), changes.regions[0]
    share = Size(int(ninths.max()), None).percent_of(changes.changed)
    return (
        f"The {changes.places.names[ninths.argmax()]} has the most: {share} of the "
        f"{changes.changed} that changed. The largest region has "
        f"{Size(largest.pixels, largest.area_m2)}, and is {located(largest)}."
    )


def _verdict(part: Changes, asked: re.Match[str]) -> str:
    bar = float(asked["percent"]) / 100 if asked["percent"] else _SHARES[asked["share"] or "half"]
    share = part.changed.pixels / part.valid.pixels
    return "Yes." if (share < bar if asked["under"] else share > bar) else "No."


def _statement(part: Changes, measure: Measure) -> str:
    changed, valid = part.changed, part.valid
    if measure.kind == "size":
        return f"{changed} of {valid} changed, which is {changed.percent_of(valid)}."
    if measure.kind == "regions":
        return f"{counted(part.count, 'region')}, with {changed} in all."
    main = counted(int(sum(part.table.pixels >= REGION_SHARE * changed.pixels)), "main region")
    return f"{main}, each with a tenth or more of the change, among {part.count:,} in all."


def _is_half(measure: Measure) -> bool:
    return measure.is_half and measure.place in SIDES


def _in_place(places: Places, whole: Window, measure: Measure, strip: Window) -> np.ndarray:
    """Which pixels of a strip lie in the ninth or half of `whole` that a question names."""
    top, left, height, width = strip
    rows, columns = np.ogrid[top : top + height, left : left + width]
    row, column = divmod(PLACES.index(measure.place), 3)
    south, east = places.cells(rows + 0.5, columns + 0.5, 2 if _is_half(measure) else 3, whole)
    if not _is_half(measure):
        return (south == row) & (east == column)
    half = south == row // 2 if column == 1 else east == column // 2
    return np.broadcast_to(half, (height, width))
