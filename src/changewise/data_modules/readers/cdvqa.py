"""CDVQA: questions about SECOND's image pairs, which are a separate download.

Each of Train, Val, Test and Test2 has `<split>_{images,questions,answers}.json`. Ids restart in
each split, and one pair has 16 image records, so pairs are grouped by file name.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from changewise.data_modules.config import AbsolutePath, DataConfig
from changewise.data_modules.readers import _listed as listed
from changewise.data_modules.readers._paths import ImageIndex, stem_of
from changewise.errors import ChangewiseError
from changewise.records import Corpus, Pair, Question, Task

RULE_NOTE = "CDVQA's authors wrote its questions and answers by rule from SECOND's labels."
TEST2_NOTE = "CDVQA's test and test2 splits ask different questions about the same pairs."

_PARTS = ("images", "questions", "answers")
_NAME = rf"^(train|val|test2?)_({'|'.join(_PARTS)})\.json$"


class Config(DataConfig):
    images: AbsolutePath | None


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    collector, images = listed.Collector(), ImageIndex(config.images or listed.root_folder(config))
    splits = _find_splits(config)
    for split, files in splits.items():
        reader = _Split(split, collector, images)
        steps = {"images": reader.image, "answers": reader.answer, "questions": reader.question}
        for part, take in steps.items():
            records = listed.load_records(files[part], ("id",))
            collector.read(files[part], records, _if_active(take))
    return collector.corpus(config, [RULE_NOTE, *([TEST2_NOTE] if "test2" in splits else [])])


def _find_splits(config: Config) -> dict[str, dict[str, Path]]:
    found: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    whole = config.model_copy(update={"root": listed.root_folder(config)})
    for file in listed.find_files(whole, _NAME, (".json",)):
        split, part = re.split(r"[_.]", file.name.lower())[:2]
        found[split][part].append(file)
    if not found:
        raise listed.not_found(config, "files such as Train_questions.json")
    if missing := [f"{s.title()}_{p}.json" for s in found for p in _PARTS if p not in found[s]]:
        raise ChangewiseError(
            f"data.root={config.root} lacks {', '.join(missing)}. Each split needs its images, "
            f"questions and answers files, from {config.homepage}."
        )
    return {s: {part: listed.one_file(found[s][part]) for part in _PARTS} for s in found}


def _if_active(take: listed.Take) -> listed.Take:
    return lambda record: record.get("active") is False or take(record)


class _Split:
    """Joins the records of one split's three files."""

    def __init__(self, name: str, collector: listed.Collector, images: ImageIndex) -> None:
        self.name, self.collector, self.images = name, collector, images
        self.by_file: dict[str, Pair] = {}
        self.pairs: dict[str, Pair] = {}
        self.answers: dict[str, str] = {}

    def image(self, record: listed.Record) -> None:
        key, file = listed.text_in(record, "id"), listed.text_in(record, "file_name")
        self.collector.claim(self, f"image {key}")
        if file not in self.by_file:
            self.by_file[file] = self._pair(file)
            self.collector.add(self.name, self.by_file[file])
        self.pairs[key] = self.by_file[file]

    def answer(self, record: listed.Record) -> None:
        key, answer = listed.text_in(record, "question_id"), listed.text_in(record, "answer")
        self.collector.claim(self, f"the answer to question {key}")
        self.answers[key] = answer

    def question(self, record: listed.Record) -> None:
        key, image, text, kind = (
            listed.text_in(record, name) for name in ("id", "img_id", "question", "type")
        )
        self.collector.claim(self, f"question {key}")
        if image not in self.pairs:
            raise listed.BadRecord(f"no image has the id {image}", "unknown_pair")
        if key not in self.answers:
            raise listed.BadRecord(f"question {key} has no answer")
        question = Question(f"{self.name}/{key}", text, self.answers[key], kind)
        self.collector.add(self.name, replace(self.pairs[image], questions=(question,)))

    def _pair(self, file: str) -> Pair:
        before, after = (self.images.find(f"{d}/{file}", self.images.root) for d in ("im1", "im2"))
        first, second = (self.images.find(f"label{n}/{file}", before.parent.parent) for n in (1, 2))
        cover = (first, second) if first.exists() or second.exists() else None
        return Pair(f"{self.name}/{stem_of(file)}", stem_of(file), before, after, cover=cover)
