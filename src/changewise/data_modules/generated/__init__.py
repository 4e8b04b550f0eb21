"""Built-in before/after scenes with exact masks and true text, for demos and tests.

`plan` decides what is where, `surfaces` and `imaging` draw it, `captions` and `questions`
describe it, and `folder` writes it all in JL1's layout.
"""

from changewise.data_modules.generated.folder import GENERATOR_VERSION, MARKER, write_scenes

__all__ = ["GENERATOR_VERSION", "MARKER", "write_scenes"]
