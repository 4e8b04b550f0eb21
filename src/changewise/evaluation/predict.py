"""Running a model over a split, and keeping only what scoring needs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from changewise.data_modules.batches import evaluation_batches
from changewise.data_modules.config import DataConfig
from changewise.data_modules.tiles import Tile
from changewise.language.facts import MaskFacts, mask_facts
from changewise.metrics.masks import class_confusion, confusion
from changewise.models.base import ChangeModel
from changewise.models.precision import Hardware
from changewise.records import Prediction


@dataclass
class Outcome:
    """One tile's results. `shuffled` holds the text written for it from another tile's images."""

    tile: Tile
    prediction: Prediction
    confusion: np.ndarray | None = None
    class_confusion: np.ndarray | None = None
    true_facts: MaskFacts | None = None
    shuffled: Prediction | None = None


def derangement(count: int) -> list[int]:
    """A fixed random order in which, given two or more, nothing stays in its place."""
    cycle = Random(0).sample(range(count), count)
    following = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return [following[i] for i in range(count)]


def predict_split(
    model: ChangeModel,
    tiles: Sequence[Tile],
    data: DataConfig,
    hardware: Hardware,
    *,
    beams: int = 1,
    shuffled: bool = False,
    keep_masks: Collection[str] = (),
    on_batch: Callable[[int], object] = lambda count: None,
) -> list[Outcome]:
    """Predict every pair. Masks are counted and dropped, except those named in `keep_masks`.

    With `shuffled`, each pair's images also take a guest pair's questions, in the same pass.
    """
    guests = derangement(len(tiles)) if shuffled and len(tiles) > 1 else []
    asked = [[question.text for question in tile.questions] for tile in tiles]
    rows = [own + asked[guests[i]] for i, own in enumerate(asked)] if guests else asked
    outcomes: list[Outcome] = []
    for batch in evaluation_batches(tiles, data):
        span = slice(len(outcomes), len(outcomes) + len(batch.ids))
        dates = batch.before.to(hardware.device), batch.after.to(hardware.device)
        with hardware.autocast():
            predictions = model.predict(*dates, rows[span], beams)
        for i, (tile, prediction) in enumerate(zip(tiles[span], predictions, strict=True)):
            classes = None if batch.classes is None else batch.classes[i].numpy()
            outcomes.append(_outcome(tile, prediction, batch.masks[i].numpy(), classes, model))
            prediction.mask = prediction.mask if tile.id in keep_masks else None
            prediction.classes = None
        on_batch(len(batch.ids))
    for host, guest in zip(outcomes, guests, strict=False):
        own, answers = len(host.tile.questions), host.prediction.answers
        host.prediction.answers = answers[:own]
        outcomes[guest].shuffled = Prediction(None, host.prediction.caption, answers[own:])
    return outcomes


def _outcome(
    tile: Tile, found: Prediction, truth: np.ndarray, classes: np.ndarray | None, model: ChangeModel
) -> Outcome:
    outcome = Outcome(tile, found)
    if not tile.has_labels("mask"):
        return outcome
    outcome.true_facts = mask_facts(truth == 1)
    own = np.s_[..., tile.overlap[0] :, tile.overlap[1] :]
    if found.mask is not None:
        outcome.confusion = confusion(found.mask[own], truth[own])
    same_classes = model.legend is not None and model.legend.names == tile.decoder.encoding.names
    if (
        same_classes
        and classes is not None
        and found.classes is not None
        and len(classes) == len(found.classes)
    ):
        count = len(tile.decoder.encoding.names)
        outcome.class_confusion = class_confusion(found.classes[own], classes[own], count)
    return outcome
