"""RSCC: model-written captions for disasters in xBD and EBD (arXiv 2509.01907).

Each record of its JSON Lines files has `pre_image`, `post_image` and `change_caption`. Their paths
may be those of the authors' machine, so images are matched by file name. The benchmark subset is
the test split, and the rest is train. The hub has only EBD's images. xBD's pairs are quarters of
its images, which need not be cut.

The images come in three parts, and the results name any part that is missing.

1. `changewise data download rscc` fetches all 62,351 captions, and EBD's 18,215 pairs.
2. Put xBD's images, from xview2.org, anywhere under the root.
3. Put the 988 test pairs, which the homepage links to, in `xbd_subset` under the root. They are
   among xBD's pairs, so add them before you train, or the model trains on them. The other quarters
   of their images stay in train, as published.

Where records name QvQ-Max, other models' captions are left out.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from changewise.data_modules.config import DataConfig
from changewise.data_modules.files import folders
from changewise.data_modules.layouts.names import FolderNames, Vocabulary
from changewise.data_modules.readers._listed import Collector, Record, as_path, stem_of
from changewise.records import Caption, Corpus, Pair, Problem, Task, Window

MODEL_NOTE = "RSCC's captions were written by a vision-language model."

_DATES = ("pre_image", "post_image")
_SUBSET = re.compile(r"xbd[\W_]?subset", re.IGNORECASE)
_PART = re.compile(r"_part([1-4])(?=\.\w+$)", re.IGNORECASE)
#: Parts 1 to 4 of an xBD image, row by row.
_QUARTERS = [Window(top, left, 512, 512) for top in (0, 512) for left in (0, 512)]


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
        before, after, window = _find(names, copies, root)
        captions = tuple(Caption(text, "model") for text in record.texts("change_caption"))
        key = stem_of(names[0]).replace("_pre_disaster", "")
        scene = re.sub(r"_part\d+$", "", key)
        pairs.append(Pair(key, scene, before, after, None, captions, window=window))
        places = [str(path.relative_to(root.parent)) for path in copies.get(names[0].lower(), ())]
        if any(map(_SUBSET.search, (record.file.name, record.text("pre_image"), *places))):
            benchmark.add(key)

    collector.read((record for record in records if _model(record) not in baselines), take)
    # A benchmark pair may also be listed with the full set, and must not train.
    for pair in pairs:
        split = "test" if pair.id in benchmark else "train"
        collector.add(split, replace(pair, id=f"{split}/{pair.id}"))
    corpus = collector.corpus(_notes(pairs, benchmark, baselines))
    # With no homepage, only the captions are wanted, as references.
    absent = _absent_parts(pairs, benchmark, config) if config.homepage else ()
    return replace(corpus, problems=(*corpus.problems, *absent))


def _find(
    names: list[str], copies: Mapping[str, list[Path]], root: Path
) -> tuple[Path, Path, Window | None]:
    """The files of those names, or else the whole images that they are a quarter of."""
    own = [copies.get(name.lower(), [root / name])[0] for name in names]
    wholes = [copies.get(_PART.sub("", name).lower()) for name in names]
    is_cut, part = all(name.lower() in copies for name in names), _PART.search(names[0])
    if part and wholes[0] and wholes[1] and not is_cut:
        return wholes[0][0], wholes[1][0], _QUARTERS[int(part[1]) - 1]
    return own[0], own[1], None


def _absent_parts(pairs: list[Pair], benchmark: set[str], config: DataConfig) -> Iterator[Problem]:
    """The two further downloads that the hub's copy needs."""
    of_xbd = {pair.id: pair for pair in pairs if pair.id != pair.scene}
    lacking = sum(not pair.before.exists() for pair in of_xbd.values())
    if lacking:
        message = (
            f"{lacking:,} of RSCC's pairs are quarters of xBD images that are not here. Get xBD "
            f"from https://xview2.org, and unpack or link it anywhere under {config.root}."
        )
        yield Problem("absent_pair", message, serious=False)
    if not benchmark:
        message = (
            f"There is no test split. RSCC's 988 test pairs are a separate download from "
            f"{config.homepage}: put them in {config.root / 'xbd_subset'}."
        )
        if lacking < len(of_xbd):
            message += " Until then they are among the training pairs, and cannot test this model."
        yield Problem("absent_pair", message, serious=False)


def _model(record: Record) -> str:
    return str(record.get("model_id") or "")


def _images_by_name(root: Path) -> dict[str, list[Path]]:
    """Names are unique across events, so a second file of one name is the subset's copy."""
    images, words = defaultdict(list), Vocabulary(FolderNames())
    for folder in folders.walk(root, depth=folders.MAX_DEPTH + 2):
        if folder != root and words.role(folder.name) == "mask":  # Masks have their images' names.
            continue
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
