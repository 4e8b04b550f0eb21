"""What every architecture's `model` section has."""

from collections.abc import Collection
from pathlib import Path
from typing import Self

from pydantic import Field

from changewise.models.text.vocabulary import Vocabulary
from changewise.records import TASKS, Task
from changewise.settings import Settings


class ModelConfig(Settings):
    """The `model` section. A head's settings stand under its task's name; null leaves it out."""

    architecture: str
    vocabulary_size: int = Field(ge=256)

    @property
    def tasks(self) -> tuple[Task, ...]:
        return tuple(task for task in TASKS if getattr(self, task, None) is not None)

    @property
    def needs_vocabulary(self) -> bool:
        return "caption" in self.tasks

    def sized_for(
        self,
        captions: Collection[str],
        answers: Collection[str],
        vocabulary: Vocabulary | None,
    ) -> Self:
        """This config, with any open limit on length set so that none of these texts is cut."""
        return self

    def starting_file(self) -> Path | None:
        """The file of weights that only a fresh run reads, downloaded if need be."""
        return None


class MaskModelConfig(ModelConfig):
    vocabulary_size: int = Field(256, exclude=True)
