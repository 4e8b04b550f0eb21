"""Bringing a run of format version 1 up to the present as it resumes."""

from collections.abc import Mapping, Sequence
from typing import Any

from changewise.config.schema import RunConfig
from changewise.data_modules.config import DataConfig
from changewise.data_modules.mixture import Mixture, WeightedTiles
from changewise.evaluation.fingerprints import fingerprint
from changewise.training.resuming import other_pairs


def before_loading(config: RunConfig) -> RunConfig:
    """A run with no text head took random windows of large scenes, as one with no subject does."""

    def bare(data: DataConfig) -> DataConfig:
        return data.model_copy(update={"subject": None})

    if config.model.tasks != ("mask",):
        return config
    mix = {key: bare(data) for key, data in config.mix.items()}
    return config.model_copy(update={"data": bare(config.data), "mix": mix})


def check_pairs(
    checkpoint: Mapping[str, Any], data: Mixture, sources: Sequence[WeightedTiles]
) -> None:
    """Only samples of the images were recorded, with no order of the dates, and no labels."""
    may_lose = any(dataset.config.skip_problems for dataset in data.datasets)
    for split, earlier in checkpoint["pairs"].items():
        found = fingerprint(sources[-1].tiles if split == "synthetic" else data.split(split))
        if found != earlier and not (may_lose and all(earlier.get(k) == found[k] for k in found)):
            raise other_pairs(split, data)


def after_loading(
    config: RunConfig,
    checkpoint: Mapping[str, Any],
    sources: Sequence[WeightedTiles],
    epoch_size: int,
) -> RunConfig:
    """An epoch counted synthetic pairs. Small pairs and those with own text had no crop steps."""
    tiles = [tile for source in sources for tile in source.tiles]
    if epochs := config.trainer.max_epochs:
        longer = {"max_epochs": epochs * (len(tiles) / epoch_size)}
        config = config.model_copy(update={"trainer": config.trainer.model_copy(update=longer)})
    if checkpoint["blueprint"]["imagery"]["side"] > 128 and any(
        tile.stored_text <= {"rule"} for tile in tiles if tile.has_labels("mask")
    ):
        return config
    augment = config.data.augment.model_copy(update={"crop_steps": 0})
    return config.model_copy(update={"data": config.data.model_copy(update={"augment": augment})})
