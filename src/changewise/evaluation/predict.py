"""Running a model over tiles, and keeping only what scoring needs."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import cast

import numpy as np
import torch
from torch import Tensor

from changewise.data_modules.config import DataConfig
from changewise.data_modules.sampling.batches import Batch, evaluation_steps
from changewise.data_modules.sampling.tiles import Tile
from changewise.distributed import ranks
from changewise.distributed.sharding import in_lockstep
from changewise.language.facts import mask_facts
from changewise.metrics.controls import derangement
from changewise.metrics.masks import class_confusion, confusion, mask_scores
from changewise.metrics.results import Result, Said
from changewise.models.base import ChangeModel
from changewise.models.precision import Hardware
from changewise.records import IGNORE, Prediction

_THRESHOLDS = np.arange(5, 96) / 100


@dataclass(frozen=True)
class Predictor:
    model: ChangeModel
    data: DataConfig
    hardware: Hardware
    beams: int = 1
    threshold: float = 0.5

    def run(
        self,
        tiles: Sequence[Tile],
        probes: bool = False,
        on_batch: Callable[[int], object] = lambda count: None,
    ) -> list[Result]:
        """Predict every tile once. The ranks share the work, and each gets all the results.

        With `probes`, a tile's images also take a guest tile's questions, in the same pass, and
        the model also sees its first date twice and its dates in reverse.
        """
        asked = [[question.text for question in tile.questions] for tile in tiles]
        guests = _guests(tiles) if probes else {}
        rows = [own + asked[guests[i]] if i in guests else own for i, own in enumerate(asked)]
        results: list[Result] = []
        for step in self._own_steps(tiles):
            with self.hardware.autocast(), in_lockstep(self.model):
                own = [
                    x for at, batch in step for x in self._run(batch, tiles[at], rows[at], probes)
                ]
            found = [result for part in ranks.gather(own) for result in part]
            results += found
            on_batch(len(found))
        for host, guest in guests.items():
            said, count = results[host].said, len(asked[host])
            results[guest].controls["shuffled"] = Said(said.caption, said.answers[count:])
            del said.answers[count:]
        return results

    @torch.no_grad()
    def mask_logits(self, batch: Batch) -> Tensor | None:
        device = self.hardware.device
        with self.hardware.autocast():
            return self.model(batch.before.to(device), batch.after.to(device)).mask_logits

    def best_threshold(self, tiles: Sequence[Tile]) -> float:
        """The threshold with the highest F1 on `tiles`; of equals, the nearest to a half."""
        counts = np.zeros((2, len(_THRESHOLDS) + 1), np.int64)
        if "mask" not in self.model.tasks:
            return self.threshold
        for at, batch in itertools.chain.from_iterable(self._own_steps(tiles)):
            chances = cast(Tensor, self.mask_logits(batch)).sigmoid().cpu().numpy()
            for tile, chance, truth in zip(tiles[at], chances, batch.masks, strict=True):
                own = _own_part(tile)
                bins = np.searchsorted(_THRESHOLDS, chance[own])
                for label in (0, 1):
                    counts[label] += np.bincount(
                        bins[truth.numpy()[own] == label], None, counts.shape[1]
                    )
        counts = np.sum(ranks.gather(counts), axis=0)
        below = counts.cumsum(axis=1)[:, :-1].T
        f1 = mask_scores(np.stack([below, counts.sum(axis=1) - below], axis=-1))["f1"]
        ranked = zip(np.nan_to_num(f1), -np.abs(_THRESHOLDS - 0.5), _THRESHOLDS, strict=True)
        return float(max(ranked)[2])

    def _own_steps(self, tiles: Sequence[Tile]) -> Iterator[list[tuple[slice, Batch]]]:
        """This rank's batches in each round, with their places in `tiles`.

        Ranks take the batches of a single process in turn, so padding and rounding are the same.
        In the last round some may have none.
        """
        size = self.data.eval_batch_size
        rounds = range(0, len(tiles), size * ranks.count())
        starts = [first + size * ranks.rank() for first in rounds]
        steps = evaluation_steps([t for at in starts for t in tiles[at : at + size]], self.data)
        for start in starts:
            batches = next(steps, [])
            edges = itertools.accumulate((len(batch.ids) for batch in batches), initial=start)
            yield [
                (slice(*at), b) for at, b in zip(itertools.pairwise(edges), batches, strict=True)
            ]

    def _run(
        self, batch: Batch, tiles: Sequence[Tile], questions: Sequence[Sequence[str]], probes: bool
    ) -> list[Result]:
        found = self._predict(batch.before, batch.after, questions)
        results = [self._result(tiles[i], one, batch, i) for i, one in enumerate(found)]
        if probes:
            self._probe(batch, results)
        return results

    def _predict(
        self, before: Tensor, after: Tensor, questions: Sequence[Sequence[str]] = ()
    ) -> list[Prediction]:
        dates = before.to(self.hardware.device), after.to(self.hardware.device)
        with self.hardware.autocast():
            return self.model.predict(*dates, questions, self.beams, self.threshold)

    def _result(self, tile: Tile, found: Prediction, batch: Batch, index: int) -> Result:
        result = Result(
            tile.id, tile.pair.scene, tile.pair.id, said=Said(found.caption, found.answers)
        )
        result.references = [caption.text for caption in tile.captions]
        result.questions = list(tile.questions)
        truth, own = batch.masks[index].numpy(), _own_part(tile)
        if found.mask is not None:
            result.own_facts = mask_facts(found.mask & _has_data(batch, index))
        if not tile.has_labels("mask") or (truth == IGNORE).all():
            return result
        result.true_facts = mask_facts(truth == 1)
        if found.mask is not None:
            result.confusion = confusion(found.mask[own], truth[own])
        names, legend = tile.decoder.encoding.names, self.model.legend
        if found.classes is not None and batch.classes is not None and legend:
            classes = batch.classes[index].numpy()
            if legend.names == names and len(classes) == legend.maps:
                result.class_confusion = class_confusion(
                    found.classes[own], classes[own], len(names)
                )
        return result

    def _probe(self, batch: Batch, results: Sequence[Result]) -> None:
        for i, same in enumerate(self._predict(batch.before, batch.before)):
            results[i].identical_caption = same.caption
            if same.mask is not None and (valid := _has_data(batch, i)).any():
                results[i].identical_share = float(same.mask[valid].mean())
        if "caption" in self.model.tasks:
            for result, swapped in zip(
                results, self._predict(batch.after, batch.before), strict=True
            ):
                result.swapped_caption = swapped.caption


def _guests(tiles: Sequence[Tile]) -> dict[int, int]:
    """For each tile with text, the other whose questions it takes."""
    with_text = [i for i, tile in enumerate(tiles) if tile.captions or tile.questions]
    with_text.sort(key=lambda i: tiles[i].id)
    order = derangement(len(with_text)) if len(with_text) > 1 else []
    return {host: with_text[guest] for host, guest in zip(with_text, order, strict=False)}


def _own_part(tile: Tile) -> tuple[EllipsisType, slice, slice]:
    return ..., slice(tile.overlap[0], None), slice(tile.overlap[1], None)


def _has_data(batch: Batch, index: int) -> np.ndarray:
    return ~batch.before[index, 0].isnan().numpy()
