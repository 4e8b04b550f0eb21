"""The qualitative figure: a row a pair, with its dates, its truth and each method's errors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from changewise.records import IGNORE
from changewise.reports.figures import wrapped
from changewise.reports.run import Sample

#: Okabe and Ito's colours, far enough apart in lightness to survive grey print.
ERROR_COLOURS = {
    "change found": (255, 255, 255),
    "false alarm": (230, 159, 0),
    "change missed": (0, 114, 178),
    "no change": (0, 0, 0),
    "no label": (210, 210, 210),
}
#: In inches, points and characters.
_PANEL, _GAP, _MARGIN, _FONT, _LINE, _LETTERS = 1.5, 0.06, 0.22, 6, 0.105, 32
_MAX_LINES = 5


def paint_outcomes(mask: np.ndarray, truth: np.ndarray | None) -> np.ndarray:
    """(H, W) to (H, W, 3). With no truth, the mask is white on black."""
    truth = mask if truth is None else truth
    outcomes = [mask & (truth == 1), mask & (truth == 0), truth == 1, truth == 0]
    return np.array([*ERROR_COLOURS.values()], np.uint8)[np.select(outcomes, range(4), 4)]


def draw_grid(methods: Mapping[str, Sequence[Sample]], footnote: str) -> Any:
    """Each method has a sample of the same pairs, in the same order."""
    from matplotlib.figure import Figure

    rows = [_panels(samples) for samples in zip(*methods.values(), strict=True)]
    titles = [wrapped(name, 24) for name in ("Before", "After", "Truth", *methods)]
    width = _MARGIN + len(titles) * (_PANEL + _GAP)
    footnote = wrapped(footnote, int(_LETTERS * (width - _MARGIN) / _PANEL))
    head, foot = 0.1 + 0.14 * max(map(_lines, titles)), 0.3 + _LINE * _lines(footnote)
    heights = [_PANEL + _GAP + _LINE * max(_lines(text) for _, text in row) for row in rows]
    figure = Figure(figsize=(width, height := head + sum(heights) + foot))
    top = height - head
    for row, row_height, sample in zip(rows, heights, next(iter(methods.values())), strict=True):
        for column, (picture, text) in enumerate(row):
            left = _MARGIN + column * (_PANEL + _GAP)
            box = left / width, (top - _PANEL) / height, _PANEL / width, _PANEL / height
            axes = figure.add_axes(box, xticks=[], yticks=[], frame_on=picture is not None)
            if picture is not None:
                axes.imshow(picture, interpolation="none")
            figure.text(box[0], box[1] - 0.03 / height, text, va="top", fontsize=_fitting(text))
            if row is rows[0]:
                axes.set_title(titles[column], fontsize=8, pad=3)
            if not column:
                axes.set_ylabel(wrapped(sample.id[-_LETTERS:]), fontsize=_FONT, labelpad=2)
        top -= row_height
    _add_legend(
        figure, [x for own in methods.values() for x in own], (_MARGIN / width, top / height)
    )
    figure.text(_MARGIN / width, 0.05 / height, footnote, va="bottom", fontsize=_FONT)
    return figure


def _panels(samples: Sequence[Sample]) -> list[tuple[np.ndarray | None, str]]:
    """One pair's pictures, each with the text below it."""
    first = samples[0]
    caption = next((x.references[0] for x in samples if x.references), None)
    asked = next((x.answers[0] for x in samples if x.answers), None)
    truth = first.truth if first.truth is None else paint_outcomes(first.truth == 1, first.truth)
    panels = [
        (first.before, _text(f"Q: {asked.question}" if asked else None)),
        (first.after, ""),
        (truth, _text(caption, f"A: {asked.reference}" if asked else None)),
    ]
    for sample in samples:
        errors = None if sample.mask is None else paint_outcomes(sample.mask, first.truth)
        answers = (
            f"A: {x.answer}" for x in sample.answers if asked and x.question == asked.question
        )
        panels.append((errors, _text(sample.caption, next(answers, None))))
    return panels


def _text(*parts: str | None) -> str:
    return "\n".join(wrapped(part, _LETTERS, _MAX_LINES) for part in parts if part)


def _fitting(text: str) -> float:
    """A font size. Lines are wrapped by their number of letters, but capitals are wider."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font, room = FontProperties(size=_FONT), 72 * _PANEL
    sizes = (text_to_path.get_text_width_height_descent(x, font, False) for x in text.splitlines())
    return _FONT * room / max([room, *(width for width, _, _ in sizes)])


def _lines(text: str) -> int:
    return len(text.splitlines())


def _add_legend(figure: Any, samples: Sequence[Sample], corner: tuple[float, float]) -> None:
    from matplotlib.patches import Patch

    truths = [x.truth for x in samples if x.truth is not None and x.mask is not None]
    names = [*ERROR_COLOURS][: 4 + any((truth == IGNORE).any() for truth in truths)]
    look: Any = {"edgecolor": "black", "linewidth": 0.5}
    keys = [Patch(fc=np.divide(ERROR_COLOURS[x], 255), label=x, **look) for x in names]
    place = {"loc": "upper left", "bbox_to_anchor": corner, "borderaxespad": 0, "borderpad": 0.2}
    if truths:
        figure.legend(handles=keys, ncols=len(keys), frameon=False, fontsize=7, **place)
