"""LLaVA-style conversation files about two images, such as ChangeChat-105k's.

A record is `{"image": [BEFORE, AFTER], "conversations": [{"from": "human", "value": ...}, ...]}`,
or, in ChangeChat's caption test, `{"image_A": ..., "image_B": ..., "captions": [...]}`.

`images`, and `messages` with `role` and `content`, are read too. Records with the same two images
are merged. The split comes from a `split` key, or else from the file's name, the image's path or
the file's folder, and is otherwise train. The reply to an empty prompt, or to a plain request such
as "Describe the changes.", is a caption. Any other turn is a question, and is asked without the
turns before it.
"""

from collections.abc import Collection
from pathlib import PureWindowsPath

from changewise.data_modules.annotations.conversations import asks_for_caption, exchanges
from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.annotations.fields import infer_key
from changewise.data_modules.annotations.kinds import question_kind
from changewise.data_modules.annotations.references import split_of
from changewise.data_modules.config import AbsolutePath, DataConfig
from changewise.data_modules.readers._listed import Collector, Record, as_text, stem_of
from changewise.records import Caption, Corpus, Pair, Question, Task

CHANGECHAT_NOTE = "ChangeChat's questions and answers were written by rule and by a language model."
DIALOGUE_NOTE = "Each turn of a dialogue is asked on its own, without the turns before it."

_TURNS = ("conversations", "conversation", "messages")


class Config(DataConfig):
    images: AbsolutePath | None


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    collector = Collector(config, 'JSON or JSON Lines records with "conversations"', config.images)
    records = collector.records_with((*_TURNS, "image_a"))
    notes = {CHANGECHAT_NOTE for record in records if "changechat" in record.file.name.lower()}

    def take(record: Record) -> None:
        paths = _image_paths(record)
        before, after = (collector.image(p, config.images or record.file.parent) for p in paths)
        captions, questions = _texts(record)
        if record.get(*_TURNS) and len(captions) + len(questions) > 1:
            notes.add(DIALOGUE_NOTE)
        # Relative to the root, so that a held-out split is the same on every machine.
        root = config.images or collector.root
        scene = (before.relative_to(root) if before.is_relative_to(root) else before).as_posix()
        split = _split(record, paths[0])
        name = f"{split}/{stem_of(paths[0])}"
        collector.add(split, Pair(name, scene, before, after, None, captions, questions))

    collector.read(records, take)
    return collector.corpus(sorted(notes))


def _image_paths(record: Record) -> list[str]:
    if record.get("image_a"):
        return [record.text("image_a"), record.text("image_b")]
    if len(paths := record.texts("image", "images")) != 2:
        raise BadRecord(f'"image" needs two paths, before and after, and has {len(paths)}')
    return paths


def _split(record: Record, image: str) -> str:
    """A file's name outranks the image's folder: held-out records are often drawn from train."""
    if record.get("split") is not None:
        return record.split("split")
    places = [*reversed(PureWindowsPath(image).parts[-3:-1]), record.file.parent.name]
    named = (split_of(place) for place in places if place.isalpha())
    return infer_key(record.file.stem).split or next(filter(None, named), "train")


def _texts(record: Record) -> tuple[tuple[Caption, ...], tuple[Question, ...]]:
    if record.get("captions") and not record.get(*_TURNS):
        return tuple(map(Caption, record.texts("captions"))), ()
    captions, questions = [], []
    for prompt, reply in exchanges(record.get(*_TURNS)):
        if asks_for_caption(prompt):
            captions.append(Caption(as_text(reply, "a reply")))
        else:
            asked, answer = as_text(prompt, "a question"), as_text(reply, "a reply")
            questions.append(Question("", asked, answer, question_kind(None, asked)))
    return tuple(captions), tuple(questions)
