from changewise.config.api import compose
from changewise.data_modules.module import DataModule
from changewise.errors import ChangewiseError
from changewise.inference.model import Model, load
from changewise.inference.result import Result
from changewise.inference.series import Series
from changewise.training.module import TrainingModule

__version__: str
__all__ = [
    "ChangewiseError",
    "DataModule",
    "Model",
    "Result",
    "Series",
    "TrainingModule",
    "compose",
    "load",
]
