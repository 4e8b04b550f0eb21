"""The `evaluation` section of the config."""

from typing import Annotated, Literal

from pydantic import Field

from changewise.settings import Settings


class EvaluationConfig(Settings):
    beams: int = Field(ge=1, le=16)
    threshold: Annotated[float, Field(gt=0, lt=1)] | Literal["tune"]
    views: Literal[1, 2, 4, 8] = 1
    resamples: int = Field(ge=0, le=100_000)
    meteor: bool
    similarity: bool | str
