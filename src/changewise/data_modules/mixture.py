"""A run has one dataset, or several that are sampled by weight and scored together.

Each dataset under `mix` has all the keys of `data`, but batching, augmentation and the budget are
read from `data` alone. Its name cannot be `synthetic` or the main dataset's. Samples come in the
exact ratio of the weights, where an unset weight is 1. If no weight is set, they follow the
datasets' numbers of tiles. Imagery that one dataset trains on and another holds out is a leak.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from changewise.data_modules.checks.fingerprints import Fingerprint, Hasher
from changewise.data_modules.checks.leakage import Leak, find_leaks, leak_problems, seen_of_test
from changewise.data_modules.checks.scan import Scan
from changewise.data_modules.config import DataConfig
from changewise.data_modules.contents import Contents, contents, data_ids
from changewise.data_modules.corpus import Dataset, refusal
from changewise.data_modules.matching import read_as_trained, with_bands_of
from changewise.data_modules.sampling.sources import (
    WeightedTiles,
    labelled_tiles,
    with_share,
    without_rule_text,
)
from changewise.data_modules.sampling.tiles import Tile
from changewise.data_modules.synthetic import load_real, load_synthetic
from changewise.errors import ChangewiseError
from changewise.records import SPLITS, Legend, Pair, Problem, Task

if TYPE_CHECKING:  # It imports torch.
    from changewise.models.blueprint import Imagery

log = logging.getLogger(__name__)

SYNTHETIC_NOTE = "Training used synthetic pairs. None of them is in validation or test."


@dataclass(frozen=True)
class Mixture:
    """`main` is the `data` section's dataset, and `others` are those under `mix`, by key."""

    main: Dataset
    others: Mapping[str, Dataset]
    #: Notes on held-out imagery that training meets. Only data that is loaded to score has any.
    leaks: tuple[str, ...] = ()

    @property
    def datasets(self) -> list[Dataset]:
        return [self.main, *self.others.values()]

    @property
    def name(self) -> str:
        return " + ".join(dataset.name for dataset in self.datasets)

    @property
    def notes(self) -> list[str]:
        synthetic = [SYNTHETIC_NOTE] * self.main.config.synthetic.is_used
        if not self.others:
            return [*self.main.notes, *self.leaks, *synthetic]
        own = [f"{dataset.name}: {note}" for dataset in self.datasets for note in dataset.notes]
        return [*own, *self.leaks, *synthetic]

    @property
    def legend(self) -> Legend | None:
        return next((dataset.legend for dataset in self.datasets if dataset.legend), None)

    @property
    def splits(self) -> dict[str, list[Tile]]:
        """Each split pooled over the datasets and, in a mix, also as `<split>_<dataset>`."""
        splits: dict[str, list[Tile]] = {}
        for key, dataset in [(self.main.name, self.main), *self.others.items()]:
            for name, tiles in dataset.splits.items():
                splits.setdefault(name, []).extend(tiles)
                if self.others and name in ("val", "test"):
                    splits[f"{name}_{key}"] = list(tiles)
        return splits

    def split(self, name: str) -> list[Tile]:
        """One of `splits`, or "all" for train, val and test together."""
        splits = {key: tiles for key, tiles in self.splits.items() if tiles}
        splits["all"] = [tile for key in SPLITS for tile in splits.get(key, ())]
        if name not in splits:
            raise ChangewiseError(
                f"The {self.name} data has no pairs in a split called {name}, only in: "
                f"{', '.join(splits)}. Check the split's name and data.root."
            )
        return splits[name]

    def split_ids(self, name: str) -> dict[str, str]:
        return data_ids({name: contents(self.split(name))})

    def contents(self, sources: Sequence[WeightedTiles]) -> dict[str, Contents]:
        """All that a run with these sources trains and validates on."""
        found = {name: contents(self.split(name)) for name in ("train", "val")}
        made = [tile for source in sources if source.is_synthetic for tile in source.tiles]
        return found | {"synthetic": contents(made)} if made else found

    def keeping(self, is_kept: Callable[[str, Tile], bool]) -> Self:
        """Only some tiles, chosen by their split's name and themselves."""

        def narrowed(dataset: Dataset) -> Dataset:
            splits = {x: [t for t in tiles if is_kept(x, t)] for x, tiles in dataset.splits.items()}
            return replace(dataset, splits=splits)

        others = {key: narrowed(dataset) for key, dataset in self.others.items()}
        return replace(self, main=narrowed(self.main), others=others)

    def read_as_trained(self, imagery: "Imagery | None", trained: Mapping[str, Any]) -> Self:
        return replace(self, main=read_as_trained(self.main, imagery, trained))

    def training_on_validation(self) -> Self:
        def joined(dataset: Dataset) -> Dataset:
            train = [tile for name in ("train", "val") for tile in dataset.splits.get(name, ())]
            return replace(dataset, splits={**dataset.splits, "train": train})

        others = {key: joined(dataset) for key, dataset in self.others.items()}
        return replace(self, main=joined(self.main), others=others)

    def sources(self, tasks: Collection[Task]) -> list[WeightedTiles]:
        """The training tiles that have a label for some head. Every head needs some.

        Synthetic pairs are read only here, so no split holds any and scoring never needs them.
        """
        ratio = self.main.config.synthetic.ratio
        real, train = ([], []) if ratio == 1 else (self.datasets, self.split("train"))
        synthetic = self._synthetic(tasks) if self.main.config.synthetic.is_used else None
        has_own_text = any(tile.stored_text - {"rule"} for tile in self.splits.get("train", ()))
        if synthetic and has_own_text and not self.main.config.synthetic.rule_text:
            synthetic = without_rule_text(synthetic)
        train = [*train, *(synthetic.splits["train"] if synthetic else ())]
        for task in tasks:
            if not any(self._teaches(tile, task) for tile in train):
                raise ChangewiseError(
                    f"No training pair of the {self.name if real else 'synthetic'} data has {task} "
                    f"labels. Add some, or leave that head out with loss.weights.{task}=0."
                    + " Or set data.synthetic.rule_text=true."
                    * (has_own_text and not real)
                )
        by_size, sources = all(d.config.weight is None for d in real), []
        for dataset in real:
            tiles = labelled_tiles(dataset, tasks)
            weight = len(tiles) if by_size else dataset.config.weight or 1
            sources.append(WeightedTiles(tiles, weight, dataset.config.subject))
        if not synthetic:
            return sources
        tiles = [tile for tile in synthetic.splits["train"] if any(map(tile.has_labels, tasks))]
        if not tiles:
            raise ChangewiseError(
                f"The synthetic pairs have no labels of their own for {' or '.join(tasks)}. "
                "Keep the mask head, or set data.synthetic.rule_text=true."
            )
        extra = WeightedTiles(tiles, 1, synthetic.config.subject, True)
        return with_share(sources, extra, ratio)

    def _teaches(self, tile: Tile, task: Task) -> bool:
        """A dataset that names its subject can take its questions from its masks."""
        config = self.main.config
        by_mask = task == "qa" and config.subject and config.text.masks and tile.has_labels("mask")
        return bool(by_mask) or tile.has_labels(task)

    def _synthetic(self, tasks: Collection[Task]) -> Dataset:
        dataset = _joined(load_synthetic(self.datasets, tasks), "synthetic", self.main)
        root = dataset.config.root
        if dataset.legend not in (None, self.legend):
            raise ChangewiseError(
                f"{root} has other classes than {self.name}. Name the same ones in the same order, "
                "or only two: '+data.synthetic.labels={classes:{NAME:VALUES,...},ignore:null}'."
            )
        for leak in _leaks_between([*self.datasets, dataset]):
            if leak.seen.pair.id.startswith("synthetic:"):
                raise ChangewiseError(
                    f"{root} shares imagery with {leak.held_out.side}: {leak}. Remove such pairs "
                    "from the synthetic set."
                )
        return dataset


