"""When a run validates, which weights it keeps, and whether it stops early."""

import logging
import math
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint

from changewise.distributed import ranks
from changewise.evaluation.code import code_id
from changewise.metrics.change_scores import selected, selection_score
from changewise.metrics.results import Results
from changewise.metrics.scoring import ScoreOptions, score
from changewise.models.folder import StoredModel
from changewise.records import TASKS
from changewise.training.callbacks.schedule import Budget

log = logging.getLogger(__name__)

#: A run shorter than this many epochs still validates this many times.
_MIN_VALIDATIONS = 3


@dataclass
class Standing:
    last_step: int = -1
    best_step: int = 0
    best_score: float | None = None
    since_best: int = 0


class BestWeights(Checkpoint):
    """Writes the model folder after each validation that is the best so far.

    `basis` is what the scores rest on: a best score with another basis compares with no new one.
    """

    state_key = "Validation"  # as stored checkpoints have it

    def __init__(self, folder: Path) -> None:
        self.folder, self.standing, self.seconds = folder, Standing(), 0.0
        self._validated: dict[str, Any] | None = None
        self._was_scored_otherwise = False

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        config, data = module.config, module.data
        code = ranks.from_leader(lambda: code_id(config.model_dump()))
        self.basis = [code, [tile.id for tile in data.val_tiles]]
        # A refit has trained on the validation pairs, so they choose nothing.
        if config.refit or trainer.val_check_interval != sys.maxsize:
            return
        # Crop steps make an epoch so cheap that validating after each would take much of the time.
        usual = data.plan.steps_per_epoch * (1 + config.data.augment.crop_steps)
        steps = Budget.of(config, data.epoch_size).steps
        usual = min(usual, math.ceil(steps / _MIN_VALIDATIONS)) if steps else usual
        trainer.val_check_interval = (config.trainer.val_every_n_steps or usual) * data.plan.passes

    def state_dict(self) -> dict[str, Any]:
        basis = None if self._was_scored_otherwise else self.basis
        return {"standing": asdict(self.standing), "seconds": self.seconds, "basis": basis}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.standing, self.seconds = Standing(**state_dict["standing"]), state_dict["seconds"]
        self._was_scored_otherwise = state_dict.get("basis") != self.basis

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if self.standing.best_score is not None and not ranks.from_leader(self.folder.exists):
            log.info("%s is gone, so the best weights are chosen from here on.", self.folder)
            self.standing = Standing()
        if self._was_scored_otherwise and self.standing.best_score is not None:
            self.standing.best_score = self._score_the_best_again(module)
        self._was_scored_otherwise = False
        loop: Any = trainer.fit_loop
        if trainer.global_step and loop.epoch_loop._should_check_val_fx(loop._data_fetcher):
            self._validate_if_owed(trainer, module)
        self._stop_if_stale(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._validate_if_owed(trainer, module)

    def _validate_if_owed(self, trainer: Trainer, module: Any) -> None:
        """Lightning validates only after a step, and passes over one that a stop cut short."""
        if trainer.global_step <= self.standing.last_step:
            return
        if not trainer.enable_validation:
            self._keep(trainer, module, None)
            return
        trainer.validating = True
        trainer.fit_loop.epoch_loop.val_loop.run()
        trainer.training = True

    def on_validation_start(self, *_: Any) -> None:
        self._started = time.monotonic()

    def on_validation_epoch_start(self, trainer: Trainer, module: Any) -> None:
        # A callback may have swapped averaged weights in, and swaps them out before the end.
        self._validated = {name: x.clone() for name, x in module.model.trained_state().items()}

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        scores, best = module.last_scores, self.standing.best_score
        if improved := best is None or scores["score"] > best or module.config.refit:
            self._keep(trainer, module, scores["score"])
        else:
            self.standing.last_step = trainer.global_step
            self.standing.since_best += module.schedule.progress > module.config.loss.mask_warmup
        others = (name for name in scores if name.partition("/")[0] not in TASKS)
        shown = "  ".join(f"{name} {scores[name]:.1f}" for name in [*selected(scores), *others])
        log.info("step %d  validation  %s%s", trainer.global_step, shown, "  (best)" * improved)
        self.seconds += time.monotonic() - self._started
        self._validated = None
        self._stop_if_stale(trainer, module)

    def _keep(self, trainer: Trainer, module: Any, best: float | None) -> None:
        module.save_model(self.folder, self._validated)
        self.standing = Standing(trainer.global_step, trainer.global_step, best, 0)

    def _stop_if_stale(self, trainer: Trainer, module: Any) -> None:
        patience = module.config.trainer.patience
        if patience and self.standing.since_best >= patience and not trainer.should_stop:
            log.info("%d validations in a row were not the best.", patience)
            trainer.should_stop = True

    def _score_the_best_again(self, module: Any) -> float:
        model = module.model.eval()
        last = {name: value.clone() for name, value in model.trained_state().items()}
        best = ranks.from_leader(lambda: StoredModel.load(self.folder).state)
        model.load_trained_state(best, self.folder)
        try:
            results = module.predictor.run(module.data.val_tiles)
        finally:
            model.train().load_trained_state(last, "The checkpoint")
        return selection_score(score(Results(results, model.legend), ScoreOptions()).metrics)
