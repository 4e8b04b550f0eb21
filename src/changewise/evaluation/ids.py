"""Telling which reference a prediction's id means, whatever folder or extension it carries."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from changewise.data_modules.annotations.references import is_image_path
from changewise.data_modules.layouts.names import fold
from changewise.evaluation.reference_files import split_in
from changewise.records import Pair, Task


class IdIndex:
    """The ids of one split's captioned pairs or questions, under each of their spellings."""

    def __init__(self, pairs: Sequence[Pair], task: Task, split: str) -> None:
        self.split = split
        names = _caption_names(pairs, split) if task == "caption" else _question_names(pairs, split)
        self.ids = dict.fromkeys(names)
        # A spelling belongs to those that rank it highest: an id outranks another's file name.
        ranked: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for name, spellings in names.items():
            for rank, spelling in enumerate(spellings):
                ranked["/".join(_parts(spelling))][rank].add(name)
        self._owners = {spelling: ranks[min(ranks)] for spelling, ranks in ranked.items()}

    def find(self, name: str) -> set[str]:
        """The ids that fit the longest ending of `name`. Several mean that it is ambiguous."""
        if name in self.ids:
            return {name}
        parts = _parts(name)
        if self.split and split_in(name) not in (None, self.split.rstrip("2")):
            return self._owners.get("/".join(parts), set())
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        found = next((self._owners[ending] for ending in endings if ending in self._owners), set())
        # Numbers restart in each split, so val/1 is not test/1.
        split = split_in(name)
        return {
            key for key in found if self.split or split is None or split_in(key) in (None, split)
        }


def _caption_names(pairs: Sequence[Pair], split: str) -> Mapping[str, list[str]]:
    names = {}
    for pair in pairs:
        short, last = pair.id.removeprefix(f"{split}/"), re.split(r"[\\/]", pair.id)[-1]
        files = [f"{file.parent.name}/{file.name}" for file in (pair.before, pair.after)]
        names[pair.id] = [pair.id, short, f"{split}_{short}", last, *files, pair.before.name]
    return names


def _question_names(pairs: Sequence[Pair], split: str) -> Mapping[str, list[str]]:
    names = {}
    for pair in pairs:
        for number, question in enumerate(pair.questions, start=1):
            place = f"{pair.id.removeprefix(f'{split}/')}/q{number}"
            short = question.id.removeprefix(f"{split}/")
            names[question.id] = [question.id, short, place, f"{split}_{place}"]
    return names


def _parts(name: str) -> list[str]:
    """A path without case or extension, and a number without what spreadsheets add or drop."""
    name = fold(name.strip())
    parts = re.split(r"[\\/]+", name.rpartition(".")[0] if is_image_path(name) else name)
    return [re.sub(r"^0*(\d+)(?:\.0)?$", r"\1", part) for part in parts]
