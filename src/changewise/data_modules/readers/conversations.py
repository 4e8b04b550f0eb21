"""LLaVA-style conversation files about two images, such as ChangeChat-105k's.

A record is `{"image": [BEFORE, AFTER], "conversations": [{"from": "human", "value": ...}, ...]}`,
or, in ChangeChat's caption test, `{"image_A": ..., "image_B": ..., "captions": [...]}`.
"""

import re
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from changewise.data_modules.annotations.fields import by_word, infer_key
from changewise.data_modules.annotations.kinds import question_kind
from changewise.data_modules.annotations.references import split_of
from changewise.data_modules.config import AbsolutePath, DataConfig
from changewise.data_modules.readers import _listed as listed
from changewise.data_modules.readers._paths import ImageIndex, parts_of, stem_of
from changewise.records import Caption, Corpus, Pair, Question, Task

CHANGECHAT_NOTE = "ChangeChat's questions and answers were written by rule and by a language model."
DIALOGUE_NOTE = "Each turn of a dialogue is asked on its own, without the turns before it."

_TURNS = ("conversations", "conversation", "messages")
_SPEAKERS = by_word(asks="human user", answers="gpt assistant model", skipped="system")
_MARKER = re.compile(r"<image(?:[ _-]?\d)?>", re.IGNORECASE)
#: A prompt for a caption asks for a description, in these words alone. Any other may narrow it.
_CAPTION_PROMPT = re.compile(
    r"(?=.*\b(?:describe|description|caption|summari[sz]e)\b)(?:(?:describe|description|caption"
    r"|summari[sz]e|please|can|could|you|briefly|brief|short|give|write|provide|generate|a|an|the"
    r"|these|this|both|two|of|in|for|between|what|has|that|have|occurred|main|changes?|changed"
    r"|differences?|images?|pictures?|scenes?|pair|remote|sensing|satellite|one|sentence) )+"
)


class Config(DataConfig):
    images: AbsolutePath | None


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    files = listed.find_files(config, "", listed.JSON_SUFFIXES)
    loaded = listed.load_those_with(files, {*_TURNS, "image_a"})
    if not loaded:
        raise listed.not_found(config, 'JSON or JSON Lines records with "conversations"')
    collector, images = listed.Collector(), ImageIndex(config.images or listed.root_folder(config))
    notes = {CHANGECHAT_NOTE for file in loaded if "changechat" in file.name.lower()}

    def take(file: Path, record: listed.Record) -> None:
        written = _image_paths(record)
        before, after = (images.find(path, config.images or file.parent) for path in written)
        exchanges = list(_exchanges(record))
        if len(exchanges) > 1 and "captions" not in record:
            notes.add(DIALOGUE_NOTE)
        split, texts = _split(record, file, written[0]), _sort_texts(exchanges)
        name = f"{split}/{stem_of(written[0])}"
        collector.add(split, Pair(name, _scene(before, images.root), before, after, None, *texts))

    for file, records in loaded.items():
        collector.read(file, records, partial(take, file))
    return collector.corpus(config, sorted(notes))


def _image_paths(record: listed.Record) -> list[str]:
    if "image_a" in record:
        return [listed.text_in(record, "image_a"), listed.text_in(record, "image_b")]
    paths = listed.texts_in(record, "image", "images")
    if len(paths) != 2:
        raise listed.BadRecord(f'"image" needs two paths, before and after, and has {len(paths)}')
    return paths


def _split(record: listed.Record, file: Path, image: str) -> str:
    """A file's name outranks the image's folder: held-out records are often drawn from train."""
    if listed.value_in(record, "split") is not None:
        if split := split_of(name := listed.text_in(record, "split")):
            return split
        raise listed.BadRecord(f"the split is {name}, not train, val or test")
    places = [*reversed(parts_of(image)[-3:-1]), file.parent.name]
    named = (split_of(place) for place in places if place.isalpha())
    return infer_key(file.stem).split or next(filter(None, named), "train")


def _scene(before: Path, root: Path) -> str:
    """Relative to the root, so that a carved split is the same on every machine."""
    return (before.relative_to(root) if before.is_relative_to(root) else before).as_posix()


def _exchanges(record: listed.Record) -> Iterator[tuple[str, str]]:
    """Each prompt with its reply. A listed caption is the reply to an empty prompt."""
    turns = listed.value_in(record, *_TURNS)
    if turns is None and "captions" in record:
        yield from (("", caption) for caption in listed.texts_in(record, "captions"))
        return
    if not isinstance(turns, list):
        raise listed.BadRecord('"conversations" is not a list of turns')
    spoken = [turn for turn in map(_turn, turns) if turn[0] != "skipped"]
    if [role for role, _ in spoken] != ["asks", "answers"] * max(len(spoken) // 2, 1):
        raise listed.BadRecord("its turns do not alternate between human and gpt")
    for (_, prompt), (_, reply) in zip(spoken[::2], spoken[1::2], strict=True):
        yield prompt, listed.as_text(reply, "a reply")


def _turn(turn: Any) -> tuple[str, str]:
    if not isinstance(turn := listed.tidy(turn), dict):
        raise listed.BadRecord('a turn is not an object with "from" and "value"')
    speaker = listed.text_in(turn, "from", "role")
    if speaker.lower() not in _SPEAKERS:
        raise listed.BadRecord(f"a turn is from {speaker}, not human or gpt")
    role, value = _SPEAKERS[speaker.lower()], listed.value_in(turn, "value", "content")
    if isinstance(value, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in value)
        value = " ".join(str(part or "<image>") for part in parts)
    text = "" if role == "skipped" else listed.as_text(value, '"value"')
    return role, " ".join(_MARKER.sub(" ", text).split())


def _sort_texts(
    exchanges: list[tuple[str, str]],
) -> tuple[tuple[Caption, ...], tuple[Question, ...]]:
    captions, questions = [], []
    for prompt, reply in exchanges:
        words = "".join(f"{word} " for word in re.findall(r"\w+", prompt.lower()))
        if not words or _CAPTION_PROMPT.fullmatch(words):
            captions.append(Caption(reply))
        else:
            questions.append(Question("", prompt, reply, question_kind(None, prompt)))
    return tuple(captions), tuple(questions)
