"""Bringing a stored run up to the present format as it resumes."""

from collections.abc import Mapping, Sequence
from typing import Any

from changewise.data_modules.config import DataConfig
from changewise.data_modules.mixture import Source


def schedule_in_effect(
    data: DataConfig, checkpoint: Mapping[str, Any], sources: Sequence[Source]
) -> DataConfig:
    """In version 1, `crop_steps` was recorded but passed over for small pairs and for own text."""
    if checkpoint["format_version"] > 1:
        return data
    tiles = (tile for source in sources for tile in source.tiles if tile.has_labels("mask"))
    if checkpoint["blueprint"]["imagery"]["side"] > 128 and any(
        tile.stored_text <= {"rule"} for tile in tiles
    ):
        return data
    return data.model_copy(update={"augment": data.augment.model_copy(update={"crop_steps": 0})})
