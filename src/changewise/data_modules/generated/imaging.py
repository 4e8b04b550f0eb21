"""Photographing a plan twice, under a different sun, air and sensor noise each time."""

import cv2
import numpy as np

from changewise.data_modules.generated.plan import Cover, Plan
from changewise.data_modules.generated.surfaces import Surface, Terrain

_HAZE = np.array((0.72, 0.76, 0.82))


def photograph(plan: Plan, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The before and after images, each (size, size, 3) RGB bytes."""
    terrain = Terrain(plan, size, rng)
    images = []
    for covers, greenness in zip(plan.covers(size), plan.greenness, strict=True):
        colour, height = _assemble(covers, terrain.surfaces(greenness))
        light = _sunlight(height, rng) * _banks(covers) * (1 + 0.025 * terrain.noise(3))
        images.append(_sense(colour * cv2.merge([light] * 3), rng))
    return images


def _assemble(covers: np.ndarray, surfaces: dict[Cover, Surface]) -> tuple[np.ndarray, np.ndarray]:
    colour = np.zeros((*covers.shape, 3), np.float32)
    height = np.zeros(covers.shape, np.float32)
    for cover, surface in surfaces.items():
        inside = (covers == cover.value).view(np.uint8)
        cv2.copyTo(surface.colour, inside, colour)
        if surface.height is not None:
            cv2.copyTo(surface.height, inside, height)
    return colour, height


def _sunlight(height: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Brighter slopes that face the sun, and shadows behind whatever stands up."""
    bearing = rng.uniform(0, 2 * np.pi)
    reach = rng.uniform(0.006, 0.014) * len(height) * np.array([np.cos(bearing), np.sin(bearing)])
    near, far = _shift(height, reach / 2), _shift(height, reach)
    shadow = np.clip(np.maximum(near - 0.1, far - 0.25) - height, 0, 0.5)
    return 1 - 0.9 * shadow + 0.6 * np.clip(height - near, -0.15, 0.15)


def _shift(image: np.ndarray, offset: np.ndarray) -> np.ndarray:
    move = np.column_stack([np.eye(2), offset])
    return cv2.warpAffine(image, move, image.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


def _banks(covers: np.ndarray) -> np.ndarray:
    """Paler shallows along the inside of every shore."""
    water = (covers == Cover.WATER.value).astype(np.float32)
    reach = len(covers) // 64 * 2 + 1
    return 1 + 0.7 * water * (1 - cv2.blur(water, (reach, reach)))


def _sense(radiance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Exposure, colour cast, haze, lens blur and noise."""
    gain = rng.uniform(0.85, 1.15) * rng.uniform(0.96, 1.04, 3)
    haze = rng.uniform(0, 0.42) ** 2
    response = 255 * np.column_stack([np.diag(gain * (1 - haze)), _HAZE * haze])
    blur = rng.uniform(0.35, 0.5) + len(radiance) / 2000
    image = cv2.GaussianBlur(cv2.transform(radiance, response), (3, 3), blur)
    image += (rng.random(image.shape, np.float32) - 0.5) * rng.uniform(3, 9)
    return np.clip(image, 0, 255).astype(np.uint8)
