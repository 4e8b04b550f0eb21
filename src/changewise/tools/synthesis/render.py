"""Stage 3: objects are blended into the dates. Images are float32 (H, W, C)."""

import numpy as np
from scipy import ndimage

#: How far an object's light moves towards that of its new surroundings.
_RELIGHTING = 0.7
#: The pixels by which two dates of one thing are out of register.
_MISREGISTRATION = 1.0
_GAIN_JITTER = 0.1


def blended(image: np.ndarray, paint: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return image + alpha[..., None] * (paint - image)


def relit(paint: np.ndarray, image: np.ndarray, rim: np.ndarray) -> np.ndarray:
    """`paint` in the light of `image`, as judged on the unchanged `rim` that both show."""
    if not rim.any():
        return paint
    own, other = paint[rim], image[rim]
    return paint + _RELIGHTING * (np.median(other, axis=0) - np.median(own, axis=0))


def seen_again(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same things at another date: a little moved, less sharp, and of another contrast."""
    moved = ndimage.shift(image, (*rng.normal(0, _MISREGISTRATION, 2), 0), order=1, mode="reflect")
    mean = moved.mean(axis=(0, 1))
    return mean + (moved - mean) * np.float32(np.exp(rng.normal(0, _GAIN_JITTER)))
