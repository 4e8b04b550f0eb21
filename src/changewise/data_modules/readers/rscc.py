"""RSCC: model-written captions for disasters in xBD and EBD (arXiv 2509.01907).

JSON Lines files hold one caption a record. Their paths may be those of the authors' machine, so
images are matched by file name. The benchmark subset is the test split, and the rest is train.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from changewise.data_modules.config import DataConfig
from changewise.data_modules.files import folders
from changewise.data_modules.readers._listed import Collector, Record, as_path, stem_of
from changewise.records import Caption, Corpus, Pair, Task

MODEL_NOTE = "RSCC's captions were written by a vision-language model."

_DATES = ("pre_image", "post_image")
_SUBSET = re.compile(r"xbd[\W_]?subset", re.IGNORECASE)


class Config(DataConfig):
    """RSCC has no keys of its own."""


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    collector = Collector(config, "JSON Lines file with pre_image and post_image")
    records = collector.records_with(_DATES, r"\.jsonl$|(rscc|qvq|subset).*\.json$")
    # QvQ-Max wrote the references. Other models' output may lie among them.
    models = set(map(_model, records))
    references = {model for model in models if "qvq" in model.lower()}
    baselines = models - references - {""} if references else set()
    root, copies = collector.root, _images_by_name(collector.root)
    pairs: list[Pair] = []
    benchmark: set[str] = set()

    def take(record: Record) -> None:
        names = [PureWindowsPath(as_path(record.text(key))).name for key in _DATES]
        before, after = (copies.get(name.lower(), [root / name]) for name in names)
        captions = tuple(Caption(text, "model") for text in record.texts("change_caption"))
        key = stem_of(names[0]).replace("_pre_disaster", "")
        pairs.append(Pair(key, re.sub(r"_part\d+$", "", key), before[0], after[0], None, captions))
        places = [str(path.relative_to(root.parent)) for path in before]
        if any(map(_SUBSET.search, (record.file.name, record.text("pre_image"), *places))):
            benchmark.add(key)

    collector.read((record for record in records if _model(record) not in baselines), take)
    # A benchmark pair may also be listed with the full set, and must not train.
    for pair in pairs:
        split = "test" if pair.id in benchmark else "train"
        collector.add(split, replace(pair, id=f"{split}/{pair.id}"))
    return collector.corpus(_notes(pairs, benchmark, baselines))


def _model(record: Record) -> str:
    return str(record.get("model_id") or "")


def _images_by_name(root: Path) -> dict[str, list[Path]]:
    """Names are unique across events, so a second file of one name is the subset's copy."""
    images = defaultdict(list)
    for folder in folders.walk(root, depth=folders.MAX_DEPTH + 2):
        for path in folders.list_files(folder, folders.IMAGE_SUFFIXES):
            images[path.name.lower()].append(path)
    return images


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
