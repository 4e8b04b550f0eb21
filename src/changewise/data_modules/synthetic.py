"""A synthetic set joins the training data only after a check that it leaks nothing.

All its splits are for training. The vocabulary, the normalisation and the length of an epoch come
from the real pairs. At a ratio of 1, real pairs are trained on only as the set's backgrounds. To
pretrain in that way, give the finished run as `init_from` to a run on the real pairs.

`data.synthetic.root` may be any dataset that is binary or has the real data's classes. Choose its
reader with `+data@data.synthetic=second`, and set its keys as in `+data.synthetic.bands=[3,2,1]`.

Training refuses a set that holds, or learned from, images or labels which the run holds back.
Images are known by their bytes, so a re-encoded copy is not caught, and nothing can tell what
someone else's set learned from. `init_from` is not checked, so pretrain with the
`data.real_fraction` and `data.real_seed` that you tune with.
"""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from changewise.data_modules.checks.fingerprints import Fingerprint, Hasher
from changewise.data_modules.config import DataConfig, SyntheticConfig, parse_data_config
from changewise.data_modules.corpus import Dataset, load_dataset
from changewise.data_modules.files.folders import name_some
from changewise.errors import ChangewiseError, check_format_version
from changewise.files import read_json
from changewise.records import Pair, Task

FORMAT_VERSION = 1
RECORD = "synthesis.json"


class Origin(BaseModel):
    """The real data behind a set. `labels` and `images` are all that synthesis could see."""

    name: str
    real_fraction: float
    real_seed: int
    bands: list[int] | None
    classes: list[str] | None
    labels: Fingerprint
    images: Fingerprint


class Record(BaseModel):
    """What `changewise synthesize` leaves in its folder. `pairs` is None until it has finished."""

    format_version: int = FORMAT_VERSION
    pairs: int | None = None
    settings: dict[str, Any]
    quality: dict[str, Any] = {}
    notes: list[str] = []
    used_unlabelled: bool = False
    origin: Origin


def find_record(root: Path) -> Record | None:
    """That of a folder or of its manifest. Other people's sets have none."""
    path = (root.parent if root.is_file() else root) / RECORD
    if not path.is_file():
        return None
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    check_format_version(version, FORMAT_VERSION, path)
    try:
        return Record.model_validate(content)
    except ValidationError as error:
        raise ChangewiseError(
            f"{path} is not as changewise wrote it. Restore it, or synthesise the set again."
        ) from error


def uses_unlabelled(config: SyntheticConfig) -> bool:
    record = find_record(config.root) if config.is_used and config.root else None
    return bool(record and record.used_unlabelled)


def sets_behind(pairs: Iterable[Pair]) -> dict[Path, Record]:
    """The sets that hold these pairs' images, whichever wrapper folder or manifest led to them."""
    folders = {folder.resolve() for folder in {pair.before.parent for pair in pairs}}
    roots = sorted(folder.parent for folder in folders if folder.name == "A")
    return {root: record for root in roots if (record := find_record(root))}


def mixed_in(root: Path, sets: Collection[Path]) -> str:
    """What to say of real data that has synthetic pairs among its own."""
    return (
        f"{root} takes in the synthetic pairs of {name_some(sets)}, which must not enter "
        "validation or test. Keep them out of the real data, and name them in data.synthetic.root."
    )


def load_real(config: DataConfig, tasks: Collection[Task]) -> Dataset:
    """A dataset that may give validation and test pairs."""
    if find_record(config.root):
        raise ChangewiseError(
            f"{config.root} is synthetic, so it cannot give validation or test pairs. Name the "
            f"real data here, and add data.synthetic.root={config.root}. To train on it alone, "
            "also add data.synthetic.ratio=1."
        )
    dataset = load_dataset(config, tasks)
    pairs = [*dataset.pairs("train"), *dataset.withheld, *dataset.unlabelled, *dataset.held_out]
    if sets := sets_behind(pairs):
        raise ChangewiseError(mixed_in(config.root, sets))
    return dataset


