"""Outlines in scene units, where the scene is 1 x 1, so that a plan holds at any image size."""

from collections.abc import Iterable
from typing import Literal

import cv2
import numpy as np

Shape = Literal["blob", "block", "strip"]

_SUBPIXEL_BITS = 4


def rotation(angle: float) -> np.ndarray:
    """The matrix that turns rows of (x, y) by `angle`."""
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def outline(shape: Shape, area: float, angle: float, rng: np.random.Generator) -> np.ndarray:
    """An (N, 2) polygon of about `area` around the origin, its long axis at `angle`."""
    if shape == "strip":
        length = np.clip(area / rng.uniform(0.035, 0.055), np.sqrt(5 * area), 1.3)
        points = ribbon(length, area / length, rng)
    else:
        stretch = rng.uniform(1.0, 1.35)
        unit = _blob(rng) if shape == "blob" else _block(rng)
        points = unit * np.sqrt(area) * (stretch, 1 / stretch)
    return points @ rotation(angle)


def ribbon(length: float, width: float, rng: np.random.Generator, bend: float = 0.02) -> np.ndarray:
    """A gently winding band along the x axis."""
    x = np.linspace(-length / 2, length / 2, 32)
    y = rng.uniform(0, bend) * np.sin(x * rng.uniform(3, 7) + rng.uniform(0, 2 * np.pi))
    banks = np.stack([x, y - width / 2], axis=1), np.stack([x, y + width / 2], axis=1)
    return np.concatenate([banks[0], banks[1][::-1]])


def fill(polygons: Iterable[np.ndarray], size: int) -> np.ndarray:
    """The union of polygons as a boolean (size, size) mask."""
    canvas = np.zeros((size, size), np.uint8)
    for polygon in polygons:
        corners = np.round((polygon * size - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(canvas, [corners], (1,), shift=_SUBPIXEL_BITS)
    return canvas.view(bool)


def _blob(rng: np.random.Generator) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)[:, None]
    waves = np.arange(2, 10)
    heights = rng.normal(0, 0.25, len(waves)) / waves
    ripple = (heights * np.sin(waves * angles + rng.uniform(0, 2 * np.pi, len(waves)))).sum(1)
    radius = np.exp(ripple)[:, None] / np.sqrt(np.pi)
    return radius * np.hstack([np.cos(angles), np.sin(angles)])


def _block(rng: np.random.Generator) -> np.ndarray:
    """A square, or one with a corner cut out."""
    x, y = rng.uniform(0.0, 0.3, 2) if rng.random() < 0.5 else (0.5, 0.5)
    corners = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, y), (x, y), (x, 0.5), (-0.5, 0.5)])
    return corners * rng.choice((-1, 1), 2)
