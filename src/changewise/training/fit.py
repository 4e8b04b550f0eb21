"""Lightning's loop, with this project's callbacks and loggers."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger

from changewise.config.schema import RunConfig
from changewise.data_modules.mixture import Mixture
from changewise.data_modules.sampling.windows import spread
from changewise.distributed import ranks
from changewise.errors import ChangewiseError
from changewise.evaluation.code import code_id
from changewise.evaluation.cost import peak_memory_gb
from changewise.models.folder import StoredModel
from changewise.storage.run_folder import RunFolder
from changewise.training.checkpoints import Checkpoints
from changewise.training.interrupts import Interrupts
from changewise.training.loggers import CsvLog, start_wandb
from changewise.training.module import Diverged, JointTraining
from changewise.training.progress import Progress
from changewise.training.strategy import device_arguments
from changewise.training.validation import Validation

#: A run shorter than this many epochs still validates this many times.
_MIN_VALIDATIONS = 3


@contextmanager
def open_loggers(
    config: RunConfig, run: RunFolder, provenance: dict[str, Any], step: int
) -> Iterator[list[Logger]]:
    if not ranks.is_leader():
        yield []
    elif config.logger.wandb is None:
        yield [CsvLog(run.history, step)]
    else:
        plain = config.model_dump(mode="json")
        tracker = start_wandb(config.logger.wandb, run.path, str(provenance.get("started")), plain)
        with tracker.experiment:  # type: ignore[attr-defined]
            yield [CsvLog(run.history, step), tracker]


def fit(
    module: JointTraining,
    stored: StoredModel,
    data: Mixture,
    run: RunFolder,
    loggers: list[Logger],
    resume: bool,
) -> dict[str, Any]:
    """Run Lightning until the budget or the patience is spent. Returns facts for the summary."""
    config, settings = module.config, module.config.trainer
    hardware, epoch = settings.hardware(), math.ceil(module.epoch_size / config.pairs_per_step)
    contents = {
        "blueprint": stored.blueprint.to_plain(),
        "trained_on": stored.trained_on,
        "seen": stored.seen,
        "decoding": stored.decoding.model_dump(),
        "contents": module.contents,
    }
    checkpoints = Checkpoints(run.checkpoint, contents, settings.checkpoint_minutes, epoch)
    interrupts = Interrupts(checkpoints)
    # Crop steps make an epoch so cheap that validating after each would take much of the time.
    usual = epoch * (1 + config.data.augment.crop_steps)
    short_run = math.ceil(module.budget.steps / _MIN_VALIDATIONS) if module.budget.steps else usual
    # A refit has trained on the validation pairs, so they choose nothing: its last weights stand.
    every = None if config.refit else settings.val_every_n_steps or min(usual, short_run)
    tiles = spread(data.split("val"), settings.val_pairs)
    basis = [ranks.from_leader(lambda: code_id(config.model_dump())), [tile.id for tile in tiles]]
    validation = Validation(tiles, every, stored, run.model, hardware, interrupts, basis)
    with warnings.catch_warnings():
        # Frozen batch statistics, and an endless loader that resumes by step, are intended.
        warnings.filterwarnings("ignore", ".*(in eval mode|resuming from a checkpoint|LeafSpec).*")
        trainer = Trainer(
            **device_arguments(hardware.device),
            precision="bf16-mixed" if hardware.mixed else "32-true",
            max_epochs=-1,
            logger=loggers or False,
            callbacks=[Progress(settings.log_every_n_steps), interrupts, validation, checkpoints],
            default_root_dir=run.path,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(module, ckpt_path=run.checkpoint if resume else None)
        except ChangewiseError as stop:
            if not isinstance(stop, Diverged):
                stop.add_note(f"Continue with: changewise train {run.resume}")
            raise
    steps, seconds = trainer.global_step, module.elapsed - validation.seconds
    idle = 0 if "mask" in config.model.tasks else config.data.augment.crop_steps
    pairs = math.ceil(steps / (1 + idle)) * config.pairs_per_step
    return {
        "seed": config.seed,
        "steps": steps,
        "best_step": validation.standing.best_step,
        "devices": ranks.count(),
        "training_seconds": round(module.elapsed),
        "training_pairs_per_second": round(pairs / seconds, 2) or None,
        "data_wait_share": round(max(ranks.gather(module.waited / seconds)), 3),
        "peak_memory_gb": max(ranks.gather(peak_memory_gb(hardware.device) or 0)) or None,
    }
