"""Building a model from plain data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat

from changewise.language.asking.scope import Scope
from changewise.models.base import ChangeModel, ModelConfig, Normalisation
from changewise.models.configs import find_architecture, parse_model_config
from changewise.models.precision import Hardware
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import Legend
from changewise.settings import Settings


class Imagery(Settings):
    """The longest side that training saw at one time, and the usual pixel size in metres.

    `bands`, `scales` and `offsets` are what most training files declared for each of their bands.
    `dark` is the level at which most images began, unless they were 8-bit.
    """

    side: int = Field(gt=0)
    resolution: PositiveFloat | None
    bands: list[str] | None = None
    scales: list[float] = Field(default_factory=list)
    offsets: list[float] = Field(default_factory=list)
    dark: float | None = None


class Decoding(Settings):
    """How logits become a mask and text. A threshold to be tuned has the default until then."""

    threshold: float = Field(default=0.5, gt=0, lt=1)
    beams: int = Field(default=1, ge=1, le=16)
    views: Literal[1, 2, 4, 8] = 1


@dataclass(frozen=True)
class Blueprint:
    """All that a model is built from, short of its trained tensors."""

    config: ModelConfig
    normalisation: Normalisation
    vocabulary: Vocabulary | None
    legend: Legend | None = None
    imagery: Imagery | None = None
    scope: Scope | None = None

    def build(self, hardware: Hardware | None = None) -> ChangeModel:
        """With no `hardware`, it stays on the CPU, in the formats that it was loaded in."""
        model_class = find_architecture(self.config.architecture, "Model").Model
        model: ChangeModel = model_class(
            self.config, self.normalisation, self.vocabulary, self.legend
        )
        return model.to_hardware(hardware) if hardware else model

    def to_plain(self) -> dict[str, Any]:
        return {
            "model": self.config.model_dump(mode="json"),
            "normalisation": self.normalisation.model_dump(),
            "vocabulary": self.vocabulary.serialised if self.vocabulary else None,
            "legend": asdict(self.legend) if self.legend else None,
            "imagery": self.imagery.model_dump() if self.imagery else None,
            "scope": self.scope.model_dump() if self.scope else None,
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        legend, imagery = plain["legend"], plain["imagery"]
        return cls(
            parse_model_config(plain["model"]),
            Normalisation.parse(plain["normalisation"], "normalisation"),
            Vocabulary(plain["vocabulary"]) if plain["vocabulary"] else None,
            Legend(tuple(legend["names"]), legend["per_date"]) if legend else None,
            Imagery.parse(imagery, "imagery") if imagery else None,
            Scope.parse(scope, "scope") if (scope := plain.get("scope")) else None,
        )