def load_synthetic(real: Sequence[Dataset], tasks: Collection[Task]) -> Dataset:
    """The set that the first of a run's datasets names, with all its pairs in train."""
    main = real[0].config
    if (root := main.synthetic.root) is None:
        raise ChangewiseError(
            f"data.synthetic.ratio={main.synthetic.ratio} needs data.synthetic.root. Make a set "
            "with `changewise synthesize`, or add -m: a sweep makes the sets that it needs."
        )
    if not root.exists():
        raise ChangewiseError(f"data.synthetic.root={root} does not exist. Check the path.")
    if record := find_record(root):
        _check_record(record, root, real)
    try:
        dataset = load_dataset(_synthetic_config(real[0], record), tasks, train_only=True)
    except ChangewiseError as error:
        error.add_note("This is the synthetic set: write +data.synthetic. in place of data.")
        raise
    if not record:
        for folder, inner in sets_behind(dataset.pairs("train")).items():
            _check_record(inner, folder, real)
        _refuse_withheld_pairs(dataset, real)
    return dataset


def _synthetic_config(main: Dataset, record: Record | None) -> DataConfig:
    """As plain folders or a manifest, unless the record or further keys say otherwise."""
    config = main.config
    values = config.model_dump(include=set(DataConfig.model_fields) - {"synthetic"})
    values |= dict.fromkeys(("homepage", "download", "notice", "bands", "value_range", "nodata"))
    values |= {"reader": "folder", "folders": {}, "scene_pattern": None, "check_values": False}
    if record:
        numbers = {name: number for number, name in enumerate(record.origin.classes or ())}
        values["labels"] = {"classes": numbers or None, "ignore": None}
        values["value_range"] = config.value_range
    elif not main.legend:
        values["labels"] = {"classes": None, "ignore": None}
    if "reader" in (own := config.synthetic.model_extra or {}):
        values = {}
    fixed = config.model_dump(include={"crop", "subject", "synthetic"})
    fixed |= {"name": "synthetic", "root": config.synthetic.root, "real_fraction": 1}
    return parse_data_config(values | own | fixed, "data.synthetic")


def _check_record(record: Record, root: Path, real: Sequence[Dataset]) -> None:
    main = real[0]
    if record.pairs is None:
        raise ChangewiseError(f"{root} is unfinished. Run its `changewise synthesize` again.")
    if record.origin.name == main.config.name and record.origin.bands != main.bands:
        raise ChangewiseError(
            f"{root} was made with data.bands={record.origin.bands}, and this run has "
            f"data.bands={main.bands}. Use the same, with data.rgb_first=false for None, or "
            "synthesise another set."
        )
    _refuse_leaks(record.origin, root, real)


def _refuse_leaks(origin: Origin, root: Path, real: Sequence[Dataset]) -> None:
    """A set from fewer labels than the run has, or from other data, gives nothing away."""
    dates, whole = Hasher(by_date=True), Hasher(by_date=False)
    for dataset in real:
        if seen := dates.touching(dataset.held_out, origin.images):
            raise ChangewiseError(
                f"{root} was made from images that this run holds out of {dataset.name}: "
                f"{_named(seen)}. Synthesise it again with this run's data settings."
            )
        allowed = whole.fingerprint(dataset.pairs("train"))
        if seen := whole.touching(dataset.withheld, beyond(origin.labels, allowed)):
            config = dataset.config
            raise ChangewiseError(
                f"{root} learned from labels that this run withholds: {_named(seen)}. It was made "
                f"with data.real_fraction={origin.real_fraction:g} "
                f"data.real_seed={origin.real_seed}. Train with those, or synthesise again with "
                f"data.real_fraction={config.real_fraction:g} data.real_seed={config.real_seed}."
            )


def beyond(known: Fingerprint, allowed: Fingerprint) -> Fingerprint:
    """Pairs may repeat and windows overlap, so a withheld pair can touch one that is allowed."""
    return {
        key: [window for window in windows if window not in allowed.get(key, ())]
        for key, windows in known.items()
    }


def _refuse_withheld_pairs(synthetic: Dataset, real: Sequence[Dataset]) -> None:
    """With no record, all that can be known is whether the set holds the real pairs themselves."""
    if withheld := [pair for dataset in real for pair in dataset.withheld]:
        whole = Hasher(by_date=False)
        if seen := whole.touching(withheld, whole.fingerprint(synthetic.pairs("train"))):
            raise ChangewiseError(
                f"{synthetic.config.root} holds real pairs whose labels data.real_fraction "
                f"withholds: {_named(seen)}. Remove them from the synthetic set."
            )


def _named(pairs: Sequence[Pair]) -> str:
    return name_some([pair.id for pair in pairs], 3)
