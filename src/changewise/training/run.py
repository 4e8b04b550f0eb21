"""One training run, from a checked config to a finished run folder. Rank zero alone writes."""

import logging
import math
import traceback
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer

from changewise.config.schema import RunConfig
from changewise.data_modules.contents import data_ids, sampling_id
from changewise.data_modules.module import DataModule
from changewise.data_modules.sampling.sources import displaces_text
from changewise.data_modules.sampling.texts import ORIGINS
from changewise.distributed import ranks
from changewise.errors import ChangewiseError, SharedError
from changewise.evaluation.code import code_id
from changewise.evaluation.cost import peak_memory_gb
from changewise.evaluation.held_out import Evaluation, evaluate
from changewise.files import hash_whole
from changewise.models.folder import WEIGHTS, StoredModel
from changewise.models.precision import keep_freed_memory, out_of_memory
from changewise.models.pretrained import pretrained_sources
from changewise.storage.run_folder import RunFolder, read_history
from changewise.targets import find_targets
from changewise.training import migrations
from changewise.training.callbacks.best_weights import BestWeights
from changewise.training.loggers import open_loggers
from changewise.training.module import TrainingModule
from changewise.training.resuming import checkpoint_to_resume, pairs_to_resume
from changewise.training.text_plan import text_notes
from changewise.training.trainer import make_trainer

log = logging.getLogger(__name__)

#: Lightning's advice on what is intended here: frozen statistics, few workers and short epochs.
_EXPECTED = (
    ".*(in eval mode|LeafSpec|many workers|smaller than the logging interval|configure_model).*"
)


def train(
    config: RunConfig,
    run: RunFolder,
    provenance: dict[str, Any],
    resume: bool = False,
    scored: int | None = None,
    callbacks: Sequence[Callback] = (),
) -> Evaluation | None:
    """Train, then score the best weights on the validation split and write the report.

    `scored` limits that last scoring to so many pairs. Only rank zero gets the result.
    """
    with ExitStack() as held:

        def claim_folder() -> None:
            held.enter_context(run.exclusively())
            if not resume:
                run.refuse_to_overwrite()

        ranks.from_leader(claim_folder if resume else run.refuse_to_overwrite)
        checkpoint = ranks.leader_first(lambda: checkpoint_to_resume(run)) if resume else {}
        step = checkpoint.get("global_step", 0)
        trainer = make_trainer(config, run, step, callbacks)
        module = _build(config.on_devices(ranks.count()), checkpoint, provenance)
        _announce(module, run, step)
        if config.trainer.further.get("fast_dev_run"):
            _fit(trainer, module, None)
            log.info("The fast_dev_run passed. It keeps nothing.")
            return None
        module.schedule.follows_config, existed = True, run.path.exists()
        if not resume:
            ranks.from_leader(claim_folder)
        provenance = provenance | _origins(module, provenance)
        ranks.from_leader(
            lambda: run.write_config(module.config.model_dump(mode="json"), provenance)
        )
        try:
            with open_loggers(module.config, run, provenance, step) as trainer.loggers:
                _fit(trainer, module, run.checkpoint if checkpoint else None)
        except ChangewiseError as error:
            if not resume and not trainer.global_step and error.exit_status == 2:
                if ranks.is_leader():
                    run.clear(keep_folder=existed)  # so that nothing is in a retry's way
            elif error.exit_status != 1:
                error.add_note(f"Continue with: {_resume_command(module.config, run)}")
            raise
        return _score_the_best(trainer, module, run, scored)


def _build(
    config: RunConfig, checkpoint: dict[str, Any], provenance: dict[str, Any]
) -> TrainingModule:
    # The config is rewritten before the checkpoint is, and must be migrated only once.
    if migrate := checkpoint.get("format_version") == 1 and "data_ids" not in provenance:
        config = migrations.before_loading(config)
    data = DataModule(config, pairs_to_resume(config, checkpoint) if checkpoint else None)
    if migrate:
        data.config = migrations.after_loading(data, checkpoint)
    _check_validation(data)
    return TrainingModule(data.config, data, checkpoint)


def _fit(trainer: Trainer, module: TrainingModule, checkpoint: Path | None) -> None:
    if trainer.strategy.root_device.type == "cpu":
        keep_freed_memory()
    module.stays_on_device = True
    with warnings.catch_warnings(), out_of_memory(_to_train_in_less(module.config)):
        warnings.filterwarnings("ignore", _EXPECTED)
        try:
            trainer.fit(module, datamodule=module.data, ckpt_path=checkpoint)
        except (MisconfigurationException, ValueError) as error:
            if "pytorch_lightning" not in traceback.extract_tb(error.__traceback__)[-1].filename:
                raise
            raise ChangewiseError(f"Lightning refuses this run: {error}") from error


def _to_train_in_less(config: RunConfig) -> str:
    """The first remedy that is left."""
    share = math.ceil(config.pairs_per_step / ranks.count())
    if (size := min(config.data.batch_size, share)) > 1:
        same_steps = f"trainer.global_batch={config.pairs_per_step} keeps the steps as they are"
        return f"Set data.batch_size={size // 2}; {same_steps}."
    if not config.trainer.gradient_checkpointing:
        return "Set trainer.gradient_checkpointing=true."
    return "Lower data.max_questions or data.crop, choose a smaller model=, or use trainer=fsdp."


def _resume_command(config: RunConfig, run: RunFolder) -> str:
    names_code = any(find_targets(config.model_dump()))
    return f"{'the same command, and' if names_code else 'changewise train'} {run.resume}"


