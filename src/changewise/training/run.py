"""One training run, from a checked config to a finished run folder."""

import logging
import math
import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment

from changewise.data_modules.corpus import (
    band_statistics,
    has_labels,
    load_corpus,
    split_of,
    spread,
)
from changewise.errors import ChangewiseError
from changewise.evaluation.held_out import Evaluation, evaluate
from changewise.models.base import Normalisation
from changewise.models.folder import Blueprint, StoredModel
from changewise.models.precision import Hardware
from changewise.models.pretrained import pin_revisions
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import Corpus, Pair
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
    if not resume:
        run.refuse_to_overwrite()
    hardware = Hardware.choose(config.trainer.accelerator, config.trainer.precision)
    corpus = load_corpus(config.data, config.model.tasks)
    pairs = _training_pairs(corpus, config)
    checkpoint = read_checkpoint(run.checkpoint) if resume and run.checkpoint.exists() else {}
    if checkpoint:
        blueprint = Blueprint.from_plain(checkpoint["blueprint"])
    else:
        blueprint = _draw_up(config, pairs)
    config = config.model_copy(update={"model": blueprint.config})
    torch.manual_seed(config.seed)
    module = JointTraining(blueprint.build(hardware), config, pairs)
    _announce(module, hardware, run)

    # The folder appears only now, so that a failure above leaves nothing in a retry's way.
    with run.exclusively():
        if not resume:
            run.refuse_to_overwrite()
        run.write_config(config.model_dump(mode="json"), provenance)
        with _loggers(config, run, provenance, checkpoint.get("global_step", 0)) as loggers:
            about = _fit(module, blueprint, corpus, run, hardware, loggers)
        model = module.model.to(hardware.device)
        model.load_trained_state(StoredModel.load(run.model).state, run.model)
        result = evaluate(model, corpus, "val", config.data, config.evaluation, hardware, about)
        result.save(run.path, run.path.name, read_history(run.history))
    return result


def _training_pairs(corpus: Corpus, config: RunConfig) -> list[Pair]:
    """The pairs that have a label for some head. Every head needs some."""
    pairs, tasks = split_of(corpus, "train"), config.model.tasks
    split_of(corpus, "val")
    for task in tasks:
        if not any(has_labels(pair, task) for pair in pairs):
            raise ChangewiseError(
                f"No training pair of the {corpus.name} data has {task} labels. Add some, or "
                f"leave that head out with loss.weights.{task}=0."
            )
    return [pair for pair in pairs if any(has_labels(pair, task) for task in tasks)]


def _draw_up(config: RunConfig, pairs: list[Pair]) -> Blueprint:
    """Fetch the base models, and learn from the training pairs what the model is built on."""
    model, vocabulary = pin_revisions(config.model), None
    if model.needs_vocabulary:
        texts = [caption.text for pair in pairs for caption in pair.captions]
        texts += [f"{q.text} {q.answer}" for pair in pairs for q in pair.questions]
        vocabulary = Vocabulary.learn(texts, model.vocabulary_size)
    return Blueprint(model, Normalisation.parse(band_statistics(pairs)), vocabulary)


def _announce(module: JointTraining, hardware: Hardware, run: RunFolder) -> None:
    total = sum(parameter.numel() for parameter in module.parameters())
    trained = sum(p.numel() for p in module.parameters() if p.requires_grad)
    tasks = ", ".join(module.model.tasks)
    log.info("Model: %s; %.1f M parameters, %.1f M trained", tasks, total / 1e6, trained / 1e6)
    log.info("Training in %s for %s on %s", run.path, module.budget, hardware)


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
    blueprint: Blueprint,
    corpus: Corpus,
    run: RunFolder,
    hardware: Hardware,
    loggers: list[Logger],
) -> dict[str, Any]:
    """Run Lightning until the budget or the patience is spent. Returns facts for the summary."""
    config, settings = module.config, module.config.trainer
    stored = StoredModel(blueprint, {}, config.data.model_dump(mode="json"))
    epoch = math.ceil(len(module.pairs) / config.pairs_per_step)
    contents = {"blueprint": blueprint.to_plain(), "data": stored.data}
    checkpoints = Checkpoints(run.checkpoint, contents, settings.checkpoint_minutes, epoch)
    interrupts = Interrupts(checkpoints)
    short_run = math.ceil(module.budget.steps / _MIN_VALIDATIONS) if module.budget.steps else epoch
    every = settings.val_every_n_steps or min(epoch, short_run)
    pairs = spread(corpus.splits["val"], settings.val_pairs)
    validation = Validation(pairs, every, stored, run.model, hardware, interrupts)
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
