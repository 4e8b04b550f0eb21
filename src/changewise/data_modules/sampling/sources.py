"""The tiles that training draws from each dataset, and their shares of the samples."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from changewise.data_modules.corpus import Dataset
from changewise.data_modules.sampling.tiles import Tile
from changewise.data_modules.sampling.windows import spread
from changewise.errors import ChangewiseError
from changewise.records import Task

log = logging.getLogger(__name__)

#: Band statistics settle long before this many tiles.
_STATISTICS_TILES = 128


@dataclass(frozen=True)
class WeightedTiles:
    """One dataset's training tiles, and its share of the samples relative to the others'.

    `subject` is what its masks mark. With none, rules ask only about pairs that have text.
    """

    tiles: Sequence[Tile]
    weight: float
    subject: str | None = None
    is_synthetic: bool = False


def without_rule_text(dataset: Dataset) -> Dataset:
    """Beside a dataset's own text, templates would teach the text heads another style."""

    def bare(tile: Tile) -> Tile:
        captions = tuple(caption for caption in tile.captions if caption.origin != "rule")
        questions = tuple(question for question in tile.questions if question.origin != "rule")
        origins = tile.stored_text - {"rule"}
        return replace(tile, captions=captions, questions=questions, stored_text=origins)

    log.info("The real pairs have their own text, so the synthetic pairs' rule text is not used.")
    subjectless = dataset.config.model_copy(update={"subject": None})
    return replace(
        dataset, config=subjectless, splits={"train": [*map(bare, dataset.splits["train"])]}
    )


def labelled_tiles(dataset: Dataset, tasks: Collection[Task]) -> list[Tile]:
    tiles = dataset.splits.get("train", [])
    if not (tiles := [tile for tile in tiles if any(map(tile.has_labels, tasks))]):
        raise ChangewiseError(
            f"The {dataset.name} data has no training pair with labels for "
            f"{' or '.join(tasks)}. Remove it from the mix."
        )
    return tiles


def with_share(
    real: Sequence[WeightedTiles], extra: WeightedTiles, ratio: float | None
) -> list[WeightedTiles]:
    """Give `extra` its share of the samples, and the real sources the rest as before."""
    if ratio is None:
        ratio = len(extra.tiles) / (len(extra.tiles) + sum(len(source.tiles) for source in real))
    log.info("Synthetic pairs make up %.4g%% of the training samples.", 100 * ratio)
    return _shared(real, extra, ratio)


def by_kind_of_step(
    sources: Sequence[WeightedTiles], tasks: Collection[Task], crop_steps: int
) -> tuple[Sequence[WeightedTiles], Sequence[WeightedTiles]]:
    """The sources of the joint steps, and those of the crop steps."""
    if not displaces_text(sources, tasks, crop_steps):
        return sources, sources
    *real, extra = sources
    in_steps = extra.weight * (crop_steps + 1)
    joint, crops = max(0, in_steps - crop_steps), min(1, in_steps / crop_steps)
    return _shared(real, extra, joint), _shared(real, extra, crops)


def displaces_text(
    sources: Sequence[WeightedTiles], tasks: Collection[Task], crop_steps: int
) -> bool:
    """Whether synthetic pairs would cost the joint steps text, and can go to other steps."""

    def has_text(source: WeightedTiles) -> bool:
        return any(tile.has_labels(task) for tile in source.tiles for task in {*tasks} - {"mask"})

    *real, last = sources
    return crop_steps > 0 and last.is_synthetic and not has_text(last) and any(map(has_text, real))


def _shared(
    real: Sequence[WeightedTiles], extra: WeightedTiles, ratio: float
) -> list[WeightedTiles]:
    total = sum(source.weight for source in real)
    shrunk = (replace(source, weight=(1 - ratio) * source.weight / total) for source in real)
    return [source for source in (*shrunk, replace(extra, weight=ratio)) if source.weight]


def band_statistics(sources: Sequence[WeightedTiles]) -> dict[str, list[float]]:
    """Each band's `mean` and `std` over both dates, with each source at its weight."""
    moments, weights = [], []
    for source in sources:
        tiles = spread(source.tiles, _STATISTICS_TILES)
        for tile in tiles:
            pixels = tile.read()
            values = np.stack([pixels.before, pixels.after]).astype(np.float64)
            if len(values := values[~np.isnan(values[..., 0])]):
                moments.append([values.mean(axis=0), (values**2).mean(axis=0)])
                weights.append(
                    source.weight / len(tiles) * len(values) / pixels.before[..., 0].size
                )
    if not moments:
        raise ChangewiseError("The training images hold nothing but nodata. Check data.nodata.")
    mean, square = np.average(moments, axis=0, weights=weights)
    return {"mean": mean.tolist(), "std": np.sqrt(np.maximum(square - mean**2, 1e-8)).tolist()}
