"""Validation between steps: it keeps the best weights and decides when the run ends."""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from pytorch_lightning import Callback, Trainer

from changewise.data_modules.sampling.tiles import Tile
from changewise.data_modules.sampling.windows import spread
from changewise.distributed import ranks
from changewise.evaluation.predict import Predictor
from changewise.evaluation.samples import to_sample
from changewise.metrics.results import Results
from changewise.metrics.scoring import ScoreOptions, Scores, score
from changewise.metrics.selection import SELECTION
from changewise.models.folder import StoredModel
from changewise.models.precision import Hardware
from changewise.training.interrupts import Interrupts
from changewise.training.loggers import log_samples, shows_pictures
from changewise.training.module import JointTraining

log = logging.getLogger(__name__)

_LOGGED_PAIRS = 8


def selected(scores: Scores) -> dict[str, float]:
    defined = (
        [(k, s) for k in keys if (s := scores.get(k)) is not None] for keys in SELECTION.values()
    )
    return dict(found[0] for found in defined if found)


def selection_score(scores: Scores) -> float:
    return fmean(selected(scores).values() or [0.0])


@dataclass
class Standing:
    last_step: int = -1
    best_step: int = 0
    best_score: float | None = None
    since_best: int = 0


class Validation(Callback):
    """Runs the code of `changewise evaluate`, without its controls.

    It is a callback, not Lightning's validation loop, so that it can follow the clock, stop for
    a signal, and make up on resuming for a validation that was cut short. With no `every`, it
    runs once, at the end. `basis` is what the scores rest on: a best score with another basis
    compares with no new one.
    """

    def __init__(
        self,
        tiles: Sequence[Tile],
        every: int | None,
        stored: StoredModel,
        folder: Path,
        hardware: Hardware,
        interrupts: Interrupts,
        basis: object,
    ) -> None:
        self.tiles, self.every, self.stored, self.folder = tiles, every, stored, folder
        self.hardware, self.interrupts = hardware, interrupts
        self.basis = basis
        self.standing, self.seconds = Standing(), 0.0
        self._was_scored_otherwise = False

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
            self._score_the_best_again(module)
        self._was_scored_otherwise = False
        self._advance(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        self._advance(trainer, module)

    def _advance(self, trainer: Trainer, module: JointTraining) -> None:
        step, spent = trainer.global_step, module.progress >= 1
        due = spent or (step and self.every and step % self.every == 0)
        if due and step > self.standing.last_step:
            started = time.monotonic()
            self._validate(trainer, module)
            self.seconds += time.monotonic() - started
            self.interrupts.checkpoints.save(trainer)
        patience = module.config.trainer.patience
        stale = patience is not None and self.standing.since_best >= patience
        if stale and not spent:
            log.info("Stopping early: %d validations in a row were not the best.", patience)
        trainer.should_stop = spent or stale

    def _score_the_best_again(self, module: JointTraining) -> None:
        model = module.model.eval()
        last = {name: value.clone() for name, value in model.trained_state().items()}
        best = ranks.from_leader(lambda: StoredModel.load(self.folder).state)
        model.load_trained_state(best, self.folder)
        try:
            results = Predictor(model, module.config.data, self.hardware).run(self.tiles)
        finally:
            model.train().load_trained_state(last, "The checkpoint")
        scores = score(Results(results, model.legend), ScoreOptions()).metrics
        self.standing.best_score = selection_score(scores)

    def _validate(self, trainer: Trainer, module: JointTraining) -> None:
        predictor = Predictor(module.model.eval(), module.config.data, self.hardware)
        results = predictor.run(self.tiles, on_batch=lambda _: self.interrupts.check(trainer))
        step = trainer.global_step
        scores = score(Results(results, module.model.legend), ScoreOptions()).metrics
        scores["score"] = overall = selection_score(scores)
        best = self.standing.best_score
        if improved := best is None or overall > best or not self.every:
            stored = replace(self.stored, state=module.model.trained_state())
            ranks.from_leader(lambda: stored.save(self.folder))
            self.standing = Standing(step, step, overall, 0)
        else:
            self.standing.last_step = step
            self.standing.since_best += module.progress > module.config.loss.mask_warmup
        log.info("step %d  validation  %s%s", step, _headline(scores), "  (best)" * improved)
        logged = {f"val/{k}": v for k, v in scores.items() if v is not None and k.count("/") < 2}
        for logger in trainer.loggers:
            logger.log_metrics(logged, step)
            if shows_pictures(logger):
                shown = spread(list(zip(self.tiles, results, strict=True)), _LOGGED_PAIRS)
                log_samples(logger, [to_sample(predictor, *one) for one in shown], step)
        module.model.train()


def _headline(scores: Scores) -> str:
    names = [*selected(scores), "score"]
    return "  ".join(f"{name} {scores[name]:.1f}" for name in names)
