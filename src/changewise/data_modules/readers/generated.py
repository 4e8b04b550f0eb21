"""The built-in scenes, drawn once into a folder under `data.root` and then read as JL1 is.

They show fields, buildings, roads, trees and water, with seven kinds of change. Lighting and season
differ too, and are not change. About one pair in seven is unchanged. Rules write captions, and
questions of all eight JL1 types. Scores on these scenes show that training works, and say nothing
about real imagery.
"""

from collections.abc import Collection

from pydantic import Field, NonNegativeInt

from changewise.data_modules.config import DataConfig
from changewise.data_modules.readers.jl1 import read_generated
from changewise.records import Corpus, Task


class Config(DataConfig):
    train: int = Field(ge=2)
    test: int = Field(ge=1)
    size: int
    seed: NonNegativeInt


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    from changewise.data_modules.generated import GENERATOR_VERSION, write_scenes  # slow to import

    name = f"{config.size}px-{config.train}+{config.test}-seed{config.seed}-v{GENERATOR_VERSION}"
    folder = config.root / name
    write_scenes(folder, train=config.train, test=config.test, size=config.size, seed=config.seed)
    return read_generated(folder, tasks)
