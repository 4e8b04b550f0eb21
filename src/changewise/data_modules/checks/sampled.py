"""What a sample of a dataset's pixels shows: its value range, and two ways to misread it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from changewise.data_modules.files.images import Decoder
from changewise.data_modules.files.levels import find_fill
from changewise.data_modules.sampling.windows import partition, spread
from changewise.errors import ChangewiseError
from changewise.records import Pair, Problem, Window

Extent = Callable[[Pair], Window]

_WINDOWS, _SIDE = 48, 256


def learn_range(
    pairs: Sequence[Pair], extent: Extent, decoder: Decoder
) -> tuple[Decoder, list[Problem]]:
    """From 0, or the darkest values if they are negative, to nearly the brightest."""
    raw, parts = replace(decoder, value_range=(0, 1)), [np.zeros(1, np.float32)]
    for pair, window in _sample(pairs, extent):
        with suppress(ChangewiseError):  # A file that does not decode is a problem of another kind.
            pixels = raw.read(replace(pair, mask=None, cover=None), window)
            parts += [date[np.isfinite(date)][::7] for date in (pixels.before, pixels.after)]
    values, problems = np.concatenate(parts), []
    if (fill := find_fill(values)) is not None:
        message = (
            f"The images hold {fill:g}, far from all their other values, and do not declare it "
            f"as nodata. Set data.nodata={fill:g}."
        )
        problems.append(Problem("undeclared_nodata", message))
        decoder = replace(decoder, nodata=fill) if decoder.nodata is None else decoder
        values = values[values != fill]
    dark, bright = (float(f"{x:.3g}") for x in np.percentile(values, [0.1, 99.9]))
    dark = min(dark, 0.0)
    return replace(decoder, value_range=(dark, bright if bright > dark else dark + 1)), problems


def cover_problems(pairs: Sequence[Pair], extent: Extent, decoder: Decoder) -> Iterator[Problem]:
    """Maps that mark changed ground alone seldom give it one class on both dates."""
    same = marked = 0
    for pair, window in _sample([pair for pair in pairs if pair.cover and not pair.mask], extent):
        mask, classes = decoder.read_labels(pair, window)
        if classes is not None:
            first, second = classes[mask == 1].T
            same, marked = same + int((first == second).sum()), marked + len(first)
    if 2 * same > marked:
        yield Problem(
            "whole_cover",
            f"The two dates' maps give the same class to {same / marked:.0%} of the ground that "
            "they mark, which would all be read as change. If they cover unchanged ground too, "
            "start data.labels.classes with unchanged:[] and give every value a class. If not, "
            "give each pair a change mask as well.",
        )


def _sample(pairs: Sequence[Pair], extent: Extent) -> list[tuple[Pair, Window]]:
    windows = [(p, w) for p in spread(pairs, _WINDOWS) for w in partition(extent(p), _SIDE)]
    return spread(windows, _WINDOWS)
