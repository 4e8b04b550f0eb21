"""What the held-out protocol needs from a language baseline."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from changewise.data_modules.mixture import Mixture
from changewise.data_modules.sampling.tiles import Tile
from changewise.errors import ChangewiseError
from changewise.evaluation.config import EvaluationConfig
from changewise.evaluation.fingerprints import Fingerprint
from changewise.evaluation.held_out import Evaluation, evaluate
from changewise.models.base import ChangeModel, Outputs
from changewise.models.precision import Hardware
from changewise.models.visual_tokens import Visual
from changewise.records import Prediction, Task

TEXT_TASKS: tuple[Task, ...] = ("caption", "qa")
_MODELS_OWN = ("parameters", "gmacs", "pairs_per_second", "beams")


class Baseline(ChangeModel):
    """Stands in for a model, so it meets the same controls, and sees only pixels and wordings.

    `seen` holds the pairs that it was fitted on, and `about` adds to the summary.
    """

    name: ClassVar[str]

    def __init__(self, data: Mixture, tasks: Collection[Task]) -> None:
        nn.Module.__init__(self)  # it has no config, and normalises nothing
        self.tasks, self.legend = tuple(t for t in TEXT_TASKS if t in tasks), data.legend
        self.caption_head = self.qa_head = None
        self.seen: dict[str, Fingerprint] = {}
        self.about: dict[str, Any] = {}

    @abstractmethod
    def say(
        self, before: Tensor, after: Tensor, questions: Sequence[Sequence[str]], threshold: float
    ) -> list[Prediction]:
        """Each pair's caption and answers. `questions` has a row for every pair."""

    @abstractmethod
    def notes(self) -> list[str]:
        """What the scores are of. This is read after the last pair."""

    def encode(
        self, before: Tensor, after: Tensor, for_text: bool = True
    ) -> tuple[Outputs, Visual | None]:
        return Outputs(), None

    def predict(
        self,
        before: Tensor,
        after: Tensor,
        questions: Sequence[Sequence[str]] = (),
        beams: int = 1,
        threshold: float = 0.5,
    ) -> list[Prediction]:
        return self.say(before, after, questions or [()] * len(before), threshold)

    def score(
        self,
        data: Mixture,
        split: str,
        config: EvaluationConfig,
        hardware: Hardware,
        limit: int | None = None,
    ) -> Evaluation:
        """As `evaluate` scores a model, less what would only describe this stand-in."""
        if "mask" not in self.tasks:  # nothing to tune, and nothing to gain from a GPU
            config = config.model_copy(update={"threshold": 0.5})
            hardware = Hardware.choose("cpu", "fp32")
            self.about |= {"threshold": None, "views": None, "hardware": None}
        result = evaluate(self, data, split, config, hardware, self.seen, {}, limit)
        assert result is not None
        notes, whole = self.notes(), len(data.split(split))
        if limit and limit < whole:
            notes.append(f"A sample of {limit:,} of {whole:,} pairs is scored.")
        result.results.notes += notes
        result.summary["notes"] += notes
        result.summary |= {"baseline": self.name, **dict.fromkeys(_MODELS_OWN), **self.about}
        return result


def training_tiles(data: Mixture, tasks: Collection[Task], name: str) -> list[Tile]:
    """The training tiles that have text for one of `tasks`."""
    wanted = [task for task in TEXT_TASKS if task in tasks]
    if tiles := [
        tile for tile in data.splits.get("train", ()) if any(map(tile.has_labels, wanted))
    ]:
        return tiles
    raise ChangewiseError(
        f"The {name} baseline is fitted on the training split, and the {data.name} data has no "
        f"training pair with {' or '.join(wanted)} labels. Choose other data or another baseline."
    )
