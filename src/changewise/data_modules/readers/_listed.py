"""For datasets whose text files list the pairs: loading records, and gathering them by pair."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any

from changewise.data_modules.annotations import Fields, documents
from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.annotations.references import split_of
from changewise.data_modules.config import DataConfig
from changewise.data_modules.files import folders
from changewise.data_modules.limits import MAX_TEXT_CHARACTERS
from changewise.data_modules.manifests.paths import Locator
from changewise.errors import ChangewiseError
from changewise.language.writing import visible
from changewise.records import SPLITS, Corpus, Pair, Problem

log = logging.getLogger(__name__)

#: What each kind of problem is called in a message, and its fix.
_KINDS = {
    "bad_entry": ("Records that cannot be read", "Correct or remove them."),
    "duplicate_id": ("Records that repeat an id", "Keep one of each."),
    "unknown_pair": ("Texts for an unknown pair", "Use files of one release, or remove them."),
    "ambiguous_image": ("Paths that fit several images", "Move the spare copies away."),
}


class Record:
    """One object or row of a file, with its keys in snake case. An empty value counts as absent."""

    def __init__(self, content: Any, file: Path, number: int) -> None:
        self.file, self.number = file, number
        items = content.items() if isinstance(content, dict) else ()
        self.values = {_snake(key): value for key, value in items if value not in (None, "", [])}

    def get(self, *keys: str) -> Any:
        """The value under the first of `keys` that has one."""
        return next((self.values[key] for key in keys if key in self.values), None)

    def texts(self, *keys: str) -> list[str]:
        if (value := self.get(*keys)) is None:
            present = folders.name_some(self.values) or "nothing"
            raise BadRecord(f'it has no "{keys[0]}", only: {present}')
        items = value if isinstance(value, list) else [value]
        return [as_text(item, f'"{keys[0]}"') for item in items]

    def text(self, *keys: str) -> str:
        if len(texts := self.texts(*keys)) > 1:
            raise BadRecord(f'"{keys[0]}" is a list, not one text')
        return texts[0]

    def split(self, *keys: str) -> str:
        if split := split_of(name := self.text(*keys)):
            return split
        raise BadRecord(f"the split is {name}, not train, val or test")


def as_text(value: Any, what: str) -> str:
    if type(value) not in (str, int, float):
        raise BadRecord(f"{what} is not text")
    if value != value or not (text := visible(str(value))):
        raise BadRecord(f"{what} is empty")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise BadRecord(f"{what} is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return text


def as_path(text: str) -> str:
    if not stem_of(text) or re.search(r"[\x00-\x1f]|[^\\/]{256}", text):
        raise BadRecord(f"{text[:40]!r} is not a path")
    return text


def stem_of(path: str) -> str:
    """Of a POSIX or a Windows path."""
    return PureWindowsPath(path).stem


def load_records(file: Path, keys: Collection[str]) -> list[Record]:
    """`keys` tell a table's header from a title, and a single record from a wrapper."""
    content = documents.load(file, Fields(), is_column=lambda name: _snake(name) in keys)
    if isinstance(content, dict) and not any(_snake(key) in keys for key in content):
        lists = [v for v in content.values() if isinstance(v, list) and dict in map(type, v)]
        content = lists[0] if len(lists) == 1 else content  # such as {"images": [...]}
    items = content if isinstance(content, list) else [content]
    return [Record(item, file, number) for number, item in enumerate(items, start=1)]


def one_file(files: Sequence[Path]) -> Path:
    if len(files) > 1:
        raise ChangewiseError(
            f"{files[0]} and {files[1]} play the same part. "
            "Set data.root to the folder that holds the one you mean, or move one away."
        )
    return files[0]


