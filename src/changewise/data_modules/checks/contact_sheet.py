"""Choosing and decoding the few pairs that a dataset's report shows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from changewise.data_modules.checks.check import Findings
from changewise.data_modules.checks.overview import read_overview
from changewise.data_modules.checks.survey import Survey, all_pairs
from changewise.data_modules.files.images import for_display
from changewise.data_modules.files.rasters import read_header
from changewise.data_modules.sampling.windows import spread
from changewise.errors import ChangewiseError
from changewise.records import Pair
from changewise.reports.dataset import Card
from changewise.reports.pictures import paint_truth

_LEAKS, _PER_PROBLEM, _SAMPLES = 12, 4, 18


def contact_sheet(findings: Findings) -> dict[str, list[Card]]:
    """Cards by heading. The sample runs from the least change to the most."""
    found = findings.found
    if found.decoder is None:
        return {}
    readable = [pair for pair in all_pairs(findings.corpus) if pair.id in found.headers]
    by_area = sorted(readable, key=lambda pair: _ratio(pair, findings) or 0)
    sheet = {
        "The same imagery in two splits": _leak_cards(findings),
        "Pairs with problems": _problem_cards(findings),
        "Sample pairs": (_card(pair, findings) for pair in spread(by_area, _SAMPLES)),
    }
    shown = {heading: [card for card in cards if card.panels] for heading, cards in sheet.items()}
    return {heading: cards for heading, cards in shown.items() if cards}


def _ratio(pair: Pair, findings: Findings) -> float | None:
    return area.ratio if (area := findings.areas.get(pair.id)) else None


def _leak_cards(findings: Findings) -> Iterator[Card]:
    by_pairs = {(x.seen.pair.id, x.held_out.pair.id): x for x in reversed(findings.leaks)}
    for seen, held_out, relation in [*by_pairs.values()][::-1][:_LEAKS]:
        panels = {
            f"{shot.side}, {shot.date}": picture
            for shot in (seen, held_out)
            if (picture := _panels(shot.pair, findings.found).get(shot.date)) is not None
        }
        yield Card(seen.pair.id, f"{relation} {held_out.pair.id}", panels)


def _problem_cards(findings: Findings) -> Iterator[Card]:
    pairs = {pair.id: pair for pair in all_pairs(findings.corpus)}
    for problem in findings.problems:
        if problem.kind != "leakage":
            for key in (key for key in problem.pairs[:_PER_PROBLEM] if key in pairs):
                yield replace(_card(pairs[key], findings), note=problem.kind.replace("_", " "))


def _card(pair: Pair, findings: Findings) -> Card:
    ratio = _ratio(pair, findings)
    texts = [caption.text for caption in pair.captions[:1]]
    texts += [f"{question.text} {question.answer}" for question in pair.questions[:1]]
    note = "" if ratio is None else f"{ratio:.1%} changed"
    return Card(pair.id, note, _panels(pair, findings.found), texts)


def _panels(pair: Pair, found: Survey) -> dict[str, np.ndarray]:
    if pair.id in found.headers:
        with suppress(ChangewiseError):
            overview = read_overview(pair, found)
            panels = {"before": for_display(overview.before), "after": for_display(overview.after)}
            if overview.mask is not None:
                panels["mask"] = paint_truth(overview.mask)
            return panels
    return _dates_alone(pair, found)


def _dates_alone(pair: Pair, found: Survey) -> dict[str, np.ndarray]:
    """Whichever dates can be read, of a pair that cannot be read as a whole."""
    panels = {}
    for date, path in (("before", pair.before), ("after", pair.after)):
        with suppress(ChangewiseError, IndexError, ValueError):  # It may have other bands.
            alone = replace(found, headers={pair.id: read_header(path)})
            overview = read_overview(Pair(pair.id, pair.scene, path, path), alone)
            panels[date] = for_display(overview.before)
    return panels
