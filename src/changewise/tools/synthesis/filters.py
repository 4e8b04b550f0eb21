"""Small image operations on float32 (H, W) or (H, W, C) arrays, with any number of bands."""

import cv2
import numpy as np

#: A blur wider than this is done on a smaller copy.
_WIDE = 4


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    if image.ndim == 3 and image.shape[-1] > 4:
        return np.dstack([blur(band, sigma) for band in np.moveaxis(image, -1, 0)])
    values, side = np.ascontiguousarray(image, np.float32), len(image)
    if sigma <= _WIDE:
        return cv2.GaussianBlur(values, (0, 0), sigma).reshape(image.shape)
    small = max(2, round(2 * side / sigma))
    values = cv2.resize(values, (small, small), interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(values, (0, 0), 2), (side, side)).reshape(image.shape)


def detail(image: np.ndarray) -> np.ndarray:
    """The (H, W) structure of an image's brightness, without its broad shading."""
    grey = image.mean(axis=-1)
    return grey - blur(grey, 6)


def fill_in(image: np.ndarray, known: np.ndarray, sigma: float) -> np.ndarray:
    """Blur the `known` pixels alone, and let them spread over the rest, which tends to 0."""
    weight, filled = known[..., None].astype(np.float32), np.zeros_like(image)
    for width in (len(image) / 8, sigma):
        filled = (blur(image * weight, width) + 0.02 * filled) / (blur(weight, width) + 0.02)
    return filled


def grown(region: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(region.astype(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)) > 0


def interior(region: np.ndarray) -> np.ndarray:
    """Without the edge, where labels are least sure."""
    return ~grown(~region, 2)


def sample(image: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Read (H, W, C) at (H, W, 2) coordinates, column first. Cubic, to keep it sharp."""
    bands = (np.ascontiguousarray(band) for band in np.moveaxis(image, -1, 0))
    edge = {"borderMode": cv2.BORDER_REFLECT}
    return np.dstack([cv2.remap(band, at, None, cv2.INTER_CUBIC, **edge) for band in bands])


def sample_nearest(values: np.ndarray, at: np.ndarray) -> np.ndarray:
    nearest = np.rint(at).astype(np.intp).clip(0, len(values) - 1)
    return values[nearest[..., 1], nearest[..., 0]]


def shifted(image: np.ndarray, by: np.ndarray) -> np.ndarray:
    rows, columns = np.indices(image.shape[:2])
    return sample(image, (np.dstack([columns, rows]) + by).astype(np.float32))


def standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-6)
