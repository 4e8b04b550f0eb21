"""The held-out protocol: one split, its controls and probes, and the files that record it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from changewise import __version__
from changewise.console import progress_bar
from changewise.data_modules.mixture import Mixture
from changewise.data_modules.sampling.tiles import Tile
from changewise.data_modules.sampling.windows import spread
from changewise.distributed import ranks
from changewise.errors import SharedError
from changewise.evaluation.config import EvaluationConfig
from changewise.evaluation.cost import prediction_cost
from changewise.evaluation.fingerprints import Fingerprint, seen_before, split_id
from changewise.evaluation.predict import Predictor
from changewise.evaluation.samples import ranked_samples
from changewise.evaluation.saved_masks import whole_maps, write_masks
from changewise.evaluation.saving import FORMAT_VERSION, save_scores
from changewise.metrics.controls import FITTED_HERE, Majority
from changewise.metrics.results import Result, Results, label_ids
from changewise.metrics.scoring import ScoreOptions, score
from changewise.metrics.similarity import DEFAULT_EMBEDDER, sharpened_similarities
from changewise.models.base import ChangeModel
from changewise.models.precision import Hardware, keep_freed_memory
from changewise.records import RANDOM_START, UNLABELLED_NOTE
from changewise.reports.run import Sample

log = logging.getLogger(__name__)


@dataclass
class Evaluation:
    """`summary` is what `metrics.json` holds."""

    summary: dict[str, Any]
    results: Results
    samples: list[Sample]
    masks: Mapping[str, np.ndarray]

    def save(self, folder: Path, title: str, history: Sequence[dict[str, float]]) -> None:
        write_masks(folder, self.masks, self.summary)
        save_scores(folder, title, self.summary, self.results, history, self.samples)


def evaluate(
    model: ChangeModel,
    data: Mixture,
    split: str,
    config: EvaluationConfig,
    hardware: Hardware,
    seen: Mapping[str, Fingerprint],
    about: dict[str, Any],
    limit: int | None = None,
    keep_masks: bool = False,
) -> Evaluation | None:
    """Score `model` on a split, or on `limit` of its tiles. Only rank zero gets the result.

    `seen` is what the model's run met, and `about` adds to the summary.
    """
    tiles = _chosen_tiles(model, data, split, limit)
    embedder = DEFAULT_EMBEDDER if config.similarity is True else config.similarity or None
    options = ScoreOptions(config.meteor, embedder, config.resamples)
    if embedder:  # fail now, not after the model has run
        ranks.from_leader(lambda: sharpened_similarities(["a road"], [["a road"]], embedder))
    if hardware.device.type == "cpu":
        keep_freed_memory()
    model.views = config.views
    predictor = Predictor(model.eval(), data.main.config, hardware, config.beams)
    predictor = replace(predictor, threshold=_threshold(predictor, data, config))
    predictor = replace(predictor, keep_masks=keep_masks)
    log.info("Evaluating %s %s pairs", f"{_count_pairs(tiles):,}", split)
    with progress_bar("Evaluating", len(tiles)) as advance:
        items = predictor.run(tiles, probes=True, on_batch=advance)
    if not ranks.is_leader():
        return None
    overlap, warnings = seen_before(tiles, seen)
    _add_majority(items, Majority(data.splits.get("train") or tiles))
    notes = [*warnings, *_gaps(model, items), *_notes(model, data, split, config)]
    if about.get("start") == RANDOM_START:
        notes.append("The model started from random weights, with no pretraining.")
    if about.get("used_unlabelled"):
        notes.append(UNLABELLED_NOTE)
    results = Results(items, model.legend, notes)
    scoring = score(results, options)
    summary = {
        "format_version": FORMAT_VERSION,
        "data": data.name,
        "split": split,
        "split_id": split_id(tiles),
        "data_ids": data.split_ids(split),
        "label_ids": label_ids(results),
        "pairs": _count_pairs(tiles),
        "tiles": len(tiles),
        "split_sizes": {name: _count_pairs(own) for name, own in data.splits.items()},
        "crop": data.main.config.crop,
        **about,
        "beams": config.beams,
        "views": config.views,
        "threshold": predictor.threshold,
        "embedder": options.similarity,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        **prediction_cost(predictor, tiles),
        "hardware": str(hardware),
        "changewise": __version__,
        "overlap": overlap,
        "notes": scoring.notes,
        "metrics": scoring.metrics,
        "intervals": scoring.intervals,
    }
    return Evaluation(
        summary, results, ranked_samples(predictor, tiles, items), whole_maps(tiles, items)
    )


def _chosen_tiles(model: ChangeModel, data: Mixture, split: str, limit: int | None) -> list[Tile]:
    tiles = spread(data.split(split), limit) if limit else data.split(split)
    if not any(tile.has_labels(task) for tile in tiles for task in model.tasks):
        raise SharedError(
            f"The {split} split of {data.name} has no {' or '.join(model.tasks)} labels to score "
            "this model against. Choose other data or another split."
        )
    return tiles


def _count_pairs(tiles: Sequence[Tile]) -> int:
    return len({tile.pair.id for tile in tiles})


def _add_majority(items: Sequence[Result], majority: Majority) -> None:
    for item in items:
        blind = majority.said(item)
        item.controls["majority"] = replace(
            blind, caption=None if item.said.caption is None else blind.caption
        )


def _threshold(predictor: Predictor, data: Mixture, config: EvaluationConfig) -> float:
    if config.threshold != "tune":
        return config.threshold
    if not any(tile.has_labels("mask") for tile in data.splits.get("val", ())):
        raise SharedError(
            f"evaluation.threshold=tune needs validation masks, and {data.name} has none. "
            "Tune on the training data, then give that number here."
        )
    return predictor.best_threshold(data.split("val"))


def _gaps(model: ChangeModel, items: Sequence[Result]) -> list[str]:
    """Why a head's scores are missing, as they often are in a small split."""
    notes, facts = [], [item.true_facts for item in items if item.true_facts]
    if "mask" in model.tasks and facts and not any(found.changed for found in facts):
        notes.append("No pixel of this split has changed, so it cannot show that change is found.")
    if "qa" in model.tasks and not any(item.questions for item in items):
        notes.append("This split has no questions, so answers are not scored.")
    return notes


def _notes(model: ChangeModel, data: Mixture, split: str, config: EvaluationConfig) -> list[str]:
    notes = data.notes
    if not data.splits.get("train") and {"caption", "qa"} & set(model.tasks):
        notes.append(FITTED_HERE)
    if data.legend and data.legend != model.legend:
        notes.append("The model was trained on other classes, so only binary change is scored.")
    if config.threshold == "tune" and split.partition("_")[0] in ("val", "all"):
        notes.append("The threshold was tuned on validation pairs, which are among those scored.")
    return notes
