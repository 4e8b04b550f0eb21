"""The colours of predicted change, and the page with a row for each pair or interval."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from changewise.reports.page import write_page
from changewise.reports.pictures import COLOURS, TRUE_CHANGE, paint_errors

Colour = tuple[int, int, int]

#: Not a pure grey, which a reader of masks would take for a brightness and not for a legend.
UNCHANGED: Colour = (240, 238, 230)
_FIRST_COLOURS = (COLOURS["false alarm"], (0, 114, 178), TRUE_CHANGE, *[*COLOURS.values()][::3])
#: Steps of this share of the circle keep any run of hues far apart.
_GOLDEN = 0.618


@dataclass
class Line:
    """A row of the page. `link` is its folder, and `pictures` are data URIs by their titles."""

    title: str
    link: str | None
    figures: Mapping[str, str] = field(default_factory=dict)
    texts: Sequence[str] = ()
    notes: Sequence[str] = ()
    pictures: Mapping[str, str] = field(default_factory=dict)


def class_colours(count: int) -> list[Colour]:
    """One for each kind of change. The first five stay distinct under colour blindness."""
    hues = (colorsys.hsv_to_rgb(i * _GOLDEN % 1, 0.6, 200) for i in range(count))
    return [*_FIRST_COLOURS, *((round(r), round(g), round(b)) for r, g, b in hues)][:count]


def paint_change(image: np.ndarray, mask: np.ma.MaskedArray) -> np.ndarray:
    """The mask over a grey copy of the image, which is pale where nothing was compared."""
    painted, hidden = paint_errors(image, mask.filled(False), None), np.ma.getmaskarray(mask)
    painted[hidden] = 200 + painted[hidden] // 5
    return painted


def write_predictions(
    path: Path,
    kind: str,
    title: str,
    details: Mapping[str, str],
    notes: Sequence[str],
    lines: Sequence[Line],
    chart: str | None,
) -> None:
    """`kind` is what a line is: "pair" or "interval"."""
    columns = list(dict.fromkeys(name for line in lines for name in line.figures))
    values = {"details": details, "notes": notes, "lines": lines, "chart": chart}
    write_page(path, "predictions.html", {}, kind=kind, title=title, columns=columns, **values)
