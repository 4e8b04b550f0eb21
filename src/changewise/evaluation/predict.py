"""Running a model over tiles, and keeping only what scoring needs."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import cast

import numpy as np
import torch
from torch import Tensor

from changewise.data_modules.config import DataConfig
from changewise.data_modules.sampling.batches import Batch
from changewise.data_modules.sampling.loaders import evaluation_loader
from changewise.data_modules.sampling.tiles import Tile
from changewise.distributed import ranks
from changewise.distributed.sharding import in_lockstep
from changewise.errors import ChangewiseError
from changewise.language.facts import mask_facts
from changewise.metrics.controls import derangement
from changewise.metrics.masks import class_confusion, confusion, mask_scores
from changewise.metrics.results import Result, Said
from changewise.models.base import ChangeModel
from changewise.models.precision import Hardware
from changewise.records import IGNORE, TASKS, Prediction, Question

_THRESHOLDS = np.arange(5, 96) / 100


@dataclass(frozen=True)
class Predictor:
    model: ChangeModel
    data: DataConfig
    hardware: Hardware
    beams: int = 1
    threshold: float = 0.5
    keep_masks: bool = False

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
        by_id, guests = {tile.id: tile for tile in tiles}, _guests(tiles) if probes else None
        results: dict[str, Result] = {}
        for batches in self._loader(tiles):
            found = [x for part in ranks.gather(self.step(batches, by_id, guests)) for x in part]
            results |= {result.id: result for result in found}
            on_batch(len(found))
        for host, guest in (guests or {}).items():
            said, count = results[host].said, len(by_id[host].questions)
            results[guest.id].controls["shuffled"] = Said(said.caption, said.answers[count:])
            del said.answers[count:]
        return list(results.values())

    @torch.no_grad()
    def mask_logits(self, batch: Batch) -> Tensor | None:
        batch = batch.to(self.hardware.device)
        with self.hardware.autocast():
            return self.model(batch.before, batch.after).mask_logits

    def best_threshold(self, tiles: Sequence[Tile]) -> float:
        """The threshold with the highest F1 on `tiles`; of equals, the nearest to a half."""
        counts = np.zeros((2, len(_THRESHOLDS) + 1), np.int64)
        if "mask" not in self.model.tasks:
            return self.threshold
        by_id = {tile.id: tile for tile in tiles}
        for batch in itertools.chain.from_iterable(self._loader(tiles)):
            chances = cast(Tensor, self.mask_logits(batch)).sigmoid().cpu().numpy()
            for key, chance, truth in zip(batch.ids, chances, batch.masks, strict=True):
                own = _own_part(by_id[key])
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

    def step(
        self,
        batches: Sequence[Batch],
        tiles: Mapping[str, Tile],
        guests: Mapping[str, Tile] | None = None,
    ) -> list[Result]:
        """One round of an evaluation loader. With `guests`, the probes run too."""
        results = []
        with self.hardware.autocast(), in_lockstep(self.model):
            for batch in batches:
                own = [tiles[key] for key in batch.ids]
                results += self._run(batch.to(self.hardware.device), own, guests)
        return results

    def _loader(self, tiles: Sequence[Tile]) -> Iterable[list[Batch]]:
        return evaluation_loader(tiles, self.data, ranks.rank(), ranks.count())

    @torch.no_grad()
    def _run(
        self, batch: Batch, tiles: Sequence[Tile], guests: Mapping[str, Tile] | None
    ) -> list[Result]:
        questions = [
            [question.text for question in (*tile.questions, *_guest_questions(tile, guests))]
            for tile in tiles
        ]
        found = self._predict(batch.before, batch.after, questions)
        on_cpu = batch.to(torch.device("cpu"))
        results = [self._result(tiles[i], one, on_cpu, i) for i, one in enumerate(found)]
        texts = {
            "captions": [result.references for result in results],
            "questions": [[(q.text, q.answer) for q in tile.questions] for tile in tiles],
        }
        scores = self.model.scores(batch.before, batch.after, **batch.labels | texts)
        for name, values in scores.items():
            if name.partition("/")[0] in (*TASKS, "score") or values.shape != (len(results),):
                raise ChangewiseError(
                    f"The model's score {name} has the shape {tuple(values.shape)}. Give one value "
                    "a pair, under a name that does not start with mask, caption, qa or score."
                )
            for result, value in zip(results, values.tolist(), strict=True):
                result.scores[name] = value if math.isfinite(value) else None
        if guests is not None:
            self._probe(on_cpu, results)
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
            if self.keep_masks:
                maps = [found.mask, *(() if found.classes is None else found.classes)]
                result.maps = (np.dstack(maps) * _has_data(batch, index)[..., None]).astype(
                    np.uint8
                )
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
        views, self.model.views = self.model.views, 1  # or this would double an evaluation's time
        try:
            identical = self._predict(batch.before, batch.before)
        finally:
            self.model.views = views
        for i, same in enumerate(identical):
            results[i].identical_caption = same.caption
            if same.mask is not None and (valid := _has_data(batch, i)).any():
                results[i].identical_share = float(same.mask[valid].mean())
        if "caption" in self.model.tasks:
            for result, swapped in zip(
                results, self._predict(batch.after, batch.before), strict=True
            ):
                result.swapped_caption = swapped.caption


def _guests(tiles: Sequence[Tile]) -> dict[str, Tile]:
    """For each tile with text, by its id, the other whose questions it takes."""
    with_text = sorted((x for x in tiles if x.captions or x.questions), key=lambda tile: tile.id)
    order = derangement(len(with_text)) if len(with_text) > 1 else []
    return {host.id: with_text[guest] for host, guest in zip(with_text, order, strict=False)}


def _guest_questions(tile: Tile, guests: Mapping[str, Tile] | None) -> Sequence[Question]:
    return guests[tile.id].questions if guests and tile.id in guests else ()


def _own_part(tile: Tile) -> tuple[EllipsisType, slice, slice]:
    return ..., slice(tile.overlap[0], None), slice(tile.overlap[1], None)


def _has_data(batch: Batch, index: int) -> np.ndarray:
    return ~batch.stored_before[index, 0].isnan().numpy()