def load_mixture(
    data: DataConfig,
    mix: Mapping[str, DataConfig],
    tasks: Collection[Task],
    trained_on: Fingerprint | None = None,
    to_score: bool = False,
) -> Mixture:
    """Splits that leak are refused or, `to_score`, noted. `trained_on` is a stored run's."""
    main, others = load_real(data, tasks), {}
    for key, config in mix.items():
        try:
            others[key] = _joined(load_real(config, tasks), key, main)
        except ChangewiseError as error:
            error.add_note(f"This is the dataset mix.{key}: write mix.{key}. in place of data.")
            raise
    mixture = Mixture(main, others)
    if len({dataset.legend for dataset in mixture.datasets} - {None}) > 1:
        raise ChangewiseError(
            f"The datasets of {mixture.name} have different classes. Give them the same names "
            "under labels.classes, in the same order, or make all but one binary."
        )
    shared = list(_leaks_between(mixture.datasets)) if others else []
    if data.skip_problems and shared:
        others = {key: _without(dataset, shared) for key, dataset in others.items()}
        mixture, shared = Mixture(_without(main, shared), others), []
    leaks = [
        *_earlier_leaks(mixture.datasets, trained_on or {}),
        *(leak for dataset in mixture.datasets for leak in dataset.leaks),
        *leak_problems(shared, "The mixed datasets overlap: remove these pairs from one of them."),
    ]
    if leaks and not to_score:
        heading = f"The splits of {mixture.name} leak, so it is not trained on:"
        refused = refusal(heading, leaks, can_skip=all(leak.pairs for leak in leaks))
        for key in (key for key, dataset in others.items() if dataset.leaks):
            refused.add_note(f"For the dataset mix.{key}, write mix.{key}. in place of data.")
        raise refused
    for leak in leaks:
        log.warning(leak.message)
    return replace(mixture, leaks=tuple(leak.message for leak in leaks))


