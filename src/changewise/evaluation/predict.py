"""Running a model over a split, and keeping only what scoring needs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from changewise.data_modules.batches import evaluation_batches
from changewise.data_modules.config import DataConfig
from changewise.language.facts import MaskFacts, mask_facts
from changewise.metrics.masks import confusion
from changewise.models.base import ChangeModel
from changewise.models.precision import Hardware
from changewise.records import Pair, Prediction


@dataclass
class Outcome:
    """One pair's results. `shuffled` holds the text written for it from another pair's images."""

    pair: Pair
    prediction: Prediction
    confusion: np.ndarray | None = None
    true_facts: MaskFacts | None = None
    shuffled: Prediction | None = None


def derangement(count: int) -> list[int]:
    """A fixed random order in which, given two or more, nothing stays in its place."""
    cycle = Random(0).sample(range(count), count)
    following = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return [following[i] for i in range(count)]


def predict_split(
    model: ChangeModel,
    pairs: Sequence[Pair],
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
    guests = derangement(len(pairs)) if shuffled and len(pairs) > 1 else []
    asked = [[question.text for question in pair.questions] for pair in pairs]
    rows = [own + asked[guests[i]] for i, own in enumerate(asked)] if guests else asked
    outcomes: list[Outcome] = []
    for batch in evaluation_batches(pairs, data):
        span = slice(len(outcomes), len(outcomes) + len(batch.ids))
        dates = batch.before.to(hardware.device), batch.after.to(hardware.device)
        with hardware.autocast():
            predictions = model.predict(*dates, rows[span], beams)
        for pair, found, truth in zip(pairs[span], predictions, batch.masks.numpy(), strict=True):
            outcomes.append(_outcome(pair, found, truth, pair.id in keep_masks))
        on_batch(len(batch.ids))
    for host, guest in zip(outcomes, guests, strict=False):
        own, answers = len(host.pair.questions), host.prediction.answers
        host.prediction.answers = answers[:own]
        outcomes[guest].shuffled = Prediction(None, host.prediction.caption, answers[own:])
    return outcomes


def _outcome(pair: Pair, prediction: Prediction, truth: np.ndarray, keep_mask: bool) -> Outcome:
    outcome = Outcome(pair, prediction)
    if pair.mask:
        outcome.true_facts = mask_facts(truth == 1)
        if prediction.mask is not None:
            outcome.confusion = confusion(prediction.mask, truth)
    if not keep_mask:
        prediction.mask = None
    return outcome
