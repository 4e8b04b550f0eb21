"""Which reference a prediction's id means, and which ids the predictions lack, add or repeat."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from changewise.data_modules.files.folders import IMAGE_SUFFIXES, SPLIT_NAMES, name_some
from changewise.data_modules.layouts.names import fold
from changewise.errors import ChangewiseError
from changewise.records import Pair, Task

_SHOWN = 12


class IdIndex:
    """The ids of one split's captioned pairs or questions, under each of their spellings."""

    def __init__(self, pairs: Sequence[Pair], task: Task, split: str) -> None:
        self.split = split
        spellings = dict(entry for pair in pairs for entry in _spellings(pair, task, split))
        self.ids = dict.fromkeys(spellings)
        # A spelling belongs to those that rank it highest: an id outranks another's file name.
        ranked: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for name in self.ids:
            for rank, spelling in enumerate(spellings[name]):
                ranked["/".join(_parts(spelling))][rank].add(name)
        self._owners = {spelling: ranks[min(ranks)] for spelling, ranks in ranked.items()}

    def find(self, name: str) -> set[str]:
        """The ids that fit the longest ending of `name`. Several mean that it is ambiguous."""
        if name in self.ids:
            return {name}
        parts, split = _parts(name), split_in(name)
        if self.split and split not in (None, self.split.rstrip("2")):
            return self._owners.get("/".join(parts), set())
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        found = next((self._owners[ending] for ending in endings if ending in self._owners), set())
        if self.split or split is None:
            return found
        # Numbers restart in each split, so val/1 is not test/1.
        return {key for key in found if split_in(key) in (None, split)}


def split_in(name: str) -> str | None:
    """The split that an id such as test/7 or data/val/A/7.png shows in its folders."""
    parents = re.split(r"[\\/]+", name.lower())[-3:-1]
    return next(filter(None, map(SPLIT_NAMES.get, reversed(parents))), None)


def coverage_notes(
    source: Path,
    noun: str,
    matched: int,
    missing: Collection[str],
    extra: Collection[str],
    duplicates: Collection[str],
    allow_missing: bool,
) -> list[str]:
    """Stop where a score would mislead, and otherwise give the caveats that it must carry."""
    if duplicates:
        raise ChangewiseError(
            f"{source} has duplicate or ambiguous ids: {name_some(duplicates, _SHOWN)}. "
            "Keep one prediction for each, named as its reference is."
        )
    if not matched:
        raise ChangewiseError(
            f"No id in {source} has a reference. It has {name_some(extra) or 'none'}, and the "
            f"references have {name_some(missing)}. Check the two paths, the split and the names."
        )
    lacking = f"Missing predictions for {len(missing):,} of {matched + len(missing):,} {noun}: "
    lacking += f"{name_some(missing, _SHOWN)}."
    spare = f"Extra predictions, with no reference ({len(extra):,}): {name_some(extra, _SHOWN)}."
    notes = [spare] if extra else []
    if missing and not allow_missing:
        advice = f"Add them to {source}, or score the rest with --allow-missing."
        raise ChangewiseError("\n".join([f"{lacking} {advice}", *notes]))
    if missing:
        notes.insert(0, f"{lacking} Scores cover the rest, and do not compare with full-set ones.")
    return notes


def _spellings(pair: Pair, task: Task, split: str) -> Iterator[tuple[str, list[str]]]:
    """The pair's id, or each question's, with the names that it goes by, the surest first."""
    short = pair.id.removeprefix(f"{split}/")
    if task == "caption":
        last = re.split(r"[\\/]", pair.id)[-1]
        files = [f"{file.parent.name}/{file.name}" for file in (pair.before, pair.after)]
        yield pair.id, [pair.id, short, f"{split}_{short}", last, *files, pair.before.name]
        return
    for number, question in enumerate(pair.questions, start=1):
        own, place = question.id, f"{short}/q{number}"
        yield own, [own, own.removeprefix(f"{split}/"), place, f"{split}_{place}"]


def _parts(name: str) -> list[str]:
    """A path without case or extension, and a number without what spreadsheets add or drop."""
    name = fold(name.strip())
    parts = re.split(r"[\\/]+", name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name)
    return [re.sub(r"^0*(\d+)(?:\.0)?$", r"\1", part) for part in parts]
