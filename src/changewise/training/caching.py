"""Whether a run can use the feature cache, and how much room it would take."""

import logging
from collections.abc import Iterator

from changewise.config.schema import RunConfig
from changewise.data_modules.mixture import Mixture
from changewise.errors import SharedError
from changewise.models.base import ChangeModel
from changewise.models.encoder import Encoder
from changewise.models.precision import Hardware
from changewise.training.feature_cache import FeatureCache

log = logging.getLogger(__name__)

_VIEWS = 8  # flips and quarter turns


def attach_cache(model: ChangeModel, config: RunConfig, data: Mixture, hardware: Hardware) -> None:
    """Let the model's encoder look its features up, if the same images will come again."""
    encoder, settings = getattr(model, "encoder", None), config.cache
    if settings.enabled is False:
        return
    if not (isinstance(encoder, Encoder) and encoder.is_frozen):
        if settings.enabled is True:
            raise SharedError(
                "cache.enabled=true needs the joint model with model.encoder.tune=frozen. "
                "Set that, or cache.enabled=auto."
            )
        return
    if obstacles := " ".join(_obstacles(config, data)):
        if settings.enabled is True:
            raise SharedError(f"cache.enabled=true, but no image would come twice. {obstacles}")
        log.info("The encoder is frozen, but its features are not cached. %s", obstacles)
        return
    if settings.enabled == "auto" and hardware.device.type != "cpu":
        log.info("A GPU may encode faster than it reads a cache. cache.enabled=true tries one.")
        return
    precision = str(hardware.dtype)
    encoder.cache = FeatureCache(encoder, settings.root, settings.max_gb * 1e9, precision)
    log.info(
        "Caching the encoder's features in %s: %.2g GB for every view of every pair, "
        "and at most cache.max_gb=%g in all",
        settings.root, _bytes_needed(encoder, config, data) / 1e9, settings.max_gb,
    )  # fmt: skip


def _obstacles(config: RunConfig, data: Mixture) -> Iterator[str]:
    if config.data.augment.colour:
        yield "Colour jitter makes each image new: set data.augment.colour=0."
    if config.data.augment.extra:
        yield "Further augmentation makes each image new: set data.augment.extra=[]."
    if config.data.augment.crop_steps and "mask" in config.model.tasks:
        yield "Crop steps take random crops: set data.augment.crop_steps=0."
    if any(tile.window and tile.crop_area for tile in data.split("train")):
        yield "Random crops make each image new: raise data.crop to the images' size, or tile them."


def _bytes_needed(encoder: Encoder, config: RunConfig, data: Mixture) -> float:
    views = {"train": _VIEWS if config.data.augment.flips else 1, "val": 1}
    patches = 0.0
    for dataset in data.datasets:
        for split, count in views.items():
            for tile in dataset.splits.get(split, ()):
                _, _, height, width = tile.window or dataset.scan.extent(tile.pair)
                patches += count * height * width / encoder.stride**2
    maps = len(encoder.indices) + len(encoder.deep)
    dates = bytes_a_value = 2
    return patches * dates * maps * encoder.backbone.width * bytes_a_value
