"""One training run, from a checked config to a finished run folder."""

import logging
import math
import shlex
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment

from changewise.data_modules.mixture import Mixture, Source, band_statistics, load_mixture
from changewise.data_modules.windows import spread
from changewise.errors import ChangewiseError
from changewise.evaluation.fingerprints import fingerprint
from changewise.evaluation.held_out import Evaluation, evaluate
from changewise.models.base import Normalisation
from changewise.models.folder import Blueprint, StoredModel
from changewise.models.precision import Hardware
from changewise.models.pretrained import pin_revisions
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import Legend
from changewise.training.checkpoints import AtomicCheckpointIO, Checkpoints, read_checkpoint
from changewise.training.config import RunConfig
from changewise.training.interrupts import Interrupted, Interrupts
from changewise.training.loggers import CsvLog, read_history, start_wandb
from changewise.training.module import JointTraining
from changewise.training.progress import Progress
from changewise.training.run_folder import RunFolder
from changewise.training.validation import Validation

log = logging.getLogger(__name__)

#: A run shorter than this many epochs still validates this many times.
_MIN_VALIDATIONS = 3


def train(
    config: RunConfig, run: RunFolder, provenance: dict[str, Any], resume: bool = False
) -> Evaluation:
    """Train, then score the best weights on the validation split and write the report."""
    with ExitStack() as held:
        if resume:
            held.enter_context(run.exclusively())
        else:
            run.refuse_to_overwrite()
        checkpoint = _checkpoint_to_resume(run) if resume else {}
        hardware = Hardware.choose(config.trainer.accelerator, config.trainer.precision)
        data = load_mixture(config.data, config.mix, config.model.tasks)
        module, stored = _prepare(config, data, hardware, checkpoint)
        config = module.config
        _announce(module, hardware, run, checkpoint)
        if not resume:
            # The folder appears only now, so that a failure above leaves nothing in a retry's way.
            held.enter_context(run.exclusively())
            run.refuse_to_overwrite()
        run.write_config(config.model_dump(mode="json"), provenance)
        with _loggers(config, run, provenance, checkpoint.get("global_step", 0)) as loggers:
            about = _fit(module, stored, data, run, hardware, loggers)
        model = module.model.to(hardware.device)
        model.load_trained_state(StoredModel.load(run.model).state, run.model)
        result = evaluate(model, data, "val", config.evaluation, hardware, stored.seen, about)
        result.save(run.path, run.path.name, read_history(run.history))
    return result


def _checkpoint_to_resume(run: RunFolder) -> dict[str, Any]:
    """Empty for a run that was killed before its first step."""
    if run.checkpoint.exists():
        return read_checkpoint(run.checkpoint)
    if run.model.exists() or read_history(run.history):
        raise ChangewiseError(
            f"{run.checkpoint} is missing, and starting over would replace this run's results. "
            "Restore it, or train into a new run_dir."
        )
    return {}


def _prepare(
    config: RunConfig, data: Mixture, hardware: Hardware, checkpoint: dict[str, Any]
) -> tuple[JointTraining, StoredModel]:
    """The module to train, and all that is stored beside its weights."""
    sources = data.sources(config.model.tasks)
    seen = {split: fingerprint(data.split(split)) for split in ("train", "val")}
    if not checkpoint:
        blueprint = _draw_up(config, sources, data.legend)
    elif checkpoint["seen"] == seen:
        blueprint = Blueprint.from_plain(checkpoint["blueprint"])
    else:
        raise ChangewiseError(
            f"The pairs in {config.data.root} are not those that this run was training on. "
            "Restore them, set data.root to the same data, or start a new run."
        )
    # What was looked up or learned goes on record: revisions, and each dataset's value range.
    mix = {key: dataset.config for key, dataset in data.others.items()}
    settled = {"model": blueprint.config, "data": data.main.config, "mix": mix}
    config = config.model_copy(update=settled)
    trained_on = config.model_dump(mode="json", include={"data", "mix"})
    torch.manual_seed(config.seed)
    module = JointTraining(blueprint.build(hardware), config, sources)
    return module, StoredModel(blueprint, {}, trained_on, seen)


