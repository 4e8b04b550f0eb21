from changewise.errors import ChangewiseError
from changewise.inference.model import Model, load
from changewise.inference.result import Result

__version__: str
__all__ = ["ChangewiseError", "Model", "Result", "load"]
