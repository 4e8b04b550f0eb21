"""For datasets whose text files list the pairs: loading records, and gathering them by pair."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from changewise.data_modules.annotations import documents
from changewise.data_modules.annotations.fields import Fields
from changewise.data_modules.config import DataConfig
from changewise.data_modules.files import folders
from changewise.data_modules.limits import MAX_TEXT_CHARACTERS
from changewise.errors import ChangewiseError
from changewise.language.writing import visible
from changewise.records import SPLITS, Caption, Corpus, Pair, Problem, Question

log = logging.getLogger(__name__)

Record = dict[str, Any]
Take = Callable[[Record], object]

JSON_SUFFIXES = (".json", ".jsonl")
#: What each kind of problem is called in a message, and its fix.
_KINDS = {
    "bad_entry": ("Records that cannot be read", "Correct or remove them."),
    "duplicate_id": ("Records that repeat an id", "Keep one of each."),
    "unknown_pair": ("Texts for an unknown pair", "Use files of one release, or remove them."),
    "ambiguous_image": ("Paths that fit several images", "Move the spare copies away."),
}
_SPLIT_ORDER = {split: place for place, split in enumerate(SPLITS)}


class BadRecord(Exception):
    """Leaves one record out, to be listed with the others of its kind."""

    def __init__(self, cause: str, kind: str = "bad_entry") -> None:
        super().__init__(cause)
        self.kind = kind


def find_files(config: DataConfig, pattern: str, suffixes: tuple[str, ...]) -> list[Path]:
    """`data.root` if it is a file of this type, or else the files below it whose names match."""
    if config.root.is_file() and config.root.name.lower().endswith(suffixes):
        return [config.root]
    files = (
        f for folder in folders.walk(config.root) for f in folders.list_files(folder, suffixes)
    )
    return [file for file in files if re.search(pattern, file.name, re.IGNORECASE)]


def root_folder(config: DataConfig) -> Path:
    return config.root.parent if config.root.is_file() else config.root


def not_found(config: DataConfig, expected: str) -> ChangewiseError:
    """The error for a root that lacks the dataset's text files."""
    how = f"It comes from {config.homepage}."
    if config.download:
        how = f"To get it, run `changewise data download {config.name}`."
    if config.root.exists() and not folders.find_archives(config.root):
        return ChangewiseError(
            f"data.root={config.root} holds no {expected}. Set it to your copy of the data. {how}"
        )
    return folders.missing_dataset(config.name, config.root, expected, how)


def one_file(files: Sequence[Path]) -> Path:
    if len(files) > 1:
        raise ChangewiseError(
            f"{files[0]} and {files[1]} play the same part. "
            "Set data.root to the folder that holds the one you mean, or move one away."
        )
    return files[0]


def load_records(path: Path, columns: Collection[str] = ()) -> list[Any]:
    """A file's records, with keys in snake case. `columns` tell a table's header from a title."""
    content = documents.load(path, Fields(image=tuple(columns) or None))
    if isinstance(content, dict):
        # A wrapper such as {"images": [...]}, unless the file is a single record.
        lists = [v for v in content.values() if isinstance(v, list) and _holds_records(v)]
        is_record = any(_snake(key) in columns for key in content)
        content = lists[0] if len(lists) == 1 and not is_record else content
    return [tidy(record) for record in (content if isinstance(content, list) else [content])]


def load_those_with(files: Iterable[Path], keys: Collection[str]) -> dict[Path, list[Any]]:
    """Load the files in which a record has one of `keys`. The others are about something else."""
    loaded, others = {}, []
    for file in files:
        records = load_records(file, keys)
        if any(isinstance(record, dict) and record.keys() & keys for record in records):
            loaded[file] = records
        else:
            others.append(file.name)
    if loaded and others:
        log.info("Not read, being of another shape: %s", folders.name_some(others))
    return loaded


def tidy(value: Any) -> Any:
    return {_snake(key): item for key, item in value.items()} if isinstance(value, dict) else value


