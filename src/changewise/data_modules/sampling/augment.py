"""Augmentation keeps a pair's two dates, its mask and its text consistent.

A text whose direction words cannot be rewritten with certainty, such as "the left bank", is left
out of a flipped view. The run says how many texts are like that.

An unchanged pair is one date against itself, relit and shifted by up to 3 pixels. It takes the
dataset's stock captions for no change, or else captions by rule. It keeps the questions whose
answer must then be a denial.

An extra transform of colours is drawn for each date. One that moves pixels moves both dates and the
mask together. The colour jitter of 8-bit images is rounded to 8 bits.
"""

import os
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or the import goes online

import albumentations as A

from changewise.data_modules.config import AugmentConfig
from changewise.data_modules.files.images import Pixels
from changewise.errors import ChangewiseError
from changewise.language.augmentation.directions import Symmetry, rewrite
from changewise.records import IGNORE
from changewise.targets import instantiate

# OpenCV's threads only compete with torch's on images this small.
cv2.setNumThreads(0)

_SYMMETRY_OF = {
    "e": Symmetry(False, 0),
    "r90": Symmetry(False, 1),
    "r180": Symmetry(False, 2),
    "r270": Symmetry(False, 3),
    "h": Symmetry(True, 0),
    "t": Symmetry(True, 1),
    "v": Symmetry(True, 2),
    "hvt": Symmetry(True, 3),
}
_TARGETS = {"after": "image", "classes": "mask"}
#: Pixels by which two images of the same ground may be out of register.
_MAX_SHIFT = 3
#: A crop has half the side of its pair, but no less than this.
_MIN_CROP = 128
_CROP_TRIES = 8
_LEVELS = np.linspace(0, 1, 256, dtype=np.float32).reshape(1, -1, 1)


@dataclass
class Sample:
    """One pair's pixels, with the captions and (question, answer) tuples drawn for a step."""

    id: str
    pixels: Pixels
    captions: list[str]
    questions: list[tuple[str, str]]
    takes_text: bool = True


