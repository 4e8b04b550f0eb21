"""Choosing and decoding the few pairs that a dataset's report shows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from changewise.data_modules.checks.check import Findings
from changewise.data_modules.checks.overview import read_overview
from changewise.data_modules.checks.scan import Scan, all_pairs
from changewise.data_modules.files.images import for_display
from changewise.data_modules.files.rasters import read_header
from changewise.data_modules.sampling.windows import spread
from changewise.errors import ChangewiseError
from changewise.records import Pair
from changewise.reports.dataset import Card
from changewise.reports.pictures import TRUE_CHANGE, paint_truth

_LEAKS, _PER_PROBLEM, _SAMPLES = 12, 4, 18


def contact_sheet(findings: Findings) -> dict[str, list[Card]]:
    """Cards by heading. The sample runs from the least change to the most."""
    scan, pairs = findings.scan, {pair.id: pair for pair in all_pairs(findings.corpus)}
    if scan.decoder is None:
        return {}
    ratios = {key: area.ratio for key, area in findings.areas.items()}
    by_area = sorted(scan.readable(pairs.values()), key=lambda pair: ratios.get(pair.id) or 0)
    samples = []
    for pair in spread(by_area, _SAMPLES):
        ratio = ratios.get(pair.id)
        samples.append(_card(pair, "" if ratio is None else f"{ratio:.1%} changed", scan))
    faulty = (
        _card(pairs[key], problem.kind.replace("_", " "), scan)
        for problem in findings.problems
        for key in problem.pairs[:_PER_PROBLEM]
        if problem.kind != "leakage" and key in pairs
    )
    sheet = {
        "The same imagery in two splits": _leak_cards(findings),
        "Pairs with problems": faulty,
        "Sample pairs": samples,
    }
    shown = {heading: [card for card in cards if card.panels] for heading, cards in sheet.items()}
    return {heading: cards for heading, cards in shown.items() if cards}


def _leak_cards(findings: Findings) -> Iterator[Card]:
    by_pairs = {(leak.seen.pair.id, leak.held_out.pair.id): leak for leak in findings.leaks}
    for seen, held_out, relation in list(by_pairs.values())[:_LEAKS]:
        panels = {
            f"{image.side}, {image.date}": picture
            for image in (seen, held_out)
            if (picture := _panels(image.pair, findings.scan).get(image.date)) is not None
        }
        yield Card(seen.pair.id, f"{relation} {held_out.pair.id}", panels)


def _card(pair: Pair, note: str, scan: Scan) -> Card:
    texts = [caption.text for caption in pair.captions[:1]]
    texts += [f"{question.text} {question.answer}" for question in pair.questions[:1]]
    return Card(pair.id, note, _panels(pair, scan), texts)


def _panels(pair: Pair, scan: Scan) -> dict[str, np.ndarray]:
    """Both dates and the mask or, of a pair that cannot be read whole, whichever dates can."""
    if pair.id in scan.headers:
        with suppress(ChangewiseError):
            overview = read_overview(pair, scan)
            panels = {date: for_display(picture) for date, picture in overview.dates.items()}
            if overview.mask is not None:
                panels["mask"] = paint_truth(overview.mask, TRUE_CHANGE)
            return panels
    panels = {}
    for date, path in (("before", pair.before), ("after", pair.after)):
        with suppress(ChangewiseError, IndexError, ValueError):  # It may have other bands.
            alone = replace(scan, headers={pair.id: read_header(path)})
            overview = read_overview(Pair(pair.id, pair.scene, path, path), alone)
            panels[date] = for_display(overview.dates[date])
    return panels