def _score_the_best(
    trainer: Trainer, module: TrainingModule, run: RunFolder, scored: int | None
) -> Evaluation | None:
    config, stored, hardware = module.config, module.start.stored, module.hardware
    about = _speed(trainer, module) | stored.origins
    model = module.model
    best = ranks.from_leader(lambda: StoredModel.load(run.model).state)
    model.load_trained_state(best, run.model)
    about["weights_id"] = ranks.from_leader(lambda: hash_whole(run.model / WEIGHTS))
    about["code_id"] = code_id(config.model_dump())
    data = module.data.mixture
    result = evaluate(model, data, "val", config.evaluation, hardware, stored.seen, about, scored)
    if result:
        result.save(run.path, run.path.name, read_history(run.history))
        stored.write_description(run.model, result.summary)
    return result


def _speed(trainer: Trainer, module: TrainingModule) -> dict[str, Any]:
    config, steps, elapsed = module.config, trainer.global_step, module.schedule.elapsed
    (best,) = (x for x in trainer.checkpoint_callbacks if isinstance(x, BestWeights))
    seconds = elapsed - best.seconds
    idle = 0 if "mask" in config.model.tasks else config.data.augment.crop_steps
    pairs = math.ceil(steps / (1 + idle)) * config.pairs_per_step
    return {
        "seed": config.seed,
        "steps": steps,
        "best_step": best.standing.best_step,
        "devices": ranks.count(),
        "training_seconds": round(elapsed),
        "training_pairs_per_second": round(pairs / seconds, 2) or None,
        "data_wait_share": round(ranks.highest(module.data.waited / seconds), 3),
        "peak_memory_gb": ranks.highest(peak_memory_gb(module.hardware.device) or 0) or None,
    }


def _origins(module: TrainingModule, provenance: dict[str, Any]) -> dict[str, Any]:
    """What, beside its config, makes a run what it is. One that resumes may have had other code."""
    earlier = provenance.get("code_ids", ["unknown"]) if module.start.is_resumed else []
    sources, tasks = module.data.sources, module.config.model.tasks
    crop_steps = module.config.data.augment.crop_steps
    tiles = (tile for source in sources for tile in source.tiles)
    return {
        "code_ids": list(dict.fromkeys([*earlier, code_id(module.config.model_dump())])),
        "data_ids": data_ids(module.start.contents),
        "sampling_id": sampling_id(tiles, displaces_text(sources, tasks, crop_steps)),
    }


def _check_validation(data: DataModule) -> None:
    """Now, and not when the budget is spent."""
    tasks, tiles = data.config.model.tasks, data.mixture.split("val")
    if not (missing := [t for t in tasks if not any(tile.has_labels(t) for tile in tiles)]):
        return
    cause = f"No validation pair of {data.mixture.name} has {' or '.join(missing)} labels"
    fix = "Add labelled pairs to it or, if it is split off train, raise data.val_fraction."
    if len(missing) == len(tasks):
        raise SharedError(f"{cause}, so nothing could choose the best weights. {fix}")
    log.warning("%s, so that task has no say in the best weights. %s", cause, fix)


def _announce(module: TrainingModule, run: RunFolder, step: int) -> None:
    config, model = module.config, module.model
    total = sum(parameter.numel() for parameter in model.parameters()) / 1e6
    trained = sum(parameter.numel() for parameter in module.trained_parameters()) / 1e6
    log.info("Model: %s; %.1f M parameters, %.1f M trained", ", ".join(model.tasks), total, trained)
    if config.recipe:
        log.info("Recipe: %s", _recipe(config))
    log.info("Schedule: %s", _task_schedule(config))
    for name, weight in config.loss.weights.further.items():
        log.info("The model's further loss %s joins every step, with weight %g", name, weight)
    if "qa" in model.tasks:
        weights = config.data.text.weights
        shares = (f"{x / sum(weights.values()):.0%} {ORIGINS[key]}" for key, x in weights.items())
        log.info("Questions are drawn from: %s (data.text)", ", ".join(shares))
    for note in text_notes(model, module.data.sources, config.data):
        log.info(note)
    if ranks.count() > 1:
        log.info("%d ranks share each step of %d pairs", ranks.count(), config.pairs_per_step)
    elif config.trainer.hardware().device.type == "cuda":
        if (gpus := torch.cuda.device_count()) > 1:
            log.info(
                "This takes 1 of %d GPUs. trainer=ddp takes all, and recipe=gpu suits it.", gpus
            )
    elif config.trainer.devices == "auto" or config.trainer.strategy == "fsdp":
        log.info("This is one device. On a CPU, trainer.devices=N starts N processes.")
    log.info("Run folder: %s%s", run.path, f", resuming at step {step}" if step else "")


def _recipe(config: RunConfig) -> str:
    """The optimiser prints its rates."""
    bases = dict.fromkeys(Path(x.name).name for x in pretrained_sources(config.model).values())
    length = f" for {config.trainer.max_epochs:g} epochs" if config.trainer.max_epochs else ""
    steps = f"{config.pairs_per_step} pairs a step{length}"
    return f"{', '.join([*bases, steps])} (recipe={config.recipe})"


def _task_schedule(config: RunConfig) -> str:
    crops, tasks = config.data.augment.crop_steps, config.model.tasks
    setting = f"(data.augment.crop_steps={crops})"
    if not crops:
        return f"every step trains all heads on whole pairs {setting}"
    if set(tasks) == {"mask"}:
        return f"1 step in {crops + 1} takes whole pairs, and the rest take crops {setting}"
    rest = "the mask alone on crops" if "mask" in tasks else "nothing, as there is no mask head"
    joint = f"1 step in {crops + 1} trains all heads on whole pairs"
    return f"{joint}, and the rest train {rest} {setting}"
