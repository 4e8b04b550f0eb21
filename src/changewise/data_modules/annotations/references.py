"""Working out which pair a file name, path or number in an annotation stands for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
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


def split_of(value: Any) -> str | None:
    """The split that a value such as "Train" or "JL1/test/A" names."""
    return _split_named(value) if isinstance(value, str) else None


@lru_cache(maxsize=1024)
def _split_named(value: str) -> str | None:
    words = re.split(r"[\W_]+", value.lower().strip("/\\ "))[-3:]
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


class PairIndex:
    """A dataset's pairs, looked up by file name or by the number that ends it."""

    def __init__(self, splits: Mapping[str, Sequence[Pair]]) -> None:
        self.splits = set(splits)
        self.split_of = {pair.id: split for split, pairs in splits.items() for pair in pairs}
        self._named: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._numbered: dict[int, list[tuple[str, str]]] = defaultdict(list)
        self._parsed: dict[str, tuple[Certainty | None, str, str | None]] = {}
        for split, pairs in splits.items():
            for pair in pairs:
                name = pair.before.stem.lower()
                self._named[name].append((split, pair.id))
                if number := re.search(r"\d+$", name):
                    self._numbered[int(number[0])].append((split, pair.id))

    def references(self, value: Any, key: str, least: Certainty | None) -> Iterator[Reference]:
        """Read a name, a path, a number, or the two dates' paths in a list or dict.

        A value that is neither a known name nor an image path counts as `least` certain.
        """
        if isinstance(value, list | dict):
            parts = list(value.values()) if isinstance(value, dict) else value
            if len(parts) <= 4 and all(isinstance(part, str) for part in parts):
                for part in parts:
                    yield from self.references(part, key, None)
        elif value is not None and not isinstance(value, bool):
            text = str(value)
            if text not in self._parsed:
                self._parsed[text] = self._parse(text)
            certainty, name, split = self._parsed[text]
            if certainty:
                yield Reference(certainty, name, split, key)
            elif least and name[-1:].isdecimal() and " " not in name:
                yield Reference(least, name, split, key)

    def find(self, reference: Reference, split: str | None) -> list[str]:
        """The ids of the pairs that fit. More than one means that the split must be told."""
        if reference.is_number:
            found = self._numbered.get(int(reference.name), [])
        else:
            found = self._named.get(reference.name, [])
        # Annotations may hold a validation split that the folders lack, and the reverse.
        if split is None or (split == "val" and self.splits == {"train", "test"}):
            return [pair for _, pair in found]
        exact = [pair for place, pair in found if place == split]
        return exact or [pair for place, pair in found if {place, split} == {"train", "val"}]

    def _parse(self, text: str) -> tuple[Certainty | None, str, str | None]:
        *parents, name = re.split(r"[\\/]+", text.strip().lower())
        # Only split/A/name and A/split/name count: folders above them are the authors' own.
        split = next(filter(None, map(SPLIT_NAMES.get, reversed(parents[-2:]))), None)
        if _NUMBER.fullmatch(name):
            return None, name.removesuffix(".0"), split
        is_file = is_image_path(name)
        name = name.rpartition(".")[0] if is_file else name
        prefix, _, rest = name.partition("_")
        spellings = [(name, split), (_DATE_SUFFIX.sub("", name), split)]
        if prefix in SPLIT_NAMES:
            spellings.append((rest, SPLIT_NAMES[prefix]))
        for spelling, place in spellings:
            if spelling in self._named:
                return Certainty.KNOWN, spelling, place
        if prefix in SPLIT_NAMES and rest.isdecimal() and not is_file:
            return None, rest, SPLIT_NAMES[prefix]
        return Certainty.FILE if is_file else None, name, split
