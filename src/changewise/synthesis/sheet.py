"""The contact sheet: synthetic pairs from the least change to the most, and real ones to match."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from changewise.data_modules.images import for_display
from changewise.data_modules.mask_codes import read_codes
from changewise.data_modules.synthetic import Record
from changewise.data_modules.windows import spread
from changewise.records import IGNORE, Pair
from changewise.reports.dataset import Card
from changewise.reports.pictures import paint_truth
from changewise.reports.synthesis import write_synthesis_report
from changewise.synthesis.generator import Generator
from changewise.synthesis.knowledge import Donor
from changewise.synthesis.material import UNKNOWN, Material
from changewise.synthesis.store import Line

REPORT = "report.html"
_SYNTHETIC, _REAL = 18, 6


def write_sheet(
    folder: Path, record: Record, generator: Generator, pairs: Sequence[Pair], lines: Sequence[Line]
) -> None:
    material = generator.material
    made = sorted(zip(pairs, lines, strict=True), key=lambda both: both[1]["facts"]["share"])
    donors = sorted((d for d in generator.knowledge.donors if d.shares), key=lambda d: d.share)
    sheet = {
        "Synthetic pairs": [_made_card(*both, material) for both in spread(made, _SYNTHETIC)],
        "Real pairs that they learned from": [_card(d, material) for d in spread(donors, _REAL)],
    }
    write_synthesis_report(folder / REPORT, record.model_dump(), sheet)


def _made_card(pair: Pair, line: Line, material: Material) -> Card:
    assert pair.mask is not None
    own = replace(material.decoder, bands=None, nodata=None)
    before, after = (own.read_image(path, None, None) for path in (pair.before, pair.after))
    texts = [pair.captions[0].text, *(f"{q.text} {q.answer}" for q in pair.questions[-1:])]
    texts.append(f"Ground of {line['background']['pair']}, look of {line['exemplar']['pair']}.")
    panels = _panels(before, after, read_codes(pair.mask, None, None, frozenset()) > 0)
    return Card(pair.id, f"{line['facts']['share']:.1%} changed", panels, texts)


def _card(donor: Donor, material: Material) -> Card:
    square = material.read_donor(donor.tile)
    mask = np.where(square.kinds == UNKNOWN, IGNORE, square.kinds > 0)
    panels = _panels(square.before, square.after, mask)
    return Card(donor.tile.id, f"{donor.share:.1%} changed", panels)


def _panels(before: np.ndarray, after: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
    return {"before": for_display(before), "after": for_display(after), "mask": paint_truth(mask)}
