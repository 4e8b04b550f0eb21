"""Bringing a run of format version 1 up to the present as it resumes."""

from collections.abc import Mapping
from typing import Any

from changewise.config.schema import RunConfig
from changewise.data_modules.module import DataModule


def before_loading(config: RunConfig) -> RunConfig:
    # Adam trained a language model's adapters below rank 16, and the optimiser's state is Adam's.
    adapters = getattr(getattr(config.model, "qa", None), "lora", None)
    if adapters and adapters.rank < 16:
        config = config.changed("optimizer", muon=["heads"])
    if config.model.tasks != ("mask",):
        return config
    # A run with no text head took random windows of large scenes, as one with no subject does.
    mix = {key: data.model_copy(update={"subject": None}) for key, data in config.mix.items()}
    return config.changed("data", subject=None).model_copy(update={"mix": mix})


def after_loading(data: DataModule, checkpoint: Mapping[str, Any]) -> RunConfig:
    """An epoch counted synthetic pairs. Small pairs and those with own text had no crop steps."""
    config, tiles = data.config, [tile for source in data.sources for tile in source.tiles]
    if epochs := config.trainer.max_epochs:
        config = config.changed("trainer", max_epochs=epochs * (len(tiles) / data.epoch_size))
    if checkpoint["blueprint"]["imagery"]["side"] > 128 and any(
        tile.stored_text <= {"rule"} for tile in tiles if tile.has_labels("mask")
    ):
        return config
    return config.changed("data", augment=config.data.augment.model_copy(update={"crop_steps": 0}))
