"""`changewise.load`, and the model that it gives."""

import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np

from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.errors import ChangewiseError, suggest
from changewise.inference.changes import Changes
from changewise.inference.inputs import Picture, as_file
from changewise.inference.rasters import draft, raster_writer
from changewise.inference.result import Result
from changewise.inference.scene import Reading, Scene
from changewise.inference.tiling import predict_strips
from changewise.inference.viewer import Viewer, check_questions
from changewise.models.precision import Accelerator, Hardware, Precision
from changewise.records import Pair, Task
from changewise.training.stored import locate, open_stored

log = logging.getLogger(__name__)

_MIN_TILE = 32


def load(
    model: str | os.PathLike[str], device: Accelerator = "auto", precision: Precision = "auto"
) -> "Model":
    """Open a run folder, a model folder, a checkpoint, or `owner/name` on the Hugging Face hub.

    `device` is auto, cpu, cuda or mps. `precision` is auto, bf16 or fp32. No code is ever run
    from what is loaded.
    """
    for key, value, kind in (("device", device, Accelerator), ("precision", precision, Precision)):
        if value not in get_args(kind):
            raise ChangewiseError(
                f"The {key} {value} is unknown. {suggest(str(value), get_args(kind))}"
            )
    try:
        hardware = Hardware.choose(device, precision)
    except ChangewiseError as error:
        raise ChangewiseError(f"torch finds no {device} device. Use the device auto.") from error
    return Model(locate(model if isinstance(model, str) else Path(model)), hardware)


@dataclass(frozen=True)
class Request:
    """All that `Model.predict` takes beside the images."""

    questions: Sequence[str] = ()
    context: str | None = None
    reading: Reading = field(default_factory=Reading)
    threshold: float | None = None
    tile: int | None = None
    probabilities: bool = False


