"""`nearest` copies the text of the training pair that looks most alike.

It shrinks each band of the first date, of the difference and of its absolute value to 6 x 6 cells.
It scales these by their deviation, and takes the least Euclidean distance. The caption is that
pair's first. An answer comes from the nearest pair that was asked the same sort of question.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from changewise.console import track
from changewise.data_modules.mixture import Mixture
from changewise.data_modules.sampling.loaders import evaluation_loader
from changewise.evaluation.baselines.base import Baseline, training_tiles
from changewise.evaluation.baselines.tfidf import TfidfIndex
from changewise.evaluation.fingerprints import fingerprint
from changewise.language.generation.answers import sort_of
from changewise.records import Prediction, Task

_GRID = 6


class Nearest(Baseline):
    name = "nearest"

    def __init__(self, data: Mixture, tasks: Collection[Task]) -> None:
        super().__init__(data, tasks)
        self._tiles = tiles = training_tiles(data, self.tasks, self.name)
        self.seen = {"train": fingerprint(tiles)}
        steps = track(evaluation_loader(tiles, data.main.config), "Indexing training pairs")
        looks = torch.cat([_thumbnails(one.before, one.after) for step in steps for one in step])
        self._scale = looks.std(dim=(0, 2), correction=0, keepdim=True).clamp(min=1e-6)
        self._looks = (looks / self._scale).flatten(1)
        self._wordings = TfidfIndex(q.text for tile in tiles for q in tile.questions)
        self._captioned = [row for row, tile in enumerate(tiles) if tile.captions]
        self._questioned = [row for row, tile in enumerate(tiles) if tile.questions]
        self._sort_of = cache(sort_of)
        self._asked: dict[object, list[int]] = defaultdict(list)
        for row, tile in enumerate(tiles):
            for sort in {self._sort_of(question.text) for question in tile.questions}:
                self._asked[sort].append(row)

    def say(
        self, before: Tensor, after: Tensor, questions: Sequence[Sequence[str]], threshold: float
    ) -> list[Prediction]:
        looks = (_thumbnails(before, after) / self._scale).flatten(1)
        # The matrix-product shortcut rounds by batch size, which could change the winner.
        distances = torch.cdist(looks, self._looks, compute_mode="donot_use_mm_for_euclid_dist")
        return [
            Prediction(None, self._caption(away), [self._answer(text, away) for text in row])
            for away, row in zip(distances, questions, strict=True)
        ]

    def notes(self) -> list[str]:
        return ["This text is the nearest baseline's: it is copied from similar training pairs."]

    def _caption(self, distances: Tensor) -> str | None:
        if "caption" not in self.tasks or not (rows := self._captioned):
            return None
        return self._tiles[rows[int(distances[rows].argmin())]].captions[0].text

    def _answer(self, question: str, distances: Tensor) -> str:
        """From the nearest pair that was asked this sort of question: "where" never gets "yes"."""
        sort = self._sort_of(question)
        if not (rows := self._asked.get(sort) or self._questioned):
            return ""
        known = self._tiles[rows[int(distances[rows].argmin())]].questions
        alike, row_of = self._wordings.similarities(question), self._wordings.row
        return max(
            known, key=lambda q: (self._sort_of(q.text) == sort, alike[row_of[q.text]])
        ).answer


def _thumbnails(before: Tensor, after: Tensor) -> Tensor:
    """Cell means (B, 3C, cells) of the first date, the difference and its size, in each band."""
    change = after - before
    planes = torch.cat([before, change, change.abs()], dim=1).nan_to_num(0.0)
    return adaptive_avg_pool2d(planes, _GRID).flatten(2)