class Collector:
    """Gathers a dataset's records into pairs, and bad records into one problem of each kind."""

    def __init__(self, config: DataConfig, expected: str, images: Path | None = None) -> None:
        """`expected` names the text files, for the message where there are none."""
        self._config, self._expected = config, expected
        self.root = config.root.parent if config.root.is_file() else config.root
        self._locator = cache(partial(Locator, root=images or self.root))
        self._pairs: dict[str, dict[object, Pair]] = defaultdict(dict)
        self._ids: Counter[str] = Counter()
        self._claimed: set[tuple[Path, str]] = set()
        self._bad: dict[str, list[str]] = defaultdict(list)

    def files(self, pattern: str, siblings: bool = False) -> list[Path]:
        """The files whose names match, or `data.root` if it is a file that needs no `siblings`."""
        root = self._config.root
        if root.is_file() and root.suffix.lower() in documents.SUFFIXES and not siblings:
            return [root]
        below = (folders.list_files(f, documents.SUFFIXES) for f in folders.walk(self.root))
        found = [f for files in below for f in files if re.search(pattern, f.name, re.IGNORECASE)]
        if not found:
            raise self._not_found()
        return found

    def records_with(self, keys: Collection[str], pattern: str = r"\.jsonl?$") -> list[Record]:
        """Load the files in which a record has one of `keys`. Others are about something else."""
        found, others = [], []
        for file in self.files(pattern):
            records = load_records(file, keys)
            if any(record.get(*keys) for record in records):
                found += records
            else:
                others.append(file.name)
        if not found:
            raise self._not_found()
        if others:
            log.info("Not read, being of another shape: %s", folders.name_some(others))
        return found

    def read(self, records: Iterable[Record], take: Callable[[Record], None]) -> None:
        """Hand each record to `take`, which may raise `BadRecord` to leave it out."""
        for record in records:
            try:
                take(record)
            except BadRecord as bad:
                self._bad[bad.kind].append(f"{record.file}, record {record.number} ({bad})")

    def image(self, path: str, folder: Path) -> Path:
        return self._locator(folder).find(as_path(path))

    def claim(self, record: Record, name: str) -> None:
        """Refuse a record whose id another one in its file has used."""
        if (record.file, name) in self._claimed:
            raise BadRecord(f"{name} is listed twice", "duplicate_id")
        self._claimed.add((record.file, name))

    def add(self, split: str, pair: Pair) -> None:
        """Add a pair, or its texts if its images are known. Questions without an id get one."""
        images = pair.before, pair.after, pair.window
        known = self._pairs[split].get(images)
        if known is None:
            self._ids[pair.id] += 1
            name = pair.id if self._ids[pair.id] == 1 else f"{pair.id}~{self._ids[pair.id]}"
            known = replace(pair, id=name, captions=(), questions=())
        captions = tuple(caption for caption in pair.captions if caption not in known.captions)
        questions = tuple(
            question if question.id else replace(question, id=f"{known.id}#{number}")
            for number, question in enumerate(pair.questions, start=len(known.questions) + 1)
        )
        self._pairs[split][images] = replace(
            known, captions=known.captions + captions, questions=known.questions + questions
        )

    def corpus(self, notes: Iterable[str] = ()) -> Corpus:
        problems = []
        for kind, places in self._bad.items():
            title, fix = _KINDS[kind]
            problems.append(Problem(kind, f"{title}: {folders.name_some(places, limit=3)}. {fix}"))
        if not self._pairs:
            causes = "\n".join(p.message for p in problems) or "Its files are empty. Restore them."
            raise ChangewiseError(f"data.root={self._config.root} lists no pairs.\n{causes}")
        order = [split for split in (*SPLITS, *self._pairs) if split in self._pairs]
        splits = {split: list(self._pairs[split].values()) for split in order}
        return Corpus(self._config.name, splits, tuple(notes), tuple(problems))

    def _not_found(self) -> ChangewiseError:
        name, root = self._config.name, self._config.root
        how = f"It comes from {self._config.homepage}."
        if self._config.download:
            how = f"To get it, run `changewise data download {name}`."
        if not root.exists() or folders.find_archives(root):
            return folders.missing_dataset(name, root, self._expected, how)
        return ChangewiseError(
            f"data.root={root} holds no {self._expected}. Set it to your copy of the data. {how}"
        )


@lru_cache(maxsize=1024)
def _snake(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())