def _without(dataset: Dataset, leaks: Sequence[Leak]) -> Dataset:
    own = [leak for leak in leaks if leak.seen.pair.id in dataset.scan.headers]
    if not (ids := {leak.seen.pair.id for leak in own}):
        return dataset
    splits = {x: [t for t in tiles if t.pair.id not in ids] for x, tiles in dataset.splits.items()}
    note = f"{len(ids):,} of the pairs are left out, since another dataset holds them out."
    kept_out = (*dataset.kept_out, *seen_of_test(own))
    return replace(dataset, splits=splits, notes=(*dataset.notes, note), kept_out=kept_out)


def _earlier_leaks(datasets: Sequence[Dataset], trained_on: Fingerprint) -> Iterator[Problem]:
    """A stored run whose own split let it train on what is held out here, or overlaps that."""
    kept_out = (pair for dataset in datasets for pair in dataset.kept_out if trained_on)
    met = Hasher(by_date=False).fingerprint(dict.fromkeys(kept_out))
    if count := sum(x in trained_on.get(key, ()) for key, windows in met.items() for x in windows):
        yield Problem(
            "leakage",
            f"NOT HELD OUT: the model was trained on {count:,} pairs that share ground or imagery "
            "with the held-out splits, which inflates its scores. If the data and its settings are "
            "as they were, the run's own split leaked. Start a new run, which keeps them apart.",
        )


def _leaks_between(datasets: Sequence[Dataset]) -> Iterator[Leak]:
    splits: dict[str, list[Pair]] = defaultdict(list)
    for dataset in datasets:
        for name, tiles in dataset.splits.items():
            splits[name] += (tile.pair for tile in tiles)
    owner = {key: dataset for dataset in datasets for key in dataset.scan.headers}
    found = Scan({key: dataset.scan.headers[key] for key, dataset in owner.items()}, None, ())
    leaks = find_leaks(splits, found)
    return (x for x in leaks if owner[x.seen.pair.id] is not owner[x.held_out.pair.id])


def _joined(dataset: Dataset, key: str, main: Dataset) -> Dataset:
    """Give a dataset the main one's band count, and ids that cannot clash with its ids."""
    decoder = with_bands_of(dataset, main.scan.bands, main.bands)
    bands, own = main.decoder.band_count, decoder.band_count
    if own not in (1, bands):
        raise ChangewiseError(
            f"{dataset.name} has {own} bands and {main.name} has {bands}. "
            "Choose as many from each with data.bands."
        )
    decoder = replace(decoder, band_count=bands)

    def renamed(tile: Tile) -> Tile:
        questions = tuple(replace(q, id=f"{key}:{q.id}") for q in tile.questions)
        pair = replace(tile.pair, id=f"{key}:{tile.pair.id}")
        return replace(tile, id=f"{key}:{tile.id}", pair=pair, decoder=decoder, questions=questions)

    splits = {name: list(map(renamed, tiles)) for name, tiles in dataset.splits.items()}
    headers = {f"{key}:{name}": header for name, header in dataset.scan.headers.items()}
    found = replace(dataset.scan, headers=headers)
    return replace(dataset, splits=splits, decoder=decoder, scan=found)
