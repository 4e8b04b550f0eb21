"""From what the user gives to pixels like those of training.

What a file declares is obeyed. A pair that could be read in two ways is refused, with the flag
that settles it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BeforeValidator, FiniteFloat

_Flat = BeforeValidator(lambda given: np.ravel(given).tolist())


def _rising(ends: Sequence[float]) -> Sequence[float]:
    if len(ends) not in (2, 4) or not np.less(ends[::2], ends[1::2]).all():
        raise ValueError("not one or two ranges")
    return ends


@dataclass(frozen=True)
class Reading:
    """How the user asks for the files to be read. None is as in training.

    `value_range` is dark and bright, or those of each date in turn. `arrays` are the files that
    stand for images in memory. `keep_grid` leaves the first date's pixels as they lie.
    """

    bands: Annotated[Sequence[int], _Flat] | None = None
    value_range: Annotated[Sequence[FiniteFloat], _Flat, AfterValidator(_rising)] | None = None
    nodata: float | None = None
    arrays: Sequence[Path] = ()
    keep_resolution: bool = False
    keep_shift: bool = False
    keep_grid: bool = False