def _draw_up(config: RunConfig, sources: list[Source], legend: Legend | None) -> Blueprint:
    """Fetch the base models, and learn from the training pairs what the model is built on."""
    model, vocabulary = pin_revisions(config.model), None
    if model.needs_vocabulary:
        tiles = [tile for source in sources for tile in source.tiles]
        texts = [caption.text for tile in tiles for caption in tile.captions]
        texts += [f"{q.text} {q.answer}" for tile in tiles for q in tile.questions]
        vocabulary = Vocabulary.learn(texts, model.vocabulary_size)
    return Blueprint(model, Normalisation.parse(band_statistics(sources)), vocabulary, legend)


def _announce(
    module: JointTraining, hardware: Hardware, run: RunFolder, checkpoint: dict[str, Any]
) -> None:
    total = sum(parameter.numel() for parameter in module.parameters())
    trained = sum(p.numel() for p in module.parameters() if p.requires_grad)
    tasks = ", ".join(module.model.tasks)
    log.info("Model: %s; %.1f M parameters, %.1f M trained", tasks, total / 1e6, trained / 1e6)
    log.info("Training in %s for %s on %s", run.path, module.budget, hardware)
    if step := checkpoint.get("global_step"):
        log.info("Resuming at step %d", step)
        if module.budget.progress(step, checkpoint["elapsed"]) >= 1:
            limits = module.config.trainer.model_dump(
                include={"max_steps", "max_epochs", "max_time"}
            )
            named = " and ".join(f"trainer.{k}={v}" for k, v in limits.items() if v)
            log.warning("The budget is spent. To train further, raise or set to null %s.", named)


@contextmanager
def _loggers(
    config: RunConfig, run: RunFolder, provenance: dict[str, Any], step: int
) -> Iterator[list[Logger]]:
    table = CsvLog(run.history, step)
    if config.logger.wandb is None:
        yield [table]
        return
    plain = config.model_dump(mode="json")
    tracker = start_wandb(config.logger.wandb, run.path, str(provenance.get("started")), plain)
    with tracker.experiment:  # type: ignore[attr-defined]
        yield [table, tracker]


def _fit(
    module: JointTraining,
    stored: StoredModel,
    data: Mixture,
    run: RunFolder,
    hardware: Hardware,
    loggers: list[Logger],
) -> dict[str, Any]:
    """Run Lightning until the budget or the patience is spent. Returns facts for the summary."""
    config, settings = module.config, module.config.trainer
    epoch = math.ceil(module.epoch_size / config.pairs_per_step)
    contents = {
        "blueprint": stored.blueprint.to_plain(),
        "trained_on": stored.trained_on,
        "seen": stored.seen,
    }
    checkpoints = Checkpoints(run.checkpoint, contents, settings.checkpoint_minutes, epoch)
    interrupts = Interrupts(checkpoints)
    short_run = math.ceil(module.budget.steps / _MIN_VALIDATIONS) if module.budget.steps else epoch
    every = settings.val_every_n_steps or min(epoch, short_run)
    tiles = spread(data.split("val"), settings.val_pairs)
    validation = Validation(tiles, every, stored, run.model, hardware, interrupts)
    with warnings.catch_warnings():
        # Frozen batch statistics, and an endless loader that resumes by step, are intended.
        warnings.filterwarnings("ignore", ".*(in eval mode|resuming from a checkpoint|LeafSpec).*")
        trainer = Trainer(
            accelerator=hardware.device.type,
            devices=1,
            precision="bf16-mixed" if hardware.mixed else "32-true",
            max_epochs=-1,
            logger=loggers,
            callbacks=[interrupts, Progress(settings.log_every_n_steps), validation, checkpoints],
            plugins=[AtomicCheckpointIO(), LightningEnvironment()],
            default_root_dir=run.path,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(module, ckpt_path=run.checkpoint if run.checkpoint.exists() else None)
        except Interrupted as stop:
            stop.add_note(f"Continue with: changewise train {shlex.quote(f'resume={run.path}')}")
            raise
    return {
        "seed": config.seed,
        "steps": trainer.global_step,
        "best_step": validation.standing.best_step,
        "training_seconds": round(module.elapsed),
    }
