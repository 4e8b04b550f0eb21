"""The samples of a training step depend only on the seed and the step's number.

The schedule of joint steps and crop steps is the same for any data and any heads. A head therefore
meets the same pairs in the same order, alone or in a joint run. A run with no mask head skips its
crop steps, at no cost in time.

There is one exception. In a run with text heads, synthetic pairs that have no text fill the crop
steps first. With three crop steps a round, the text heads lose no sample up to a ratio of 0.75.

With a `data.subject` and no text, a scene larger than `data.crop` is cut into windows that overlap
by half, so that rules can describe each. A run with no text head takes the same windows, or random
ones with `data.subject=null`.

Samples are not grouped by the length of their text, since a step's pairs would then depend on it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from changewise.data_modules.config import DataConfig
from changewise.data_modules.files.images import Pixels
from changewise.data_modules.sampling.augment import Augment, Sample, crop
from changewise.data_modules.sampling.batches import Batch, Pass, batched
from changewise.data_modules.sampling.sources import WeightedTiles, by_kind_of_step
from changewise.data_modules.sampling.stream import Stream
from changewise.data_modules.sampling.texts import Texts
from changewise.records import Task


@dataclass(frozen=True)
class StepPlan:
    """A step has `pairs` on all devices together, and each device makes `passes` over its share."""

    pairs: int
    passes: int = 1
    steps_per_epoch: int = 1
    rank: int = 0
    devices: int = 1


class TrainingSteps:
    """Rounds of one joint step on whole pairs, and `crop_steps` for the mask alone on crops.

    Each kind of step runs through the pairs by itself. So the text heads meet every pair in turn,
    and no head's samples depend on which other heads there are.
    """

    def __init__(
        self,
        sources: Sequence[WeightedTiles],
        tasks: Collection[Task],
        config: DataConfig,
        seed: int,
        plan: StepPlan,
    ) -> None:
        self.config, self.plan = config, plan
        joint, crops = by_kind_of_step(sources, tasks, config.augment.crop_steps)
        masked = [replace(s, tiles=[t for t in s.tiles if t.has_labels("mask")]) for s in crops]
        masked = [source for source in masked if source.tiles and "mask" in tasks]
        self.joint, self.crops = Stream(joint, seed), Stream(masked, seed + 2**32)
        self.augment, self.texts = Augment(config.augment), Texts(sources, tasks, config)

    def __len__(self) -> int:
        return self.plan.steps_per_epoch

    def __getitem__(self, step: int) -> list[Pass]:
        samples = sorted(self._samples(step), key=lambda sample: sample.pixels.before.shape)
        passes: list[list[Batch]] = [[] for _ in range(self.plan.passes)]
        for batch in batched(samples, self.config.batch_size):
            min(passes, key=lambda own: sum(x.masks.numel() for x in own)).append(batch)
        units = {
            "pairs": len(samples),
            "mask": sum(batch.labelled for batches in passes for batch in batches),
            "caption": sum(len(sample.captions) for sample in samples),
            "qa": sum(len(sample.questions) for sample in samples),
        }
        return [Pass(batches, units, i == 0) for i, batches in enumerate(passes)]

    def _samples(self, step: int) -> list[Sample]:
        rounds, place = divmod(step, self.config.augment.crop_steps + 1)
        if place and not self.crops.sources:
            return []
        draw, turn = (self._crop, step - rounds - 1) if place else (self._joint, rounds)
        own = range(self.plan.rank, self.plan.pairs, self.plan.devices)
        return [draw(turn * self.plan.pairs + i) for i in own]

    def _joint(self, position: int) -> Sample:
        (source, tile), rng = self.joint[position], _generator(self.joint, position)
        pixels, words = tile.read(rng, as_bytes=True), Random(rng.random())
        if self._becomes_unchanged(pixels, rng):
            pixels, tile = self.augment.unchanged(pixels, rng), self.texts.unchanged(tile, words)
        captions, questions = [x.text for x in tile.captions], tile.questions
        sample = Sample(tile.id, pixels, captions, [(q.text, q.answer) for q in questions])
        sample = self.augment(sample, rng)
        return self.texts.draw(sample, tile, source.subject, words) if sample.takes_text else sample

    def _crop(self, position: int) -> Sample:
        (_, tile), rng = self.crops[position], _generator(self.crops, position)
        pixels = crop(tile.read(rng, as_bytes=True), rng)
        if self._becomes_unchanged(pixels, rng):
            pixels = self.augment.unchanged(pixels, rng)
        return self.augment(Sample(tile.id, pixels, [], []), rng)

    def _becomes_unchanged(self, pixels: Pixels, rng: np.random.Generator) -> bool:
        return pixels.mask is not None and rng.random() < self.config.augment.unchanged


def _generator(stream: Stream, position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(stream.seed, spawn_key=[position]))
