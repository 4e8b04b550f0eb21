"""Stage 3: both dates' images, from a background and the patches laid out on it.

Images are float32 (S, S, C). Each patch comes with its donor's `Look`.
"""

from collections.abc import Sequence

import numpy as np

from changewise.tools.synthesis.filters import blur, detail, grown, sample, sample_nearest, shifted
from changewise.tools.synthesis.layout import Patch, coordinates, draw_pose
from changewise.tools.synthesis.looks import Look

Painted = Sequence[tuple[Patch, Look]]
Dates = tuple[np.ndarray, np.ndarray]

#: How far the dates are misregistered, and the ground within a false seam is moved, in pixels.
_MISREGISTRATION, _SEAM_SHIFT = 0.4, 1.5
_GAIN_JITTER = 0.05


def paste(background: np.ndarray, painted: Painted, has_classes: bool) -> Dates:
    """The control: donor pixels with a hard edge, on two dates that are otherwise the same."""
    before, after = background.copy(), background.copy()
    for patch, look in painted:
        region = patch.kinds > 0
        after[region] = sample_nearest(look.square.after, patch.source)[region]
        if has_classes:
            before[region] = sample_nearest(look.square.before, patch.source)[region]
    return before, after


def blend(
    background: np.ndarray,
    exemplar: Look,
    painted: Painted,
    decoy: np.ndarray,
    has_classes: bool,
    rng: np.random.Generator,
) -> Dates:
    """Move the ground to the exemplar's later date, and blend real change into it.

    `decoy` is unchanged ground that gets a seam all the same.
    """
    # The weather lies as the change does, so that a cloud goes on across the shore.
    pose = painted[0][0].pose if painted else coordinates(draw_pose(rng), len(background))
    before, after = background, _later(background, exemplar, pose, rng)
    softness, offset = rng.uniform(0.5, 1.1), background.mean(axis=(0, 1)) - exemplar.earlier
    after = _with_seam(after, decoy, exemplar, softness, rng)
    before = _with_seam(before, np.rot90(decoy, int(rng.integers(4))), exemplar, softness, rng)
    for patch, look in painted:
        paint = sample(look.square.after, patch.source) + exemplar.later - look.later
        paint += rng.uniform(0, 0.5) * exemplar.contrast * offset
        # A class, or a thing that was removed, must be there to see on the first date.
        if has_classes or look.is_removal:
            earlier = sample(look.square.before, patch.source)
            earlier += exemplar.earlier - look.earlier + offset / 2
            before = mixed(before, earlier, patch.kinds > 0, softness)
        else:
            swapped = detail(background) - sample(look.structure[..., None], patch.source)[..., 0]
            paint += swapped[..., None] * look.through
        after = mixed(after, paint, patch.kinds > 0, softness)
    return _captured(before, rng), _captured(after, rng)


def draw_decoy(shapes: np.ndarray, changed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Real shapes of change, on ground that does not change."""
    return sample_nearest(shapes, coordinates(draw_pose(rng), len(shapes))) & ~grown(changed, 3)


def mixed(image: np.ndarray, paint: np.ndarray, region: np.ndarray, softness: float) -> np.ndarray:
    """The one seam, for true change and for decoys. It leans outwards, to keep thin shapes."""
    alpha = np.minimum(1.3 * blur(region, softness), 1)[..., None]
    return image + alpha * (paint - image)


def _later(
    background: np.ndarray, look: Look, pose: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The same ground in another season, light and weather, and slightly misregistered."""
    ground, bands = shifted(background, rng.normal(0, _MISREGISTRATION, 2)), len(look.mixing)
    # A regression alone would wash the image out, by as much as it fails to explain.
    plain = look.contrast * np.eye(bands, dtype=np.float32)
    mixing = look.mixing + (rng.uniform(0.15, 0.6) + 0.3 * look.grain) * (plain - look.mixing)
    later = look.later + (ground - look.earlier) @ mixing
    weather = rng.uniform(0.7, 1) * sample(look.weather, pose)
    # Where little is left unchanged, that little is half change itself, and is trusted less.
    doubt = rng.uniform(0, 0.4) * float((look.square.kinds > 0).mean()) ** 2
    later += weather + _crops(ground, look.scatter, rng)
    return later + doubt * (ground - later)


def _crops(ground: np.ndarray, scatter: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random smooth function of colour, so that each field turns a shade of its own."""
    smooth, bands = blur(ground, 1), len(scatter)
    colour = (smooth - smooth.mean(axis=(0, 1))) / (smooth.std(axis=(0, 1)) + 0.01)
    directions = rng.normal(0, 1 / np.sqrt(bands), (bands, 3)).astype(np.float32)
    waves = np.sin(colour @ directions + rng.uniform(0, 2 * np.pi, 3).astype(np.float32))
    return waves @ np.stack([0.7 * _shade(scatter, rng) for _ in range(3)])


def _shade(scatter: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mostly lighter or darker, and a little of another hue."""
    return (scatter * (rng.normal() + rng.normal(0, 0.3, len(scatter)))).astype(np.float32)


def _with_seam(
    image: np.ndarray, region: np.ndarray, look: Look, softness: float, rng: np.random.Generator
) -> np.ndarray:
    paint = shifted(image, rng.normal(0, _SEAM_SHIFT, 2)) + 0.6 * _shade(look.scatter, rng)
    return mixed(image, paint, region, softness)


def _captured(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gain, sharpness and noise of its own, over pasted and original pixels alike."""
    fine = image - blur(image, 0.8)
    noise = rng.standard_normal((*image.shape[:2], 1), np.float32) * rng.uniform(0, 0.3)
    gains = np.exp(rng.normal(0, _GAIN_JITTER) + rng.normal(0, _GAIN_JITTER / 3, image.shape[-1]))
    return gains.astype(np.float32) * (image + rng.uniform(-0.4, 0.3) * fine + noise * fine.std())
