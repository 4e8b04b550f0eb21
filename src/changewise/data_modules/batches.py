"""Batches of pairs. A training step's batch depends on the seed and the step alone."""

import itertools
import os
import signal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from changewise.data_modules.augment import Augment, Sample
from changewise.data_modules.config import DataConfig
from changewise.data_modules.images import describe_shape, read_pixels
from changewise.errors import ChangewiseError
from changewise.records import IGNORE, Pair

T = TypeVar("T")


@dataclass
class Batch:
    """Dates as (B, C, H, W) and masks as (B, H, W), all `IGNORE` for a pair that has none."""

    ids: list[str]
    before: Tensor
    after: Tensor
    masks: Tensor
    captions: list[list[str]]
    questions: list[list[tuple[str, str]]]

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        pixels = [sample.pixels for sample in samples]
        first = pixels[0].before
        for sample in samples:
            if sample.pixels.before.shape != first.shape:
                raise ChangewiseError(
                    f"{samples[0].id} is {describe_shape(first)}, but {sample.id} is "
                    f"{describe_shape(sample.pixels.before)}. Cut the pairs to one size."
                )
        unlabelled = np.full(first.shape[:2], IGNORE, np.uint8)
        return cls(
            [sample.id for sample in samples],
            torch.from_numpy(np.stack([p.before for p in pixels])).permute(0, 3, 1, 2),
            torch.from_numpy(np.stack([p.after for p in pixels])).permute(0, 3, 1, 2),
            torch.from_numpy(np.stack([unlabelled if p.mask is None else p.mask for p in pixels])),
            [sample.captions for sample in samples],
            [sample.questions for sample in samples],
        )

    def split(self, size: int) -> Iterator["Batch"]:
        for start in range(0, len(self.ids), size):
            yield Batch(*(getattr(self, f.name)[start : start + size] for f in fields(self)))


class Batches(Dataset[Batch | ChangewiseError]):
    """Numbered batches. Bad input is returned, since raising in a worker buries its message."""

    def __init__(self, pairs: Sequence[Pair], size: int) -> None:
        self.pairs, self.size = pairs, size

    def samples(self, number: int) -> list[Sample]:
        pairs = self.pairs[number * self.size : (number + 1) * self.size]
        return [Sample(pair.id, read_pixels(pair), [], []) for pair in pairs]

    def __getitem__(self, number: int) -> Batch | ChangewiseError:
        try:
            return Batch.of(self.samples(number))
        except ChangewiseError as error:
            return error


class TrainingBatches(Batches):
    """An endless run of shuffled epochs, so that a resumed run meets the same batches."""

    def __init__(self, pairs: Sequence[Pair], size: int, config: DataConfig, seed: int) -> None:
        super().__init__(pairs, size)
        self.config, self.seed = config, seed
        self.augment = Augment(config.augment)

    def samples(self, number: int) -> list[Sample]:
        return [self._sample(number * self.size + i) for i in range(self.size)]

    def _sample(self, position: int) -> Sample:
        epoch, index = divmod(position, len(self.pairs))
        pair = self.pairs[_shuffled(len(self.pairs), self.seed, epoch)[index]]
        rng = np.random.default_rng([self.seed, epoch, index, 1])
        captions = _draw([c.text for c in pair.captions], self.config.max_captions, rng)
        questions = [(question.text, question.answer) for question in pair.questions]
        questions = _draw(questions, self.config.max_questions, rng)
        return self.augment(Sample(pair.id, read_pixels(pair), captions, questions), rng)


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _draw(items: list[T], limit: int, rng: np.random.Generator) -> list[T]:
    return [items[i] for i in rng.permutation(len(items))[:limit]]


def _leave_signals_to_parent(_: int) -> None:
    """A worker that died of the terminal's Ctrl-C would crash the run before it had saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "setpgrp"):
        os.setpgrp()


def _as_is(batch: Any) -> Any:
    return batch


def load(batches: Batches, numbers: Iterable[int], workers: int | None) -> Iterator[Batch]:
    if workers is None:
        # With few cores, a worker takes more from the model than it saves.
        workers = min(8, torch.get_num_threads() // 4)
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=numbers,
        num_workers=workers,
        collate_fn=_as_is,
        worker_init_fn=_leave_signals_to_parent,
    )
    for batch in loader:
        if isinstance(batch, ChangewiseError):
            raise batch
        yield batch


def training_batches(
    pairs: Sequence[Pair], size: int, config: DataConfig, seed: int, first_step: int
) -> Iterator[Batch]:
    batches = TrainingBatches(pairs, size, config, seed)
    return load(batches, itertools.count(first_step), config.num_workers)


def evaluation_batches(pairs: Sequence[Pair], config: DataConfig) -> Iterator[Batch]:
    size = config.eval_batch_size
    return load(Batches(pairs, size), range(-(-len(pairs) // size)), config.num_workers)
