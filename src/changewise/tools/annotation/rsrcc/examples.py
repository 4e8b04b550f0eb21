"""The judge is shown the scored examples that are most like the region in question.

The judge sees three. By default they are model-labelled: up to 16 clear changes and unchanged cells
from other training pairs. `--examples` gives up to 1,000 8-bit crops of your own, as a table or
JSON list with `before`, `after`, `statement` and a `score` from 1 to 5.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from changewise.data_modules.annotations import Fields, documents
from changewise.data_modules.manifests.paths import Locator
from changewise.errors import ChangewiseError
from changewise.tools.chat import Image

HIGHEST = 5
_COLUMNS = ("before", "after", "statement", "score")
_SIDE, _GAP = 224, 8
_MAX_EXAMPLES = 1000


@dataclass(frozen=True)
class Example:
    """`crops` are the dates, as 8-bit (H, W, 3). `pair` is set if it is from the job's own data."""

    crops: tuple[np.ndarray, np.ndarray]
    statement: str
    score: int
    pair: str | None = None

    @property
    def fingerprint(self) -> list[object]:
        hashes = [hashlib.sha256(crop.tobytes()).hexdigest() for crop in self.crops]
        return [*hashes, self.statement, self.score]


def side_by_side(crops: Sequence[np.ndarray]) -> Image:
    """Both dates in one picture, which halves the images of a call."""
    left, right = (cv2.resize(c, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC) for c in crops)
    return Image.from_array(np.hstack([left, np.full((_SIDE, _GAP, 3), 255, np.uint8), right]))


def read_examples(path: Path) -> list[Example]:
    """A table or JSON list with the columns before, after, statement and score."""
    path = path.expanduser().absolute()
    content = documents.load(path, Fields(), lambda name: name.strip().lower() in _COLUMNS)
    rows, locator = content if isinstance(content, list) else [content], Locator(path.parent)
    if not 0 < len(rows) <= _MAX_EXAMPLES:
        raise ChangewiseError(f"{path} has {len(rows):,} examples. Give 1 to {_MAX_EXAMPLES:,}.")
    examples = []
    for number, row in enumerate(rows, start=1):
        try:
            examples.append(_example(row, locator))
        except (OSError, ValueError, PIL.Image.DecompressionBombError) as error:
            raise ChangewiseError(
                f"Entry {number} of {path} cannot be used: {error}. Each needs before and after "
                f"images, a statement, and a score from 1 to {HIGHEST}."
            ) from error
    return examples


def _example(row: object, locator: Locator) -> Example:
    given = row.items() if isinstance(row, dict) else ()
    cells = {name.strip().lower(): str(cell).strip() for name, cell in given if cell is not None}
    if missing := [name for name in _COLUMNS if not cells.get(name)]:
        raise ValueError(f"it has no {' or '.join(missing)}")
    if (score := float(cells["score"].replace(",", "."))) not in range(1, HIGHEST + 1):
        raise ValueError(f"its score is {cells['score']}")
    before, after = (_picture(locator.find(cells[date], exact=False)) for date in _COLUMNS[:2])
    return Example((before, after), " ".join(cells["statement"].split()), int(score))


def _picture(path: Path) -> np.ndarray:
    with PIL.Image.open(path) as image:
        if image.mode.startswith(("I", "F")):
            raise ValueError(f"{path} is not an 8-bit picture")
        return np.asarray(image.convert("RGB").resize((_SIDE, _SIDE)))
