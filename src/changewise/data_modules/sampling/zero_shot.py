"""Each date's main land cover, as an image-text model labels it with no training."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from changewise.console import track
from changewise.data_modules.config import TextConfig
from changewise.data_modules.sampling.sources import WeightedTiles
from changewise.data_modules.sampling.tiles import Tile
from changewise.errors import ChangewiseError
from changewise.models.image_text import Encoder

log = logging.getLogger(__name__)

_PROMPTS = ("a satellite image of {}", "an aerial photo of {}", "land covered by {}, from above")
#: The share of the images that get a label: those whose best cover leads by the most.
_KEPT = 0.5


def with_covers(sources: Sequence[WeightedTiles], config: TextConfig) -> list[WeightedTiles]:
    assert config.labeller is not None
    encoder = Encoder(config.labeller, "data.text.labeller")
    prompts = ([prompt.format(cover) for prompt in _PROMPTS] for cover in config.covers)
    covers = np.stack([encoder.texts(texts).mean(axis=0) for texts in prompts])
    log.info("Labelling the training images' land cover with %s", config.labeller)
    labelled = []
    for source in sources:
        pairs = (_pictures(tile) for tile in track(source.tiles, "Labelling land cover"))
        labels = _labels(np.stack([encoder.images(pair) @ covers.T for pair in pairs]), config)
        # A tile that training crops anew each time may not show what was labelled.
        tiles = [
            tile if tile.crop_area and tile.window else replace(tile, covers=(before, after))
            for tile, (before, after) in zip(source.tiles, labels, strict=True)
        ]
        labelled.append(replace(source, tiles=tiles))
    return labelled


def _pictures(tile: Tile) -> list[np.ndarray]:
    pixels = tile.read()
    if (bands := pixels.before.shape[-1]) != 3:
        raise ChangewiseError(
            f"data.text.zero_shot needs red, green and blue, and these images have {bands} bands. "
            "Choose three with data.bands, or set data.text.zero_shot=0."
        )
    dates = pixels.before, pixels.after
    return [(255 * np.nan_to_num(date).clip(0, 1)).round().astype(np.uint8) for date in dates]


def _labels(similarities: np.ndarray, config: TextConfig) -> list[list[str | None]]:
    """Map (tiles, dates, covers) to a cover or None for each tile and date."""
    ranked = np.sort(similarities, axis=-1)
    leads = ranked[..., -1] - ranked[..., -2]
    names = np.array(config.covers, object)[similarities.argmax(axis=-1)]
    return np.where(leads >= np.quantile(leads, 1 - _KEPT), names, np.array(None)).tolist()