class Model:
    """A trained model, from `changewise.load`."""

    def __init__(self, path: Path, hardware: Hardware) -> None:
        self.stored, self.source, run = open_stored(path)
        self.hardware, self.network = hardware, self.stored.build(hardware, self.source)
        self._lock = threading.RLock()
        # These are as `changewise evaluate` has them, so that the two agree.
        decoding = run.read_config()[0].get("evaluation", {}) if run else {}
        self.beams: int = decoding.get("beams", 1)
        self.threshold: float = t if isinstance(t := decoding.get("threshold"), float) else 0.5
        crop = self.stored.trained_on.get("data", {}).get("crop", 512)
        imagery = self.stored.blueprint.imagery
        self.trained_side: int = min(imagery.side if imagery else crop, MAX_WHOLE_SIDE)
        self.tile: int = min(max(crop, self.trained_side), MAX_WHOLE_SIDE)

    @property
    def tasks(self) -> tuple[Task, ...]:
        """Which of mask, caption and qa the model has heads for."""
        return self.network.tasks

    def __repr__(self) -> str:
        return f"<changewise.Model from {self.source}: {', '.join(self.tasks)}>"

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
    ) -> Result:
        """Find, describe and answer questions on the change between two images of any size.

        Args:
            before: A path, a PIL image, or an array or tensor: (H, W), (H, W, C) or (C, H, W).
            after: The same, for the second date.
            questions: What to ask. `Result.ask` takes more later.
            context: A prompt that says which changes matter, in place of the trained one.
            bands: Those to give the model, counted from 1. By default, as in training.
            value_range: Dark and bright. By default, as in training.
            nodata: A fill value that the images do not declare.
            threshold: The probability from which a pixel is changed. By default, the run's.
            tile: The longest side that is seen at one time. By default, as in evaluation.
            probabilities: Whether to keep each pixel's probability.
        """
        asked = [questions] if isinstance(questions, str) else list(questions)
        reading = Reading(_listed(bands), _listed(value_range), nodata)
        request = Request(asked, context, reading, threshold, tile, probabilities)
        with _drafts() as folder:
            paths = as_file(before, "before", folder), as_file(after, "after", folder)
            try:
                return self._run(Pair("", "", *paths), request, folder)
            except ChangewiseError as error:  # An image in memory has no path that the user knows.
                for date in ("before", "after"):
                    error.args = (str(error).replace(str(draft(folder, date)), f"`{date}`"),)
                raise

    def predict_pair(self, pair: Pair, request: Request) -> Result:
        with _drafts() as folder:
            return self._run(pair, request, folder)

    def check(self, request: Request) -> None:
        check_questions(self.network, request.questions, request.context)
        if request.threshold is not None and not 0 < request.threshold < 1:
            raise ChangewiseError(
                f"The threshold is {request.threshold}. Give one between 0 and 1."
            )
        if request.tile is not None and not _MIN_TILE <= request.tile <= MAX_WHOLE_SIDE:
            raise ChangewiseError(
                f"The tile is {request.tile} px. Give {_MIN_TILE} to {MAX_WHOLE_SIDE:,}."
            )
        ends = request.reading.value_range
        if ends is not None and not (len(ends) == 2 and -np.inf < ends[0] < ends[1] < np.inf):
            raise ChangewiseError(
                f"The value range is {list(ends)}. Give the dark value, then a bright one above it."
            )
        if request.probabilities and "mask" not in self.tasks:
            raise ChangewiseError("This model has no mask head, and so gives no probabilities.")

    def _run(self, pair: Pair, request: Request, folder: Path) -> Result:
        self.check(request)
        threshold, tile = request.threshold or self.threshold, request.tile or self.tile
        notes: list[str] = []
        scene = Scene.open(pair, self.stored, request.reading, notes)
        notes = list(dict.fromkeys(notes))
        for note in notes:
            log.warning(note)
        viewer = Viewer(self.network, self.hardware, self._lock, scene, self.beams, request.context)
        changes = None
        if "mask" in self.tasks:
            changes = self._find_changes(viewer, tile, threshold, request.probabilities, folder)
        else:
            tile = MAX_WHOLE_SIDE
            _require_one_look(scene)
        settings = {"model": str(self.source), "threshold": threshold, "tile": tile}
        result = Result(viewer, changes, folder, min(self.trained_side, tile), settings, notes)
        result.ask(request.questions)
        return result

    def _find_changes(
        self, viewer: Viewer, tile: int, threshold: float, probabilities: bool, folder: Path
    ) -> Changes:
        scene, legend = viewer.scene, self.network.legend
        changes = Changes(scene.grid, legend, folder)
        with raster_writer(folder, scene.grid, legend, probabilities) as write:
            strips = predict_strips(
                scene, viewer.look, tile, threshold, legend.maps if legend else 0
            )
            changes.take(map(write, strips))
        if not changes.valid_pixels:
            raise _no_data(scene.pair)
        return changes


def _listed(numbers: Any) -> list[Any] | None:
    return None if numbers is None else np.ravel(numbers).tolist()


@contextmanager
def _drafts() -> Iterator[Path]:
    """A scratch folder. If the block succeeds, it is the result's to remove."""
    folder = Path(tempfile.mkdtemp(prefix="changewise-"))
    try:
        yield folder
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _require_one_look(scene: Scene) -> None:
    if max(scene.grid.height, scene.grid.width) > MAX_WHOLE_SIDE:
        raise ChangewiseError(
            f"{scene.pair.before} is {scene.grid}. A model with no mask head must see a pair "
            f"whole, up to {MAX_WHOLE_SIDE:,} px a side. Cut out the part to describe."
        )
    if np.isnan(scene.read(scene.grid.window)[0]).all():
        raise _no_data(scene.pair)


def _no_data(pair: Pair) -> ChangewiseError:
    return ChangewiseError(
        f"{pair.before} and {pair.after} do not overlap anywhere that both have data. "
        "Check their nodata values, and that they show one place."
    )
