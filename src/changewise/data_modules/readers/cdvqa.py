"""CDVQA: questions about SECOND's image pairs, which are a separate download.

Each of Train, Val, Test and Test2 has `<split>_{images,questions,answers}.json`. Ids restart in
each split, and one pair has 16 image records, so pairs are grouped by file name.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path

from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.config import AbsolutePath, DataConfig
from changewise.data_modules.readers import _listed as listed
from changewise.data_modules.readers._listed import Collector, Record, stem_of
from changewise.errors import ChangewiseError
from changewise.records import Corpus, Pair, Question, Task

RULE_NOTE = "CDVQA's authors wrote its questions and answers by rule from SECOND's labels."
TEST2_NOTE = "CDVQA's test and test2 splits ask different questions about the same pairs."

_PARTS = ("images", "answers", "questions")


class Config(DataConfig):
    images: AbsolutePath | None


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    collector = Collector(config, "files such as Train_questions.json", config.images)
    found: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in collector.files(rf"^(train|val|test2?)_({'|'.join(_PARTS)})\.json$", siblings=True):
        split, part = re.split(r"[_.]", file.name.lower())[:2]
        found[split][part].append(file)
    if missing := [f"{s.title()}_{p}.json" for s in found for p in _PARTS if p not in found[s]]:
        raise ChangewiseError(
            f"data.root={config.root} lacks {', '.join(missing)}. Each split needs its images, "
            f"questions and answers files, from {config.homepage}."
        )
    for split, files in found.items():
        _read_split(split, files, collector, config.images or collector.root)
    return collector.corpus([RULE_NOTE, TEST2_NOTE] if "test2" in found else [RULE_NOTE])


def _read_split(split: str, files: dict[str, list[Path]], collector: Collector, root: Path) -> None:
    pairs: dict[str, Pair] = {}
    answers: dict[str, str] = {}

    @cache
    def pair_named(file: str) -> Pair:
        before, after = (collector.image(f"im{n}/{file}", root) for n in (1, 2))
        first, second = (collector.image(f"label{n}/{file}", before.parent.parent) for n in (1, 2))
        cover = (first, second) if first.exists() or second.exists() else None
        return Pair(f"{split}/{stem_of(file)}", stem_of(file), before, after, cover=cover)

    def take_image(record: Record) -> None:
        key = record.text("id")
        collector.claim(record, f"image {key}")
        pairs[key] = pair_named(record.text("file_name"))
        collector.add(split, pairs[key])

    def take_answer(record: Record) -> None:
        key = record.text("question_id")
        collector.claim(record, f"the answer to question {key}")
        answers[key] = record.text("answer")

    def take_question(record: Record) -> None:
        key, image, text, kind = map(record.text, ("id", "img_id", "question", "type"))
        collector.claim(record, f"question {key}")
        if image not in pairs:
            raise BadRecord(f"no image has the id {image}", "unknown_pair")
        if key not in answers:
            raise BadRecord(f"question {key} has no answer")
        question = Question(f"{split}/{key}", text, answers[key], kind)
        collector.add(split, replace(pairs[image], questions=(question,)))

    for part, take in zip(_PARTS, (take_image, take_answer, take_question), strict=True):
        records = listed.load_records(listed.one_file(files[part]), ("id",))
        collector.read((record for record in records if record.get("active") is not False), take)
