"""The contact sheet: synthetic pairs from the least change to the most, and real ones to match."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from changewise.data_modules.files.images import for_display
from changewise.data_modules.sampling.windows import spread
from changewise.data_modules.synthetic import Record
from changewise.records import IGNORE, Pair
from changewise.reports.dataset import Card
from changewise.reports.pictures import TRUE_CHANGE, paint_truth
from changewise.reports.synthesis import write_synthesis_report
from changewise.tools.synthesis.generator import Generator
from changewise.tools.synthesis.knowledge import Donor
from changewise.tools.synthesis.material import UNKNOWN, Material, Square
from changewise.tools.synthesis.store import Line

REPORT = "report.html"
_SYNTHETIC, _REAL, _KINDS = 18, 6, 3
#: Where change is rare, more pairs without any would fill the first screen.
_UNCHANGED = 1


def write_sheet(
    folder: Path, record: Record, generator: Generator, pairs: Sequence[Pair], lines: Sequence[Line]
) -> None:
    material = generator.material
    made = sorted(zip(pairs, lines, strict=True), key=lambda both: both[1]["facts"]["share"])
    unchanged = sum(not line["facts"]["share"] for line in lines)
    made = made[:unchanged][:_UNCHANGED] + made[unchanged:]
    donors = sorted((d for d in generator.knowledge.donors if d.shares), key=lambda d: d.share)
    sheet = {
        "Synthetic pairs": [_made_card(*both, material) for both in spread(made, _SYNTHETIC)],
        "Real pairs that they learned from": [_card(d, material) for d in spread(donors, _REAL)],
    }
    write_synthesis_report(folder / REPORT, record.model_dump(), sheet)


def _made_card(pair: Pair, line: Line, material: Material) -> Card:
    texts = [pair.captions[0].text, *(f"{q.text} {q.answer}" for q in pair.questions[-1:])]
    texts += _classes({kind: n / material.side**2 for kind, n in line["pixels"] if kind}, material)
    donors = ", ".join(dict.fromkeys(change["donor"]["pair"] for change in line["changes"]))
    texts.append(f"Ground of {line['background']['pair']}, change added from {donors or 'none'}.")
    panels = _panels(material.read_synthetic(pair))
    return Card(pair.id, f"{_percent(line['facts']['share'])} changed", panels, texts)


def _card(donor: Donor, material: Material) -> Card:
    panels = _panels(material.read_donor(donor.tile))
    texts = _classes(donor.shares, material)
    return Card(donor.tile.id, f"{_percent(donor.share)} changed", panels, texts)


def _classes(shares: Mapping[int, float], material: Material) -> list[str]:
    """The largest kinds of change, which the mask does not show."""
    largest = sorted(shares, key=lambda kind: -shares[kind])[:_KINDS]
    named = ", ".join(f"{material.name_of(kind)} {_percent(shares[kind])}" for kind in largest)
    return [f"Largest classes: {named}."] if material.legend and largest else []


def _percent(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _panels(square: Square) -> dict[str, np.ndarray]:
    mask = np.where(square.kinds == UNKNOWN, IGNORE, square.kinds > 0)
    dates = {"before": for_display(square.before), "after": for_display(square.after)}
    return dates | {"mask": paint_truth(mask, TRUE_CHANGE)}
