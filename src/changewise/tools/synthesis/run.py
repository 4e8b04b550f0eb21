"""From a dataset to a finished synthetic set. The same call continues, extends or reuses one."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from changewise.console import track
from changewise.data_modules.config import DataConfig
from changewise.data_modules.files.folders import MANIFEST_NAME
from changewise.data_modules.files.images import for_display
from changewise.data_modules.manifests.table import write_manifest
from changewise.data_modules.sampling.windows import cover, spread
from changewise.data_modules.synthetic import FORMAT_VERSION, Record, load_real
from changewise.errors import ChangewiseError
from changewise.records import UNLABELLED_NOTE, Pair
from changewise.tools.chat import ChatClient, ChatConfig
from changewise.tools.synthesis.generator import GENERATOR_VERSION, Generator
from changewise.tools.synthesis.inpaint import Inpainter
from changewise.tools.synthesis.knowledge import Knowledge
from changewise.tools.synthesis.material import UNKNOWN, Material, Square
from changewise.tools.synthesis.plan import Plan
from changewise.tools.synthesis.quality import image_quality, label_quality
from changewise.tools.synthesis.sheet import REPORT, write_sheet
from changewise.tools.synthesis.shortcuts import MAX_PAIRS, shortcut_auc
from changewise.tools.synthesis.store import Line, Store
from changewise.tools.synthesis.teacher import PseudoLabel, Teacher
from changewise.tools.synthesis.text import with_text
from changewise.tools.synthesis.vlm import plan_by_model
from changewise.tools.synthesis.workers import default_workers, make_pairs

log = logging.getLogger(__name__)

NOTE = "The images are synthetic, and the captions and questions are rule-generated."
_BLIND_TEACHER = (
    "The teacher marks far less change than the labelled pairs have. Change that it misses is "
    "labelled unchanged, so check its validation scores, or train it for longer."
)
#: A teacher is doubted if it marks less than this share of the labelled pairs' rate of change.
_LEAST_MARKED = 0.2
#: FID and KID look at no more than this many images of each set.
_MAX_IMAGES = 1000


@dataclass(frozen=True)
class Options:
    """What `data.synthetic` does not say. `fid` is a timm model, or "auto" for Inception first."""

    seed: int = 0
    planner: ChatConfig | None = None
    inpainter: str | None = None
    fid: str | None = None
    workers: int | None = None
    teacher: str | None = None


def synthesize(config: DataConfig, out: Path, options: Options) -> dict[str, Any]:
    """Make `config.synthetic.count` pairs in `out`, and return a summary of the set."""
    dataset, method = load_real(config, ["mask"]), config.synthetic.method
    material = Material.of(dataset)
    _refuse_unfit(config, material, options)
    generator = Generator(material, Knowledge.learn(material), method, options.seed)
    if options.teacher:
        labels = Teacher(options.teacher, dataset).label(material, method != "self_training")
        generator = replace(generator, pseudo_labels=labels)
    store, count = Store(out, material), config.synthetic.count
    record = Record(settings=_settings(generator, options), origin=material.origin)
    with store.claimed(record) as earlier:
        if earlier and earlier.pairs and earlier.pairs > count:
            raise ChangewiseError(
                f"{out} holds {earlier.pairs:,} pairs, which is more than {count:,}. Give "
                f"--count {earlier.pairs} or more, or choose a new folder for a smaller set."
            )
        lines = _complete(count, generator, store, record, options)
        pairs = with_text([_pair(line, store) for line in lines], lines, material)
        write_manifest(out / MANIFEST_NAME, {"train": pairs})
        quality = earlier.quality if earlier and earlier.pairs == count else {}
        quality |= label_quality(generator.knowledge.pixels, _pixels(lines), material)
        quality |= _shortcuts(generator, pairs)
        used = bool(options.teacher or (method == "copy_paste" and material.unlabelled))
        notes = [NOTE, *filter(None, [used and UNLABELLED_NOTE, config.notice])]
        if generator.pseudo_labels:
            marked = fmean((x.kinds(material.side) > 0).mean() for x in generator.pseudo_labels)
            quality["teacher_change_ratio"] = marked
            notes += [_BLIND_TEACHER] * (marked < _LEAST_MARKED * quality["real_change_ratio"])
        found = {"pairs": count, "quality": quality, "notes": notes, "used_unlabelled": used}
        store.write_record(record := record.model_copy(update=found))
        try:
            if options.fid:
                quality |= image_quality(*_later_dates(material, pairs), options.fid)
                store.write_record(record)
        finally:
            write_sheet(out, record, generator, pairs, lines)
    return {
        "format_version": FORMAT_VERSION,
        "root": str(out),
        **found,
        "labelled_pairs": sum(map(len, material.origin.labels.values())),
        "backgrounds": len({line["background"]["pair"] for line in lines}),
        "settings": record.settings,
        "report": str(out / REPORT),
    }


def _refuse_unfit(config: DataConfig, material: Material, options: Options) -> None:
    method, bands = config.synthetic.method, material.decoder.band_count
    if options.planner and method != "knowledge":
        raise ChangewiseError(f"--method {method} follows no plan. Leave out --planner.")
    if options.inpainter and method in ("copy_paste", "self_training"):
        raise ChangewiseError(f"--method {method} paints nothing. Leave out --inpainter.")
    if options.teacher and method == "copy_paste":
        raise ChangewiseError("--method copy_paste uses no second date. Leave out --teacher.")
    if (options.teacher or method == "self_training") and not material.unlabelled:
        raise ChangewiseError(
            "Every training pair has a mask, or cannot be used, so a teacher has nothing to label. "
            "Add pairs with no mask and set data.unlabelled=true, or leave out --teacher and the "
            "method self_training."
        )
    if method == "self_training" and not options.teacher:
        raise ChangewiseError(
            "The method self_training needs a model to label the pairs. Give `changewise "
            "synthesize` --teacher RUN. A sweep needs a mask head and data.synthetic.teacher=true."
        )
    if options.inpainter and bands != 3:
        raise ChangewiseError(
            f"An inpainting pipeline paints red, green and blue, and the images have {bands} "
            "bands. Choose three with data.bands, or leave out --inpainter."
        )


def _settings(generator: Generator, options: Options) -> dict[str, Any]:
    """All that decides the pixels, beside the record's origin."""
    material = generator.material
    return {
        "generator_version": GENERATOR_VERSION,
        "method": generator.method,
        "seed": options.seed,
        "planner": options.planner and options.planner.name,
        "inpainter": options.inpainter,
        "pseudo_labels": _digest(generator.pseudo_labels),
        "size": material.side,
        "value_range": list(material.decoder.value_range),
        "real_fraction": material.origin.real_fraction,
        "real_seed": material.origin.real_seed,
        "label_counts": sorted(map(list, generator.knowledge.pixels.items())),
    }


