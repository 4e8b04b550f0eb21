"""From a `data` section to splits that are ready to train on."""

import hashlib
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from changewise.console import track
from changewise.data_modules.config import DataConfig
from changewise.data_modules.images import read_mask, read_pixels
from changewise.errors import ChangewiseError
from changewise.language.facts import mask_facts
from changewise.language.rules import write_captions, write_questions
from changewise.records import Corpus, Pair, Task
from changewise.settings import find_module

log = logging.getLogger(__name__)

#: Band statistics settle long before this many pairs.
_STATISTICS_PAIRS = 128


def _reader(name: object) -> ModuleType:
    return find_module("changewise.data_modules.readers", name, "data.reader")


def parse_data_config(values: Mapping[str, Any]) -> DataConfig:
    return _reader(values.get("reader")).Config.parse(values, "data")


def load_corpus(config: DataConfig, tasks: Collection[Task]) -> Corpus:
    """Read a dataset, carve a validation split if it has none, and write any text by rule."""
    if config.notice:
        log.warning(config.notice)
    corpus: Corpus = _reader(config.reader).read(config, tasks)
    splits, notes = dict(corpus.splits), list(corpus.notes)
    if "train" in splits and "val" not in splits:
        splits["train"], splits["val"] = carve(splits["train"], config.val_fraction)
    has_text = any(p.captions or p.questions for pairs in splits.values() for p in pairs)
    if config.subject and not has_text and {"caption", "qa"} & set(tasks):
        splits = {name: _with_rule_text(pairs, config.subject) for name, pairs in splits.items()}
        notes.append("Captions and questions are rule-generated from the masks.")
    sizes = ", ".join(f"{len(pairs):,} {name}" for name, pairs in splits.items())
    log.info("Data: %s in %s, with %s pairs", corpus.name, config.root, sizes)
    for note in notes:
        log.info("Note: %s", note)
    return Corpus(corpus.name, splits, tuple(filter(None, [config.notice, *notes])))


def split_of(corpus: Corpus, split: str) -> list[Pair]:
    if not corpus.splits.get(split):
        found = ", ".join(name for name, pairs in corpus.splits.items() if pairs)
        raise ChangewiseError(
            f"The {corpus.name} data has no pairs in a split called {split}, only in: {found}. "
            "Check the split's name and data.root."
        )
    return corpus.splits[split]


def carve(pairs: Sequence[Pair], fraction: float) -> tuple[list[Pair], list[Pair]]:
    """Set whole scenes aside by a hash of their names, the same for every seed and machine."""
    scenes = sorted({p.scene for p in pairs}, key=lambda s: hashlib.sha256(s.encode()).digest())
    held = set(scenes[: min(max(1, round(fraction * len(scenes))), len(scenes) - 1)])
    return [p for p in pairs if p.scene not in held], [p for p in pairs if p.scene in held]


def _with_rule_text(pairs: list[Pair], subject: str) -> list[Pair]:
    masks = ((pair.id, pair.mask) for pair in track(pairs, "Writing text from masks"))
    facts = {key: mask_facts(read_mask(mask) == 1) for key, mask in masks if mask}
    questions = write_questions(facts, subject)
    return [
        replace(p, captions=write_captions(p.id, facts[p.id], subject), questions=questions[p.id])
        if p.mask
        else p
        for p in pairs
    ]


def has_labels(pair: Pair, task: Task) -> bool:
    return bool({"mask": pair.mask, "caption": pair.captions, "qa": pair.questions}[task])


def spread(pairs: Sequence[Pair], count: int) -> list[Pair]:
    """At most `count` pairs, evenly spaced."""
    count = min(count, len(pairs))
    return [pairs[i * len(pairs) // count] for i in range(count)]


def band_statistics(pairs: Sequence[Pair]) -> dict[str, list[float]]:
    """Each band's `mean` and `std` over both dates of a sample of `pairs`."""
    moments: list[np.ndarray] = []
    for pair in spread(pairs, _STATISTICS_PAIRS):
        pixels = read_pixels(pair)
        values = np.stack([pixels.before, pixels.after]).astype(np.float64)
        moments.append(np.stack([values.mean((0, 1, 2)), (values**2).mean((0, 1, 2))]))
        if moments[-1].shape != moments[0].shape:
            raise ChangewiseError(
                f"{pair.before} has {values.shape[-1]} bands, unlike {pairs[0].before}. "
                "Save all images with the same bands."
            )
    mean, square = np.mean(moments, axis=0)
    return {"mean": mean.tolist(), "std": np.sqrt(np.maximum(square - mean**2, 1e-8)).tolist()}