def value_in(record: Record, *keys: str) -> Any:
    """The value under the first of `keys` that has one."""
    return next((record[key] for key in keys if record.get(key) not in (None, "", [])), None)


def text_in(record: Record, *keys: str) -> str:
    if not any(key in record for key in keys):
        raise BadRecord(f'it has no "{keys[0]}", only: {folders.name_some(record) or "nothing"}')
    return as_text(value_in(record, *keys), f'"{keys[0]}"')


def texts_in(record: Record, *keys: str) -> list[str]:
    """A list of texts, or a single one."""
    value = value_in(record, *keys)
    return [as_text(item, f'"{keys[0]}"') for item in (value if type(value) is list else [value])]


def as_text(value: Any, what: str) -> str:
    if value is not None and type(value) not in (str, int, float):
        raise BadRecord(f"{what} is not text")
    text = "" if value is None or value != value else visible(str(value))
    if not text:
        raise BadRecord(f"{what} is missing or empty")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise BadRecord(f"{what} is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return text


@dataclass(slots=True)
class _Entry:
    pair: Pair
    captions: list[Caption] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)


class Collector:
    """Gathers records into pairs, and bad records into one problem of each kind."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[tuple[Path, Path], _Entry]] = defaultdict(dict)
        self._ids: Counter[str] = Counter()
        self._claimed: set[tuple[object, str]] = set()
        self._bad: dict[str, list[str]] = defaultdict(list)

    def read(self, path: Path, records: Iterable[Any], take: Take) -> None:
        """Hand each record of a file to `take`, which may raise `BadRecord`."""
        for number, record in enumerate(records, 1):
            try:
                if not isinstance(record, dict):
                    raise BadRecord("it is not an object with keys")
                take(record)
            except BadRecord as bad:
                self._bad[bad.kind].append(f"{path}, record {number} ({bad})")

    def claim(self, scope: object, name: str) -> None:
        """Refuse a record whose id another one has used."""
        if (scope, name) in self._claimed:
            raise BadRecord(f"{name} is listed twice", "duplicate_id")
        self._claimed.add((scope, name))

    def add(self, split: str, pair: Pair) -> None:
        """Add a pair, or its texts if its images are known. Questions without an id get one."""
        entry = self._entries[split].get((pair.before, pair.after))
        if entry is None:
            self._ids[pair.id] += 1
            count = self._ids[pair.id]
            entry = _Entry(pair if count == 1 else replace(pair, id=f"{pair.id}~{count}"))
            self._entries[split][pair.before, pair.after] = entry
        entry.captions += [caption for caption in pair.captions if caption not in entry.captions]
        for question in pair.questions:
            name = question.id or f"{entry.pair.id}#{len(entry.questions) + 1}"
            entry.questions.append(replace(question, id=name))

    def corpus(self, config: DataConfig, notes: Iterable[str] = ()) -> Corpus:
        problems = tuple(self._problems())
        if not self._entries:
            causes = [problem.message for problem in problems] or [
                "Its files hold no records. Restore them."
            ]
            raise ChangewiseError("\n".join([f"data.root={config.root} lists no pairs.", *causes]))
        splits = {
            split: [
                replace(e.pair, captions=tuple(e.captions), questions=tuple(e.questions))
                for e in self._entries[split].values()
            ]
            for split in sorted(self._entries, key=lambda name: _SPLIT_ORDER.get(name, 3))
        }
        return Corpus(config.name, splits, tuple(notes), problems)

    def _problems(self) -> Iterator[Problem]:
        for kind, places in self._bad.items():
            title, fix = _KINDS[kind]
            yield Problem(kind, f"{title}: {folders.name_some(places, limit=3)}. {fix}")


def _holds_records(values: list[Any]) -> bool:
    return any(isinstance(value, dict) for value in values)


@lru_cache(maxsize=1024)
def _snake(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())
