"""`changewise.load`, and the model that it gives."""

import os
from collections.abc import Iterable, Sequence

from changewise.errors import ChangewiseError
from changewise.inference.engine import Engine
from changewise.inference.reading.arrays import Picture, as_file
from changewise.inference.request import Request
from changewise.inference.result import Result
from changewise.models.base import ChangeModel
from changewise.models.precision import Accelerator, Precision
from changewise.records import Pair, Task
from changewise.scratch import Drafts


def load(
    model: str | os.PathLike[str], device: Accelerator = "auto", precision: Precision = "auto"
) -> "Model":
    """Open a run folder, a model folder, a checkpoint, or `owner/name` on the Hugging Face hub.

    `device` is auto, cpu, cuda or mps. `precision` is auto, bf16, fp16 or fp32. No code is ever run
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

    @property
    def network(self) -> ChangeModel:
        """The `nn.Module`, in eval mode and on its device. A call runs in the loaded precision."""
        return self._engine.network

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
        keep_shift: bool = False,
    ) -> Result:
        """Find, describe and answer questions on the change between two images of any size.

        Args:
            before: A path, a PIL image, or an array or tensor: (H, W), (H, W, C) or (C, H, W).
            after: The same, for the second date.
            questions: What to ask. `Result.ask` takes more later.
            context: What goes before the questions, in place of the context of training.
            bands: Those to give the model, counted from 1. By default, as in training.
            value_range: Dark and bright, or those of each date in turn. By default, as in training.
            nodata: A fill value that the images do not declare.
            threshold: The probability from which a pixel is changed. By default, the model's.
            tile: The longest side that is seen at one time. By default, as in evaluation.
            probabilities: Whether to keep each pixel's probability.
            decline: Whether to decline a question far from those that the model learned from.
            keep_resolution: Whether to leave pixels of a size far from the trained one as they are.
            keep_shift: Whether to leave a shift between the dates as it is.
        """
        drafts = Drafts()
        arrays = {name: drafts.path(name) for name in ("before", "after")}
        request = Request.parse(
            questions=[questions] if isinstance(questions, str) else list(questions),
            context=context,
            bands=bands,
            value_range=value_range,
            nodata=nodata,
            threshold=threshold,
            tile=tile,
            probabilities=probabilities,
            decline=decline,
            keep_resolution=keep_resolution,
            keep_shift=keep_shift,
            arrays=list(arrays.values()),
        )
        before = as_file(before, "before", arrays["before"])
        after = as_file(after, "after", arrays["after"])
        try:
            return self._engine.predict(Pair("", "", before, after), request, drafts)
        except ChangewiseError as error:  # An image in memory has no path that the user knows.
            for name, path in arrays.items():
                error.args = (str(error).replace(str(path), f"`{name}`"),)
            raise
