"""RSRCC: model-written questions about single changes (arXiv 2604.20623).

`{train,val,test}/metadata.csv` has a row a question, with paths relative to the split. Its `text`
is `**Question:** ...`, any options from `**A)**` on, and `**Answer:** ...`.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path

from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.annotations.kinds import question_kind
from changewise.data_modules.annotations.references import split_of
from changewise.data_modules.config import DataConfig
from changewise.data_modules.manifests.paths import Locator
from changewise.data_modules.readers import _listed as listed
from changewise.data_modules.readers._listed import Collector, Record, as_path, as_text, stem_of
from changewise.records import Corpus, Pair, Question, Task

MODEL_NOTE = "RSRCC's questions and answers were written by a language model."

#: The authors' prompt allows this for any question. It settles no verdict, so accuracy omits it.
_UNSURE = "I am not sure"
_BEFORE, _AFTER = ("before_file_name", "before"), ("after_file_name", "after")
_TEXT = re.compile(r"(?:.*?\bquestion ?:)?(.*)\banswer ?:(.*)", re.IGNORECASE)
_OPTION = re.compile(r"(?:^| )\(?([A-H])[).] ")
_LETTER = re.compile(r"(?:[Oo]ption )?\(?([A-H]|[a-h](?=\W*$))(?:[).:,]| -|$)")


class Config(DataConfig):
    """RSRCC has no keys of its own."""


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    collector = Collector(config, "{train,val,test}/metadata.csv")
    found: dict[str, list[Path]] = defaultdict(list)
    for file in collector.files(r"^metadata\.(.*\.)?(csv|tsv|jsonl)$"):
        found[split_of(file.parent.name) or "train"].append(file)

    def take(split: str, images: Locator, record: Record) -> None:
        paths = record.text(*_BEFORE), record.text(*_AFTER)
        before, after = (images.find(as_path(path)) for path in paths)
        name, questions = f"{split}/{stem_of(paths[0])}", (_question(record.text("text")),)
        collector.add(split, Pair(name, name, before, after, questions=questions))

    for split, files in found.items():
        file = listed.one_file(files)
        # Splits may share file names, so each looks for its images in its own folder only.
        images = Locator(file.parent, root=file.parent)
        records = listed.load_records(file, (*_BEFORE, *_AFTER, "text"))
        collector.read(records, partial(take, split, images))
    return collector.corpus([MODEL_NOTE])


def _question(text: str) -> Question:
    """Options stay in the question. A choice is answered by its letter, or else "I am not sure"."""
    plain = " ".join(text.replace("\\n", " ").replace("*", "").split())
    match = _TEXT.match(plain) if re.search(r"(?i)\banswer ?:", plain) else None
    if not match:
        raise BadRecord('"text" has no "Answer:"')
    asked, answer = as_text(match[1], "the question"), as_text(match[2], "the answer")
    _, *rest = _OPTION.split(asked)
    options = dict(zip(rest[::2], rest[1::2], strict=True))
    if {"A", "B"} <= options.keys():
        return Question("", asked, _letter(answer, options), "choice", "model")
    return Question("", asked, answer, question_kind(None, asked), "model")


def _letter(answer: str, options: dict[str, str]) -> str:
    for letter, option in options.items():
        if option.lower().strip(" .") == answer.lower().strip(" ."):
            return letter
    if (match := _LETTER.match(answer)) and match[1].upper() in options:
        return match[1].upper()
    if answer.lower().strip(' ."') == _UNSURE.lower():
        return _UNSURE
    raise BadRecord(f"the answer {answer[:40]!r} is not one of the options")