def _digest(labels: Sequence[PseudoLabel]) -> str | None:
    return sha256(b"".join(label.packed for label in labels)).hexdigest()[:16] if labels else None


def _complete(
    count: int, generator: Generator, store: Store, record: Record, options: Options
) -> list[Line]:
    """Make those of the first `count` pairs that are not there yet."""
    lines = store.finished()
    if options.planner:  # A set that names a planner has no change that was planned otherwise.
        lines = {n: x for n, x in lines.items() if x["planner"] == "model"}
    missing = sum(number not in lines for number in range(1, count + 1))
    log.info("Making %s of %s pairs in %s", f"{missing:,}", f"{count:,}", store.folder)
    if missing:
        with ExitStack() as stack:
            every = islice(generator.plans(), count)
            plans: Iterable[Plan] = (plan for plan in every if plan.number not in lines)
            workers = options.workers or default_workers(missing)
            if options.inpainter:
                generator, workers = replace(generator, inpainter=Inpainter(options.inpainter)), 1
            if options.planner:
                client = stack.enter_context(ChatClient(options.planner))
                plans = plan_by_model(plans, generator, client)
            store.write_record(record)
            made = make_pairs(plans, generator, store, workers)
            store.record_lines(lines, track(made, "Synthesising", missing))
    return [lines[number] for number in range(1, count + 1)]


def _pair(line: Line, store: Store) -> Pair:
    """Pairs on the same real ground are one scene."""
    return replace(store.pair(line["number"]), scene=line["background"]["pair"])


def _pixels(lines: Sequence[Line]) -> Counter[int]:
    return sum((Counter(dict(line["pixels"])) for line in lines), Counter())


def _shortcuts(generator: Generator, pairs: Sequence[Pair]) -> dict[str, float | None]:
    material, donors = generator.material, spread(generator.knowledge.donors, MAX_PAIRS)

    def without_real_change(pair: Pair, plan: Plan) -> Square:
        made, own = material.read_synthetic(pair), generator.background(plan)[1].kinds
        return replace(made, kinds=np.where(own > 0, UNKNOWN, made.kinds))

    added = map(without_real_change, pairs[:MAX_PAIRS], generator.plans())
    return {
        "shortcut_auc": shortcut_auc(added),
        "real_shortcut_auc": shortcut_auc(material.read_donor(donor.tile) for donor in donors),
    }


def _later_dates(
    material: Material, pairs: Sequence[Pair]
) -> tuple[Iterator[np.ndarray], Iterator[np.ndarray]]:
    """The real ones are those of all training pairs, since this needs no label."""
    side = material.side
    squares = [
        (scene.pair, window)
        for scene in material.scenes
        if scene.window
        for window, _ in cover(scene.window, side, side)
    ]
    real = (material.decoder.read(*square).after for square in spread(squares, _MAX_IMAGES))
    made = (material.read_synthetic(pair).after for pair in pairs[:_MAX_IMAGES])
    return map(for_display, real), map(for_display, made)
