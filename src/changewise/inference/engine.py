"""A loaded model at work. The commands use this, and `Model` is its public face."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import get_args

import numpy as np
import torch

from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.errors import ChangewiseError, suggest
from changewise.inference.changes import Changes
from changewise.inference.rasters import raster_writer
from changewise.inference.reading import Reading
from changewise.inference.result import Result
from changewise.inference.scene import Scene
from changewise.inference.tiling import predict_strips
from changewise.inference.viewer import Viewer, check_questions
from changewise.language.scope import Gate
from changewise.models.precision import Accelerator, Hardware, Precision
from changewise.records import Pair
from changewise.scratch import make_scratch, remove_scratch
from changewise.storage.opening import locate, open_stored

log = logging.getLogger(__name__)

_MIN_TILE = 32
_CANNOT_DECLINE = (
    "This model has no reader, and so cannot decline a question. Its answers mean something only "
    "for questions like those that it was trained on."
)


@dataclass(frozen=True)
class Request:
    """All that `Model.predict` takes beside the images."""

    questions: Sequence[str] = ()
    context: str | None = None
    reading: Reading = field(default_factory=Reading)
    threshold: float | None = None
    tile: int | None = None
    probabilities: bool = False
    decline: bool = True


def check_tile(tile: int | None) -> None:
    if tile is not None and not _MIN_TILE <= tile <= MAX_WHOLE_SIDE:
        raise ChangewiseError(f"The tile is {tile} px. Give {_MIN_TILE} to {MAX_WHOLE_SIDE:,}.")


class Engine:
    def __init__(
        self, model: str | os.PathLike[str], device: Accelerator, precision: Precision
    ) -> None:
        self.hardware, self._lock = _hardware(device, precision), threading.RLock()
        path = locate(model if isinstance(model, str) else Path(model))
        self.stored, self.source, _ = open_stored(path)
        self.network = self.stored.build(self.hardware, self.source)
        crop = self.stored.trained_on.get("data", {}).get("crop", 512)
        imagery = self.stored.blueprint.imagery
        self.trained_side: int = min(imagery.side if imagery else crop, MAX_WHOLE_SIDE)
        self.tile: int = min(max(crop, self.trained_side), MAX_WHOLE_SIDE)

    def predict(self, pair: Pair, request: Request) -> Result:
        with drafts() as folder:
            return self.run(pair, request, folder)

    def check(self, request: Request) -> None:
        check_questions(self.network, request.questions, request.context)
        if request.threshold is not None and not 0 < request.threshold < 1:
            raise ChangewiseError(
                f"The threshold is {request.threshold}. Give one between 0 and 1."
            )
        check_tile(request.tile)
        ends = request.reading.value_range
        if ends is not None and not (
            len(ends) in (2, 4) and np.isfinite(ends).all() and np.less(ends[::2], ends[1::2]).all()
        ):
            raise ChangewiseError(
                f"The value range is {list(ends)}. Give the dark value, then a bright one above it."
            )
        if request.probabilities and "mask" not in self.network.tasks:
            raise ChangewiseError("This model has no mask head, and so gives no probabilities.")

    def run(self, pair: Pair, request: Request, folder: Path) -> Result:
        self.check(request)
        decoding = self.stored.decoding
        threshold, tile = request.threshold or decoding.threshold, request.tile or self.tile
        notes: list[str] = []
        scene = Scene.open(pair, self.stored, request.reading, notes)
        notes = list(dict.fromkeys(notes))
        for note in notes:
            log.warning(note)
        viewer = Viewer(
            self.network,
            self.hardware,
            self._lock,
            scene,
            decoding.beams,
            request.context,
            self._subject,
            partial(self._refusal, notes) if request.decline else lambda _: None,
        )
        if "mask" in self.network.tasks:
            viewer.changes = self._find_changes(
                viewer, tile, threshold, request.probabilities, folder
            )
        else:
            tile = MAX_WHOLE_SIDE
            _require_one_look(scene)
        settings = {"model": str(self.source), "threshold": threshold, "tile": tile}
        result = Result(viewer, folder, min(self.trained_side, tile), settings, notes)
        result.ask(request.questions)
        return result

    @property
    def _subject(self) -> str:
        return self.stored.trained_on.get("data", {}).get("subject") or "change"

    @cached_property
    def _gate(self) -> Gate | None:
        scope, reader = self.stored.blueprint.scope, getattr(self.network.qa_head, "reader", None)

        def embed(words: Sequence[str]) -> np.ndarray:
            with self._lock, torch.no_grad(), self.hardware.autocast():
                return reader.sentences.embed(words).cpu().numpy()  # type: ignore[union-attr]

        return Gate(scope, embed) if scope and reader else None

    def _refusal(self, notes: list[str], question: str) -> str | None:
        if self._gate:
            return self._gate.refusal(question)
        if _CANNOT_DECLINE not in notes:
            notes.append(_CANNOT_DECLINE)
            log.warning(_CANNOT_DECLINE)
        return None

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


def _hardware(device: Accelerator, precision: Precision) -> Hardware:
    for key, value, kind in (("device", device, Accelerator), ("precision", precision, Precision)):
        if value not in get_args(kind):
            raise ChangewiseError(
                f"The {key} {value} is unknown. {suggest(str(value), get_args(kind))}"
            )
    try:
        return Hardware.choose(device, precision)
    except ChangewiseError as error:
        raise ChangewiseError(f"torch finds no {device} device. Use the device auto.") from error


@contextmanager
def drafts() -> Iterator[Path]:
    """A scratch folder. If the block succeeds, it is the result's to remove."""
    folder = make_scratch()
    try:
        yield folder
    except BaseException:
        remove_scratch(folder)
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
