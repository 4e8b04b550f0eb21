"""Finds captions and questions in annotation files whose schema is not known in advance.

`reading` chooses the files and `documents` parses them. `search` walks each one, asking `fields`
what a key means and `scopes` what the surrounding records say. `selection` puts each text on its
pair and leaves out the rejected ones, and `summary` says how all of it was understood.
"""

from changewise.data_modules.annotations.fields import Fields
from changewise.data_modules.annotations.reading import Annotations, read_annotations

__all__ = ["Annotations", "Fields", "read_annotations"]
