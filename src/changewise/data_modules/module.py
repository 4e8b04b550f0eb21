"""The LightningDataModule."""

import hashlib
import logging
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from changewise.data_modules.mixture import Mixture, load_mixture
from changewise.data_modules.sampling.augment import Augment, moves_pixels
from changewise.data_modules.sampling.batches import Batch, pairs_that_fit
from changewise.data_modules.sampling.loaders import (
    TrainingLoader,
    evaluation_loader,
    training_loader,
)
from changewise.data_modules.sampling.sources import WeightedTiles
from changewise.data_modules.sampling.steps import StepPlan, TrainingSteps
from changewise.data_modules.sampling.tiles import Tile
from changewise.data_modules.sampling.windows import spread
from changewise.data_modules.sampling.zero_shot import with_covers
from changewise.distributed import ranks
from changewise.errors import SharedError

if TYPE_CHECKING:
    from changewise.config.schema import RunConfig

log = logging.getLogger(__name__)


class DataModule(LightningDataModule):
    """A run's pairs. They are read and checked at once, since the model is built on them.

    Build it as `DataModule(config)`. Each item of `train_dataloader()` has `batches`, one for each
    size of pair, and a batch has `before`, `after` and `labels`. Each item of `val_dataloader()`
    and `test_dataloader()` is a list of such batches.
    """

    def __init__(self, config: "RunConfig", mixture: Mixture | None = None) -> None:
        super().__init__()
        self.config, tasks = config, config.model.tasks
        self._warps = _check_extra_augmentation(config)
        mixture = mixture or ranks.leader_first(
            lambda: load_mixture(config.data, config.mix, tasks)
        )
        self.mixture = mixture.training_on_validation() if config.refit else mixture
        self.sources = self.mixture.sources(tasks)
        if config.data.text.zero_shot and "qa" in tasks:
            self.sources = ranks.leader_first(lambda: with_covers(self.sources, config.data.text))
        self.val_tiles = spread(self.mixture.split("val"), config.trainer.val_pairs)
        self._loader: TrainingLoader | None = None
        self._waited_earlier, self._epoch_limit = 0.0, 0
        self._sizes = {
            (tile.window or dataset.scan.extent(tile.pair))[2:]
            for dataset in self.mixture.datasets
            for tile in dataset.splits.get("train", ())
        }

    @property
    def real_sources(self) -> list[WeightedTiles]:
        """What a model is fitted to before it trains. A synthetic ratio changes none of it."""
        if real := [source for source in self.sources if not source.is_synthetic]:
            return [replace(source, weight=source.weight / real[0].weight) for source in real]
        train, tasks = self.mixture.split("train"), self.config.model.tasks
        tiles = [tile for tile in train if any(map(tile.has_labels, tasks))] or train
        return [WeightedTiles(tiles, 1, self.config.data.subject)]

    @property
    def epoch_size(self) -> int:
        """Synthetic pairs do not count, or their ratio would also set the number of steps."""
        return sum(len(source.tiles) for source in self.real_sources)

    @property
    def plan(self) -> StepPlan:
        rank, devices = ranks.rank(), ranks.count()
        pairs = self.config.on_devices(devices).pairs_per_step
        at_once = min(pairs_that_fit(self.config.data.batch_size, *size) for size in self._sizes)
        passes = math.ceil(pairs / devices / at_once)
        steps = self._epoch_limit or math.ceil(self.epoch_size / pairs)
        return StepPlan(pairs, passes, steps, rank, devices)

    @property
    def is_even(self) -> bool:
        """Whether every device's every pass has batches of the same shapes."""
        plan = self.plan
        alike = len(self._sizes) == 1 and not self._warps and not self.config.data.synthetic.is_used
        return alike and plan.pairs % plan.devices == 0

    @property
    def waited(self) -> float:
        """The seconds that training has waited for data, across resumptions."""
        return self._waited_earlier + ((self._loader and self._loader.waited) or 0)

    def state_dict(self) -> dict[str, Any]:
        return {"waited": self.waited}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._waited_earlier = state_dict["waited"]

    def setup(self, stage: str) -> None:
        require_same_pairs(self.mixture)
        if stage == "fit" and (trainer := self.trainer):
            if (passes := trainer.accumulate_grad_batches) > 1:
                self.config = self.config.changed("trainer", accumulate_grad_batches=passes)
            self.config = self.config.on_devices(trainer.world_size)
            trainer.accumulate_grad_batches = self.plan.passes
            self._shorten_epochs(trainer)

    def _shorten_epochs(self, trainer: Any) -> None:
        """Take `limit_train_batches` in whole steps, so that the next epoch goes on from there."""
        limit, plan = trainer.limit_train_batches, self.plan
        if limit and not (trainer.overfit_batches or trainer.fast_dev_run):
            steps = limit // plan.passes if isinstance(limit, int) else limit * plan.steps_per_epoch
            self._epoch_limit = max(1, min(int(steps), plan.steps_per_epoch))
            trainer.limit_train_batches = self._epoch_limit * plan.passes

    def __deepcopy__(self, _: object) -> Self:
        """A callback that copies the module, to average its weights, needs no second dataset."""
        return self

    def train_dataloader(self) -> TrainingLoader:
        config = self.config
        steps = TrainingSteps(self.sources, config.model.tasks, config.data, config.seed, self.plan)
        self._loader = training_loader(steps)
        return self._loader

    def val_dataloader(self) -> DataLoader[list[Batch]]:
        return self._evaluation_loader(self.val_tiles)

    def test_dataloader(self) -> DataLoader[list[Batch]]:
        return self._evaluation_loader(self.mixture.split("test"))

    def _evaluation_loader(self, tiles: list[Tile]) -> DataLoader[list[Batch]]:
        return evaluation_loader(tiles, self.config.data, ranks.rank(), ranks.count())


def require_same_pairs(data: Mixture) -> None:
    """Ranks divide the tiles by position, so a node with a partial copy would score others."""
    if ranks.count() > 1:
        listed = [
            (name, [(tile.id, len(tile.captions), len(tile.questions)) for tile in tiles])
            for name, tiles in data.splits.items()
        ]
        fix = f"Give every node a whole copy of {data.main.config.root}."
        ranks.require_same(hashlib.sha256(repr(listed).encode()).digest(), "other pairs", fix)


def _check_extra_augmentation(config: "RunConfig") -> bool:
    """Whether any of it moves pixels. A fault in it is found before the data is read."""
    warps = list(filter(moves_pixels, Augment(config.data.augment).extra))
    for transform in warps if config.model.tasks != ("mask",) else ():
        cause = f"data.augment.extra: {type(transform).__name__} can make a pair's text false"
        if transform.p >= 1:
            raise SharedError(f"{cause}, so no text would be left. Give it a p below 1.")
        log.info("%s, so a sample that it changes has none.", cause)
    return bool(warps)
