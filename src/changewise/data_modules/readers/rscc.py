"""RSCC: model-written captions for disasters in xBD and EBD (arXiv 2509.01907).

JSON Lines files hold one caption a record. Their paths may be those of the authors' machine, so
images are matched by file name. The benchmark subset is the test split, and the rest is train.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from changewise.data_modules.config import DataConfig
from changewise.data_modules.readers import _listed as listed
from changewise.data_modules.readers._paths import ImageIndex, parts_of, stem_of
from changewise.records import Caption, Corpus, Pair, Task

MODEL_NOTE = "RSCC's captions were written by a vision-language model."

_SUBSET = re.compile(r"xbd[\W_]?subset", re.IGNORECASE)


class Config(DataConfig):
    """RSCC has no keys of its own."""


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    files = listed.find_files(config, r"\.jsonl$|rscc|qvq|subset", listed.JSON_SUFFIXES)
    loaded = listed.load_those_with(files, {"pre_image", "post_image"})
    if not loaded:
        raise listed.not_found(config, "JSON Lines file with pre_image and post_image")
    collector, images = listed.Collector(), ImageIndex(listed.root_folder(config))
    baselines = _baselines([record for records in loaded.values() for record in records])
    pairs: list[Pair] = []
    benchmark: set[str] = set()

    def take(file: Path, record: listed.Record) -> None:
        if _model(record) not in baselines:
            pairs.append(_pair(record, images))
            if _in_benchmark(file, record, images):
                benchmark.add(pairs[-1].id)

    for file, records in loaded.items():
        collector.read(file, records, partial(take, file))
    # A benchmark pair may also be listed with the full set, and must not train.
    for pair in pairs:
        split = "test" if pair.id in benchmark else "train"
        collector.add(split, replace(pair, id=f"{split}/{pair.id}"))
    return collector.corpus(config, _notes(pairs, benchmark, baselines))


def _model(record: Any) -> str:
    return str(record.get("model_id") or "") if isinstance(record, dict) else ""


def _baselines(records: list[Any]) -> set[str]:
    """The models whose output lies among the references, which QvQ-Max wrote."""
    models = {_model(record) for record in records}
    references = {model for model in models if "qvq" in model.lower()}
    return models - references - {""} if references else set()


def _pair(record: listed.Record, images: ImageIndex) -> Pair:
    before, after = listed.text_in(record, "pre_image"), listed.text_in(record, "post_image")
    captions = tuple(Caption(text, "model") for text in listed.texts_in(record, "change_caption"))
    name = stem_of(before).replace("_pre_disaster", "")
    scene = re.sub(r"_part\d+$", "", name)
    return Pair(name, scene, _image(before, images), _image(after, images), captions=captions)


def _image(written: str, images: ImageIndex) -> Path:
    """Names are unique across events, so a second file of one name is the subset's copy."""
    copies = images.named(written)
    return copies[0] if copies else images.find("".join(parts_of(written)[-1:]), images.root)


def _in_benchmark(file: Path, record: listed.Record, images: ImageIndex) -> bool:
    written = listed.text_in(record, "pre_image")
    copies = [str(path.relative_to(images.root.parent)) for path in images.named(written)]
    return any(_SUBSET.search(place) for place in (file.name, written, *copies))


def _notes(pairs: list[Pair], benchmark: set[str], baselines: set[str]) -> Iterator[str]:
    yield MODEL_NOTE
    if baselines:
        yield f"Captions by {', '.join(sorted(baselines))} are left out: they are not references."
    trained = {pair.scene for pair in pairs if pair.id not in benchmark}
    if shared := {pair.id for pair in pairs if pair.id in benchmark and pair.scene in trained}:
        yield (
            f"{len(shared):,} of the {len(benchmark):,} pairs in RSCC's benchmark subset are cut "
            "from an xBD image that also gives a training pair."
        )
