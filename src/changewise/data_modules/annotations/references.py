"""Working out which pair a file name, path or number in an annotation stands for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from changewise.data_modules.files.folders import IMAGE_SUFFIXES, SPLIT_NAMES
from changewise.records import Pair

_NUMBER = re.compile(r"\d{1,18}(?:\.0)?")
_DATE_SUFFIX = re.compile(r"[_-](?:a|b|t1|t2|pre|post|before|after|label|mask)$")


class Certainty(IntEnum):
    """How surely a value names an image. A record's surest value is the one used."""

    ID = 1  # under "id" or as a key, where it may count records instead
    IMAGE_ID = 2
    FILE = 3
    KNOWN = 4


class Reference(NamedTuple):
    """A mention of a pair: its name in lower case, and the split that its path shows."""

    certainty: Certainty
    name: str
    split: str | None
    #: Where it was read, for the printed mapping.
    key: str

    @property
    def is_number(self) -> bool:
        return self.certainty < Certainty.FILE and self.name.isdecimal()


def is_image_path(value: Any) -> bool:
    return isinstance(value, str) and value[-8:].rstrip().lower().endswith(IMAGE_SUFFIXES)


def split_of(name: str) -> str | None:
    """The split that a name such as "Train" or "JL1/test/A" stands for."""
    words = re.split(r"[\W_]+", name.lower().strip("/\\ "))[-3:]
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


class PairIndex:
    """A dataset's pairs, looked up by file name or by the number that ends it."""

    def __init__(self, splits: Mapping[str, Sequence[Pair]]) -> None:
        self.splits = set(splits)
        self.split_of = {pair.id: split for split, pairs in splits.items() for pair in pairs}
        self._ids: dict[str | int, list[str]] = defaultdict(list)
        for pairs in splits.values():
            for pair in pairs:
                self._ids[pair.before.stem.lower()].append(pair.id)
                if number := re.search(r"\d+$", pair.before.stem):
                    self._ids[int(number[0])].append(pair.id)

    def references(self, value: Any, key: str, least: Certainty | None) -> Iterator[Reference]:
        """Read a name, a path, a number, or the two dates' paths in a list or dict.

        A value that is neither a known name nor an image path counts as `least` certain.
        """
        if isinstance(value, list | dict):
            parts = list(value.values()) if isinstance(value, dict) else value
            if len(parts) <= 4 and all(isinstance(part, str) for part in parts):
                for part in parts:
                    yield from self.references(part, key, None)
        else:
            certainty, name, split = self._parse(str(value))
            if certainty:
                yield Reference(certainty, name, split, key)
            elif least and name[-1:].isdecimal() and " " not in name:
                yield Reference(least, name, split, key)

    def find(self, reference: Reference, split: str | None) -> list[str]:
        """The ids of the pairs that fit. More than one means that the split must be told."""
        found = self._ids.get(int(reference.name) if reference.is_number else reference.name, [])
        # Annotations may hold a validation split that the folders lack, and the reverse.
        if split is None or (split == "val" and self.splits == {"train", "test"}):
            return found
        exact = [pair for pair in found if self.split_of[pair] == split]
        return exact or [pair for pair in found if {self.split_of[pair], split} == {"train", "val"}]

    def _parse(self, text: str) -> tuple[Certainty | None, str, str | None]:
        *parents, name = re.split(r"[\\/]+", text.strip().lower())
        # Only split/A/name and A/split/name count: folders above them are the authors' own.
        split = next(filter(None, map(SPLIT_NAMES.get, reversed(parents[-2:]))), None)
        if _NUMBER.fullmatch(name):
            return None, name.removesuffix(".0"), split
        is_file = is_image_path(name)
        name = name.rpartition(".")[0] if is_file else name
        for spelling in (name, _DATE_SUFFIX.sub("", name)):
            if spelling in self._ids:
                return Certainty.KNOWN, spelling, split
        prefix, _, rest = name.partition("_")
        if prefix in SPLIT_NAMES and rest in self._ids:
            return Certainty.KNOWN, rest, SPLIT_NAMES[prefix]
        if prefix in SPLIT_NAMES and _NUMBER.fullmatch(rest) and not is_file:
            return None, rest.removesuffix(".0"), SPLIT_NAMES[prefix]
        return Certainty.FILE if is_file else None, name, split
