"""The config sets up Lightning's Trainer, with its callbacks and loggers.

Arguments that count batches, such as `val_check_interval`, count one device's passes.
`+logger.NAME._target_=CLASS` adds any Lightning logger, and `+callbacks.NAME.KEY=VALUE` gives a
class an argument. `~callbacks.NAME` resumes a run without that callback.

With `EMAWeightAveraging`, the averaged weights are scored and kept. A callback that sets the
learning rates or the accumulation is refused, since the config settles those. To keep a checkpoint
by a model's own score, add a `ModelCheckpoint` that monitors `val/NAME`.
"""

import sys
from collections.abc import Sequence
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import (
    Checkpoint,
    GradientAccumulationScheduler,
    LearningRateFinder,
    ProgressBar,
    StochasticWeightAveraging,
)
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.strategies import Strategy

from changewise.config.schema import RunConfig
from changewise.distributed.launch import count_devices, placement
from changewise.errors import SharedError
from changewise.storage.run_folder import RunFolder
from changewise.targets import instantiate
from changewise.training.callbacks.best_weights import BestWeights
from changewise.training.callbacks.checkpoints import (
    AtomicCheckpointIO,
    LastCheckpoint,
    SaveOnSignal,
)
from changewise.training.callbacks.logs import BudgetBar, WandbSamples

_OVERRULED = (GradientAccumulationScheduler, StochasticWeightAveraging, LearningRateFinder)


def make_trainer(config: RunConfig, run: RunFolder, step: int, more: Sequence[Callback]) -> Trainer:
    """For a run that starts at `step`. It has no loggers yet, and writes nothing until it fits."""
    settings = config.trainer
    given = {key: instantiate(value, f"trainer.{key}") for key, value in settings.further.items()}
    callbacks = [*more, *_callbacks(config, run, given)]
    where = placement(settings)
    is_alone = count_devices(settings) == 1
    strategy = instantiate(settings.strategy, "trainer.strategy", Strategy)
    # The module stops at any other budget. Lightning would skip a spent run's last validation.
    by_steps = (settings.max_steps or 0) > step
    plugins = given.pop("plugins", [])
    where["plugins"] += [AtomicCheckpointIO(), *(plugins if type(plugins) is list else [plugins])]
    precision = settings.hardware().precision
    if precision == "fp16":  # By its name, Lightning would put bf16 in its place on a CPU.
        where["plugins"].append(MixedPrecision("16-mixed", where["accelerator"]))
    arguments = {
        **where,
        "strategy": ("auto" if is_alone else "ddp") if isinstance(strategy, str) else strategy,
        "precision": "bf16-mixed" if precision == "bf16" else None,
        "max_steps": settings.max_steps if by_steps else -1,
        "max_epochs": -1,
        "log_every_n_steps": settings.log_every_n_steps,
        "num_sanity_val_steps": 0,
        "default_root_dir": run.path,
        "logger": DummyLogger(),
        "callbacks": callbacks,
        "enable_checkpointing": any(isinstance(x, Checkpoint) for x in callbacks),
        "enable_model_summary": False,
    }
    if not settings.has_own_interval:
        # `BestWeights` sets the interval. Stock callbacks must know now that it is in steps.
        arguments |= {"check_val_every_n_epoch": None, "val_check_interval": sys.maxsize}
    try:
        return Trainer(**arguments | given)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise SharedError(f"Lightning refuses the keys under trainer: {error}") from error


def _callbacks(config: RunConfig, run: RunFolder, given: dict[str, Any]) -> list[Callback]:
    callbacks = [
        instantiate(x, f"callbacks.{key}", Callback) for key, x in config.callbacks.items()
    ]
    for callback in (x for x in callbacks if isinstance(x, _OVERRULED)):
        raise SharedError(
            f"{type(callback).__name__} would change the rates or the batch, which the config "
            "settles. Use optimizer.schedule, trainer.global_batch or EMAWeightAveraging."
        )
    if not ("enable_progress_bar" in given or any(isinstance(x, ProgressBar) for x in callbacks)):
        callbacks.append(BudgetBar())
    if given.get("fast_dev_run"):
        return callbacks
    last = LastCheckpoint(run.checkpoint, config.trainer.checkpoint_minutes)
    return [*callbacks, WandbSamples(), SaveOnSignal(last), BestWeights(run.model), last]
