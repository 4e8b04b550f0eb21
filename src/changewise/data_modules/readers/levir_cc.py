"""LEVIR-CC, five captions a pair, and LEVIR-MCI, which adds masks of roads and buildings.

`LevirCCcaptions.json` lies beside `images/{train,val,test}/{A,B,label}/train_000001.png`.
"""

from collections.abc import Collection
from pathlib import Path

from changewise.data_modules.annotations.references import split_of
from changewise.data_modules.config import DataConfig
from changewise.data_modules.readers import _listed as listed
from changewise.data_modules.readers._paths import ImageIndex, stem_of
from changewise.records import Caption, Corpus, Pair, Task


class Config(DataConfig):
    masks: bool


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    files = listed.find_files(config, r"^levir[\W_]?cc[\W_]?captions", (".json",))
    if not files:
        raise listed.not_found(config, "LevirCCcaptions.json")
    file = listed.one_file(files)
    collector, images = listed.Collector(), ImageIndex(listed.root_folder(config))

    def take(record: listed.Record) -> None:
        split, name, captions = (
            _split(record),
            listed.text_in(record, "filename"),
            _captions(record),
        )
        folder = listed.text_in(record, "filepath", "split")

        def image(part: str) -> Path:
            return images.find(f"images/{folder}/{part}/{name}", file.parent)

        mask = image("label") if config.masks else None
        if mask and "mask" not in tasks and not mask.exists():
            mask = None
        key = f"{split}/{stem_of(name)}"
        collector.claim(file, key)
        collector.add(split, Pair(key, key, image("A"), image("B"), mask, captions))

    collector.read(file, listed.load_records(file, ("filename",)), take)
    return collector.corpus(config)


def _split(record: listed.Record) -> str:
    name = listed.text_in(record, "split", "filepath")
    if split := split_of(name):
        return split
    raise listed.BadRecord(f"the split is {name}, not train, val or test")


def _captions(record: listed.Record) -> tuple[Caption, ...]:
    sentences = listed.value_in(record, "sentences")
    if not isinstance(sentences, list):
        raise listed.BadRecord('"sentences" is not a list of captions')
    return tuple(Caption(_sentence(listed.tidy(sentence))) for sentence in sentences)


def _sentence(sentence: object) -> str:
    if not isinstance(sentence, dict):
        return listed.as_text(sentence, "a sentence")
    if sentence.get("tokens") and not sentence.get("raw"):
        return " ".join(listed.texts_in(sentence, "tokens"))
    return listed.text_in(sentence, "raw")
