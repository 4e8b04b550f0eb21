"""`changewise.load`, and the model that it gives."""

import datetime
import inspect
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from changewise.errors import ChangewiseError
from changewise.inference.engine import Engine
from changewise.inference.intervals import Plan
from changewise.inference.reading.arrays import Picture, as_file
from changewise.inference.request import Request
from changewise.inference.result import Result
from changewise.inference.series import Series
from changewise.models.base import ChangeModel
from changewise.models.precision import Accelerator, Precision
from changewise.records import Pair, Task
from changewise.scratch import Drafts

#: One file of polygons or one mask, or a list of them.
Marks = Picture | Sequence[Picture] | None


def load(
    model: str | os.PathLike[str],
    device: Accelerator = "auto",
    precision: Precision = "auto",
    tasks: Task | Sequence[Task] | None = None,
) -> "Model":
    """Open a run folder, a model folder, a checkpoint, or `owner/name` on the Hugging Face hub.

    `device` is auto, cpu, cuda or mps. `precision` is auto, bf16, fp16 or fp32. With
    `tasks="mask"`, no language model is loaded. No code is ever run from what is loaded.
    """
    return Model(Engine(model, device, precision, tasks))


class Model:
    """A trained model, from `changewise.load`.

    If threads share a model, one predicts at a time.

    Give `predict` raw values, as a file would hold them. An array's bands are along the shorter of
    its first and last axes. NaN, masked values and transparent pixels are nodata, and only files
    carry a place on the map. A model that trained on 8-bit images also takes arrays from 0 to 255,
    or from 0 to 1. Other values need `value_range`. `aoi` and `exclude` also take boolean arrays of
    the first date's size.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @property
    def tasks(self) -> tuple[Task, ...]:
        """Which of mask, caption and qa the model has heads for."""
        return self._engine.network.tasks

    @property
    def network(self) -> ChangeModel:
        """The `nn.Module`, in eval mode and on its device. A call runs in the loaded precision.

        It takes two float tensors (B, C, H, W) on its device, from 0 to 1 over the training value
        range, with NaN for no data. It gives `Outputs`, whose `embeddings` have one cell for every
        16 pixels. A baseline has no embeddings.
        """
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
        views: int | None = None,
        tile: int | None = None,
        probabilities: bool = False,
        decline: bool = True,
        keep_resolution: bool = False,
        keep_shift: bool = False,
        aoi: Marks = None,
        exclude: Marks = None,
        exclude_values: Sequence[int] = (),
        min_area: float | None = None,
        batch_size: int | None = None,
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
            views: The flips and turns to average over: 1, 2, 4 or 8. By default, the model's.
            tile: The longest side that is seen at one time. By default, as in evaluation.
            probabilities: Whether to keep each pixel's probability.
            decline: Whether to decline a question far from those that the model learned from.
            keep_resolution: Whether to leave pixels of a size far from the trained one as they are.
            keep_shift: Whether to leave a shift between the dates as it is.
            aoi: The area of interest: a file of polygons, a mask, or a list of those.
            exclude: The same, for ground to leave out, such as clouds or permanent water.
            exclude_values: Those that mark such ground, in a raster that has several.
            min_area: The square metres under which a region counts as unchanged.
            batch_size: How many tiles are seen at one time. By default, it suits the device.
        """
        with _Inputs().named() as inputs:
            pair = Pair("", "", inputs.file(before, "before"), inputs.file(after, "after"))
            options = inputs.options(
                questions,
                context=context,
                bands=bands,
                value_range=value_range,
                nodata=nodata,
                threshold=threshold,
                views=views,
                tile=tile,
                probabilities=probabilities,
                decline=decline,
                keep_resolution=keep_resolution,
                keep_shift=keep_shift,
                aoi=aoi,
                exclude=exclude,
                exclude_values=exclude_values,
                min_area=min_area,
                batch_size=batch_size,
            )
            return self._engine.predict(pair, Request.parse(**options), inputs.drafts)

    def predict_series(
        self,
        images: Iterable[Picture],
        questions: str | Iterable[str] = (),
        *,
        dates: Sequence[str | datetime.date] | None = None,
        exclude_on: Mapping[int, Marks] | None = None,
        **options: Any,
    ) -> Series:
        """Find the change from each image to the next, and when each pixel first changed.

        Args:
            images: Those of one place, from the earliest to the latest.
            questions: What to ask of each interval.
            dates: When each was taken. By default, what the files declare.
            exclude_on: What to leave out on one date only, by its number from 1, such as clouds.
            options: The keywords of `predict`.
        """
        inspect.signature(self.predict).bind(None, None, **options)
        if isinstance(images, str | os.PathLike):
            raise ChangewiseError(f"images is {images}. Give a list, with an image for each date.")
        with _Inputs().named() as inputs:
            paths = [inputs.file(image, f"images[{i}]") for i, image in enumerate(images)]
            hidden = {n: inputs.files(x, f"exclude_on[{n}]") for n, x in (exclude_on or {}).items()}
            options = inputs.options(questions, **options)
            return Series(self._engine, Plan.make(paths, options, dates, hidden), inputs.drafts)


def _in_numbers(mask: Any) -> Picture:
    return mask.astype(np.uint8) if isinstance(mask, np.ndarray) and mask.dtype == bool else mask


class _Inputs:
    """Gives each image in memory a file, which lasts as long as `drafts` does."""

    def __init__(self) -> None:
        self.drafts, self._names = Drafts(), dict[Path, str]()

    def file(self, picture: Picture, name: str) -> Path:
        self._names[path := self.drafts.path(f"image-{len(self._names)}")] = name
        return as_file(picture, name, path)

    def files(self, marks: Marks, name: str) -> list[Path]:
        each = [] if marks is None else marks if isinstance(marks, list | tuple) else [marks]
        return [self.file(_in_numbers(mask), name) for mask in each]

    def options(self, questions: str | Iterable[str], **options: Any) -> dict[str, Any]:
        """As `Request.parse` takes them."""
        options |= {key: self.files(options.get(key), key) for key in ("aoi", "exclude")}
        asked = [questions] if isinstance(questions, str) else list(questions)
        return {**options, "questions": asked, "arrays": list(self._names)}

    @contextmanager
    def named(self) -> Iterator["_Inputs"]:
        """An image in memory has no path that the user knows, so errors get its name."""
        try:
            yield self
        except ChangewiseError as error:
            for path, name in self._names.items():
                error.args = (str(error).replace(str(path), f"`{name}`"),)
            raise
