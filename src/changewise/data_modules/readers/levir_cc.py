"""LEVIR-CC, five captions a pair, and LEVIR-MCI, which adds masks of roads and buildings.

`LevirCCcaptions.json` lies beside `images/{train,val,test}/{A,B,label}/train_000001.png`.
"""

from collections.abc import Collection, Iterator
from pathlib import Path

from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.config import DataConfig
from changewise.data_modules.readers import _listed as listed
from changewise.data_modules.readers._listed import Collector, Record, stem_of
from changewise.records import Caption, Corpus, Pair, Task


class Config(DataConfig):
    masks: bool


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    collector = Collector(config, "LevirCCcaptions.json")
    file = listed.one_file(collector.files(r"^levir[\W_]?cc[\W_]?captions.*\.json$"))

    def take(record: Record) -> None:
        split, name = record.split("split", "filepath"), record.text("filename")
        folder, captions = record.text("filepath", "split"), tuple(_captions(record))

        def image(part: str) -> Path:
            return collector.image(f"images/{folder}/{part}/{name}", file.parent)

        mask = image("label") if config.masks else None
        if mask and "mask" not in tasks and not mask.exists():
            mask = None
        key = f"{split}/{stem_of(name)}"
        collector.claim(record, key)
        collector.add(split, Pair(key, key, image("A"), image("B"), mask, captions))

    collector.read(listed.load_records(file, ("filename",)), take)
    return collector.corpus()


def _captions(record: Record) -> Iterator[Caption]:
    if not isinstance(sentences := record.get("sentences"), list):
        raise BadRecord('"sentences" is not a list of captions')
    for item in sentences:
        content = item if isinstance(item, dict) else {"raw": item}
        yield Caption(" ".join(Record(content, record.file, record.number).texts("raw", "tokens")))
