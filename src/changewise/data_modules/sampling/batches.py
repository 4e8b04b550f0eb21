"""Batches of pairs. A training step's batches depend on the seed and the step alone."""

import copy
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from changewise.data_modules.config import DataConfig
from changewise.data_modules.files.images import Pixels
from changewise.data_modules.mixture import WeightedTiles
from changewise.data_modules.sampling.augment import Augment, Sample, crop
from changewise.data_modules.sampling.stream import Stream
from changewise.data_modules.sampling.texts import Texts
from changewise.data_modules.sampling.tiles import Tile
from changewise.errors import ChangewiseError
from changewise.records import IGNORE, TASKS, Task

#: Batch sizes are meant for pairs of up to this many pixels. Larger pairs go fewer at a time.
_USUAL_PIXELS = 512**2


@dataclass
class Batch:
    """Pairs of one size: dates (B, C, H, W), masks (B, H, W) and classes (B, maps, H, W).

    A pair without a label is `IGNORE` throughout.
    """

    ids: list[str]
    before: Tensor
    after: Tensor
    masks: Tensor
    classes: Tensor | None
    captions: list[list[str]]
    questions: list[list[tuple[str, str]]]

    def __post_init__(self) -> None:
        # Counted here, since on a GPU the question would wait for the device.
        self.labelled = int((self.masks != IGNORE).flatten(1).any(1).sum())

    def to(self, device: torch.device) -> Self:
        return self._with(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        return self._with(Tensor.pin_memory)

    def _with(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed = copy.copy(self)
        vars(changed).update({k: change(v) for k, v in vars(self).items() if isinstance(v, Tensor)})
        return changed

    def without_text(self) -> Self:
        bare = copy.copy(self)
        bare.captions, bare.questions = [], []
        return bare

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        pixels = [sample.pixels for sample in samples]
        masks, classes = _stack([p.mask for p in pixels]), _stack([p.classes for p in pixels])
        before = torch.from_numpy(np.stack([p.before for p in pixels]))
        return cls(
            [sample.id for sample in samples],
            before.permute(0, 3, 1, 2),
            torch.from_numpy(np.stack([p.after for p in pixels])).permute(0, 3, 1, 2),
            torch.full(before.shape[:3], IGNORE, dtype=torch.uint8) if masks is None else masks,
            None if classes is None else classes.permute(0, 3, 1, 2),
            [sample.captions for sample in samples],
            [sample.questions for sample in samples],
        )


def _stack(labels: list[np.ndarray | None]) -> Tensor | None:
    some = next((label for label in labels if label is not None), None)
    if some is None:
        return None
    blank = np.full_like(some, IGNORE)
    return torch.from_numpy(np.stack([blank if label is None else label for label in labels]))


def _batched(samples: Iterable[Sample], limit: int) -> list[Batch]:
    """Batch neighbours of one size, in order."""
    batches = []
    for (height, width, _), group in itertools.groupby(samples, lambda s: s.pixels.before.shape):
        alike, size = list(group), max(1, min(limit, limit * _USUAL_PIXELS // (height * width)))
        batches += [Batch.of(alike[i : i + size]) for i in range(0, len(alike), size)]
    return batches


class _Steps(Dataset[list[Batch] | ChangewiseError]):
    """Numbered steps. Bad input is returned, since raising in a worker buries its message."""

    def step(self, number: int) -> list[Batch]:
        raise NotImplementedError

    def __getitem__(self, number: int) -> list[Batch] | ChangewiseError:
        try:
            return self.step(number)
        except ChangewiseError as error:
            return error


class _EvaluationSteps(_Steps):
    def __init__(self, tiles: Sequence[Tile], size: int) -> None:
        self.tiles, self.size = tiles, size

    def step(self, number: int) -> list[Batch]:
        tiles = self.tiles[number * self.size : (number + 1) * self.size]
        return _batched((Sample(tile.id, tile.read(), [], []) for tile in tiles), self.size)


class _TrainingSteps(_Steps):
    """Rounds of one joint step on whole pairs, and `crop_steps` for the mask alone on crops.

    Each kind of step runs through the pairs by itself. So the text heads meet every pair in turn,
    and no head's samples depend on which other heads there are.
    """

    def __init__(
        self,
        sources: Sequence[WeightedTiles],
        tasks: Collection[Task],
        size: int,
        own: range,
        config: DataConfig,
        seed: int,
    ) -> None:
        self.size, self.own, self.config, self.seed = size, own, config, seed
        masked = [replace(s, tiles=[t for t in s.tiles if t.has_labels("mask")]) for s in sources]
        masked = [source for source in masked if source.tiles and "mask" in tasks]
        self.whole, self.crops = Stream(sources, seed), Stream(masked, seed + 2**32)
        self.augment, self.texts = Augment(config.augment), Texts(sources, tasks, config)

    def step(self, number: int) -> list[Batch]:
        joint_steps, place = divmod(number, self.config.augment.crop_steps + 1)
        if place and not self.crops.sources:
            return []
        draw, turn = (self._crop, number - joint_steps - 1) if place else (self._whole, joint_steps)
        samples = [draw(turn * self.size + i) for i in self.own]
        samples.sort(key=lambda sample: sample.pixels.before.shape)
        return _batched(samples, self.config.batch_size)

    def _whole(self, position: int) -> Sample:
        (source, tile), rng = self.whole[position], _generator(self.whole, position)
        pixels, words = tile.read(rng), Random(rng.random())
        if self._stands_still(pixels, rng):
            pixels, tile = self.augment.unchanged(pixels, rng), self.texts.unchanged(tile, words)
        captions, questions = [x.text for x in tile.captions], tile.questions
        sample = Sample(tile.id, pixels, captions, [(q.text, q.answer) for q in questions])
        return self.texts.draw(self.augment(sample, rng), tile, source.subject, words)

    def _crop(self, position: int) -> Sample:
        (_, tile), rng = self.crops[position], _generator(self.crops, position)
        pixels = crop(tile.read(rng), rng)
        if self._stands_still(pixels, rng):
            pixels = self.augment.unchanged(pixels, rng)
        return self.augment(Sample(tile.id, pixels, [], []), rng)

    def _stands_still(self, pixels: Pixels, rng: np.random.Generator) -> bool:
        return pixels.mask is not None and rng.random() < self.config.augment.unchanged


def _generator(stream: Stream, position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(stream.seed, spawn_key=[position]))


def _leave_signals_to_parent(_: int) -> None:
    """A terminal or a scheduler signals every process, and a dead worker would crash the save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_when_told_by, args=[os.getppid()], daemon=True).start()


def _exit_when_told_by(parent: int) -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent:
        pass
    os._exit(0)


def _as_is(step: Any) -> Any:
    return step


def _default_workers() -> int:
    if not torch.cuda.is_initialized():
        # With few cores, a worker takes more from the model than it saves.
        return min(8, torch.get_num_threads() // 4)
    # torch's thread count says nothing here: torchrun sets it to 1.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(8, max(2, cores // torch.cuda.device_count() - 1))


def _load(steps: _Steps, numbers: Iterable[int], workers: int | None) -> Iterator[list[Batch]]:
    loader = DataLoader(
        steps,
        batch_size=None,
        sampler=numbers,
        num_workers=_default_workers() if workers is None else workers,
        collate_fn=_as_is,
        pin_memory=torch.cuda.is_initialized(),
        worker_init_fn=_leave_signals_to_parent,
    )
    for step in loader:
        if isinstance(step, ChangewiseError):
            raise step
        yield step


def training_steps(
    sources: Sequence[WeightedTiles],
    size: int,
    config: DataConfig,
    seed: int,
    first_step: int,
    own: range | None = None,
    tasks: Collection[Task] = TASKS,
) -> Iterator[list[Batch]]:
    """Endless steps of `size` pairs, or of a rank's `own` among them, as forward passes."""
    own = range(size) if own is None else own
    steps = _TrainingSteps(sources, tasks, size, own, config, seed)
    return _load(steps, itertools.count(first_step), config.num_workers)


def evaluation_steps(tiles: Sequence[Tile], config: DataConfig) -> Iterator[list[Batch]]:
    """`eval_batch_size` tiles at a time, in order, as forward passes."""
    size = config.eval_batch_size
    return _load(_EvaluationSteps(tiles, size), range(-(-len(tiles) // size)), config.num_workers)
