"""`changewise.load`, and the model that it gives."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from changewise.errors import ChangewiseError
from changewise.inference.engine import Engine, Request, drafts
from changewise.inference.inputs import Picture, as_file
from changewise.inference.rasters import draft
from changewise.inference.reading import Reading
from changewise.inference.result import Result
from changewise.models.precision import Accelerator, Precision
from changewise.records import Pair, Task


def load(
    model: str | os.PathLike[str], device: Accelerator = "auto", precision: Precision = "auto"
) -> "Model":
    """Open a run folder, a model folder, a checkpoint, or `owner/name` on the Hugging Face hub.

    `device` is auto, cpu, cuda or mps. `precision` is auto, bf16 or fp32. No code is ever run
    from what is loaded.
    """
    return Model(Engine(model, device, precision))


class Model:
    """A trained model, from `changewise.load`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def tasks(self) -> tuple[Task, ...]:
        """Which of mask, caption and qa the model has heads for."""
        return self._engine.network.tasks

    def __repr__(self) -> str:
        return f"<changewise.Model from {self._engine.source}: {', '.join(self.tasks)}>"

    def predict(
        self,
        before: Picture,
        after: Picture,
        questions: str | Iterable[str] = (),
        *,
        context: str | None = None,
        bands: Sequence[int] | None = None,
        value_range: Sequence[float] | None = None,
        nodata: float | None = None,
        threshold: float | None = None,
        tile: int | None = None,
        probabilities: bool = False,
        decline: bool = True,
        keep_resolution: bool = False,
    ) -> Result:
        """Find, describe and answer questions on the change between two images of any size.

        Args:
            before: A path, a PIL image, or an array or tensor: (H, W), (H, W, C) or (C, H, W).
            after: The same, for the second date.
            questions: What to ask. `Result.ask` takes more later.
            context: A prompt that says which changes matter, in place of the trained one.
            bands: Those to give the model, counted from 1. By default, as in training.
            value_range: Dark and bright, or those of each date in turn. By default, as in training.
            nodata: A fill value that the images do not declare.
            threshold: The probability from which a pixel is changed. By default, the model's.
            tile: The longest side that is seen at one time. By default, as in evaluation.
            probabilities: Whether to keep each pixel's probability.
            decline: Whether to decline a question far from those that the model learned from.
            keep_resolution: Whether to take pixels over twice or under half the trained size.
        """
        asked = [questions] if isinstance(questions, str) else list(questions)
        bands = _numbers("bands", bands, int)
        value_range = _numbers("value_range", value_range, float)
        nodata, tile = _number("nodata", nodata, float), _number("tile", tile, int)
        threshold = _number("threshold", threshold, float)
        with drafts() as folder:
            paths = as_file(before, "before", folder), as_file(after, "after", folder)
            arrays = [path for path in paths if path.parent == folder]
            reading = Reading(bands, value_range, nodata, arrays, bool(keep_resolution))
            flags = bool(probabilities), bool(decline)
            request = Request(asked, context, reading, threshold, tile, *flags)
            try:
                return self._engine.run(Pair("", "", *paths), request, folder)
            except ChangewiseError as error:  # An image in memory has no path that the user knows.
                for date in ("before", "after"):
                    error.args = (str(error).replace(str(draft(folder, date)), f"`{date}`"),)
                raise


def _numbers(name: str, given: Any, kind: type) -> list[Any] | None:
    """Python's own numbers, since numpy's and torch's cannot be saved as JSON."""
    if given is None:
        return None
    found = np.asarray(given).ravel()
    if found.dtype.kind not in "uif" or (kind is int and not all(found % 1 == 0)):
        raise ChangewiseError(f"{name} is {given!r}. Give {'whole ' * (kind is int)}numbers.")
    return [kind(number) for number in found]


def _number(name: str, given: Any, kind: type) -> Any:
    found = _numbers(name, given, kind)
    if found is not None and len(found) != 1:
        raise ChangewiseError(f"{name} is {given!r}. Give one number.")
    return found and found[0]