class Augment:
    def __init__(self, config: AugmentConfig) -> None:
        self.config = config
        self.geometry = A.Compose(
            [A.D4(p=1)], additional_targets=_TARGETS, save_applied_params=True
        )
        spread = config.colour
        self.colour = A.Compose(
            [
                A.RandomBrightnessContrast(brightness_limit=spread / 5, contrast_limit=spread),
                A.RandomGamma(gamma_limit=(100 / (1 + spread), 100 * (1 + spread))),
            ]
        )
        kinds = (A.BasicTransform, A.BaseCompose)
        self.extra = [instantiate(x, "data.augment.extra", kinds) for x in config.extra]

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        # albumentations ignores global seeds, and would repeat itself in every loader worker.
        # Seeding a whole pipeline would give all its transforms the same draws.
        for transform in (*self.geometry.transforms, *self.colour.transforms):
            transform.set_random_seed(int(rng.integers(2**31)))
        if self.config.flips:
            sample = self._move(sample)
        if self.config.colour:
            sample = (_look_up if sample.pixels.is_bytes else _recolour)(self.colour, sample)
        for transform in self.extra:
            sample = replace(sample, pixels=sample.pixels.as_floats())
            transform.set_random_seed(int(rng.integers(2**31)))
            try:
                sample = (_warp if moves_pixels(transform) else _recolour)(transform, sample)
            except Exception as error:  # albumentations has errors of its own, and OpenCV's
                name = type(transform).__name__
                raise ChangewiseError(
                    f"data.augment.extra: {name} fails on {sample.id}: {error}\nCheck its settings."
                ) from error
        return sample

    def unchanged(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        """Either date against itself. Without colour jitter the copy is exact, and so cacheable."""
        image = copy = (pixels.before, pixels.after)[rng.integers(2)]
        if self.config.colour:
            tint = np.add(rng.uniform(-1, 1), rng.uniform(-0.3, 0.3, image.shape[2]))
            gains = (1 + self.config.colour * tint).astype(np.float32)
            moved = _shift(image, *rng.integers(-_MAX_SHIFT, _MAX_SHIFT + 1, 2))
            copy = np.where(np.isnan(image + moved), image, moved) * gains
            copy = _to_bytes(copy) if pixels.is_bytes else copy
        mask = np.where(np.isnan(image[..., 0]), IGNORE, 0).astype(np.uint8)
        before, after = (image, copy)[:: rng.choice((1, -1))]
        return Pixels(before, after, mask)

    def _move(self, sample: Sample) -> Sample:
        """Flip and turn, unless that changes the shape.

        A text that cannot surely follow is left out of this view. The pixels move all the same,
        so that the mask head's samples do not depend on the text.
        """
        pixels = sample.pixels
        moved = self.geometry(**_inputs(pixels))
        if moved["image"].shape != pixels.before.shape:
            return sample
        symmetry = _SYMMETRY_OF[moved["applied_transforms"][0][1]["group_element"]]
        captions = [new for text in sample.captions if (new := rewrite(text, symmetry))]
        rewritten = ((rewrite(q, symmetry), rewrite(a, symmetry)) for q, a in sample.questions)
        questions = [(question, answer) for question, answer in rewritten if question and answer]
        return Sample(sample.id, _pixels(moved), captions, questions)


def moves_pixels(transform: Any) -> bool:
    if isinstance(transform, A.BaseCompose):
        return any(map(moves_pixels, transform.transforms))
    return not isinstance(transform, A.ImageOnlyTransform)


def _recolour(transform: Any, sample: Sample) -> Sample:
    """Each date by a draw of its own."""

    def apply(image: np.ndarray) -> np.ndarray:
        # albumentations clips to [0, 1], so what lies beyond, and NaN, go around it.
        within = np.nan_to_num(image).clip(0, 1)
        return transform(image=within)["image"] + (image - within)

    before, after = apply(sample.pixels.before), apply(sample.pixels.after)
    return replace(sample, pixels=replace(sample.pixels, before=before, after=after))


def _look_up(transform: Any, sample: Sample) -> Sample:
    """As `_recolour`, for uint8 and a transform that treats each value alone."""
    before, after = (
        cv2.LUT(date, _to_bytes(255 * transform(image=_LEVELS)["image"])).reshape(date.shape)
        for date in (sample.pixels.before, sample.pixels.after)
    )
    return replace(sample, pixels=replace(sample.pixels, before=before, after=after))


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)


def _warp(transform: Any, sample: Sample) -> Sample:
    """Both dates and the labels together. Text may be false of the result, so it is left out."""
    transform.add_targets(_TARGETS)
    pixels = _pixels(transform(**_inputs(sample.pixels)))
    if np.array_equal(pixels.before, sample.pixels.before, equal_nan=True):
        return sample
    return Sample(sample.id, pixels, [], [], takes_text=False)


def _inputs(pixels: Pixels) -> dict[str, np.ndarray]:
    labels = {"mask": pixels.mask, "classes": pixels.classes}
    given = {name: label for name, label in labels.items() if label is not None}
    return {"image": pixels.before, "after": pixels.after, **given}


def _pixels(outputs: dict[str, Any]) -> Pixels:
    return Pixels(outputs["image"], outputs["after"], outputs.get("mask"), outputs.get("classes"))


def crop(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """A window of half the height and width. Half the time, it is the most changed of several."""
    assert pixels.mask is not None
    changed = pixels.mask == 1
    tries = 1 if rng.random() < 0.5 else _CROP_TRIES
    windows = [tuple(_span(side, rng) for side in changed.shape) for _ in range(tries)]
    window = max(windows, key=lambda at: np.count_nonzero(changed[at]))
    classes = None if pixels.classes is None else pixels.classes[window]
    return Pixels(pixels.before[window], pixels.after[window], pixels.mask[window], classes)


def _span(side: int, rng: np.random.Generator) -> slice:
    length = min(side, max(_MIN_CROP, side // 2))
    start = rng.integers(side - length + 1)
    return slice(start, start + length)


def _shift(image: np.ndarray, down: int, right: int) -> np.ndarray:
    """Move an image, and repeat its edge into the gap."""
    rows, columns = (
        (np.arange(side) - by).clip(0, side - 1)
        for side, by in zip(image.shape, (down, right), strict=False)
    )
    return image[rows][:, columns]
