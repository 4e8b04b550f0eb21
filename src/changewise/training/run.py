"""One training run, from a checked config to a finished run folder. Rank zero alone writes."""

import logging
from contextlib import ExitStack
from typing import Any

from changewise.config.schema import RunConfig
from changewise.data_modules.contents import data_ids, sampling_id
from changewise.data_modules.mixture import Mixture, load_mixture
from changewise.data_modules.sampling.texts import ORIGINS
from changewise.distributed import ranks
from changewise.distributed.data import load_everywhere
from changewise.evaluation.code import code_id
from changewise.evaluation.held_out import Evaluation, evaluate
from changewise.files import hash_whole
from changewise.models.folder import WEIGHTS, StoredModel
from changewise.models.precision import keep_freed_memory
from changewise.storage.run_folder import RunFolder
from changewise.training import migrations
from changewise.training.fit import fit, open_loggers
from changewise.training.loggers import read_history
from changewise.training.module import JointTraining
from changewise.training.preparation import prepare
from changewise.training.resuming import checkpoint_to_resume, within
from changewise.training.text_plan import text_notes

log = logging.getLogger(__name__)


def train(
    config: RunConfig,
    run: RunFolder,
    provenance: dict[str, Any],
    resume: bool = False,
    scored: int | None = None,
) -> Evaluation | None:
    """Train, then score the best weights on the validation split and write the report.

    `scored` limits that last scoring to so many pairs. Only rank zero gets the result.
    """
    config = config.on_devices(ranks.count())
    with ExitStack() as held:

        def claim_folder() -> None:
            held.enter_context(run.exclusively())
            if not resume:
                run.refuse_to_overwrite()

        ranks.from_leader(claim_folder if resume else run.refuse_to_overwrite)
        checkpoint = ranks.leader_first(lambda: checkpoint_to_resume(run)) if resume else {}
        # The config is rewritten before the checkpoint is, and must be migrated only once.
        if migrate := checkpoint.get("format_version") == 1 and "data_ids" not in provenance:
            config = migrations.before_loading(config)
        data = load_everywhere(lambda: _load_data(config, checkpoint))
        module, stored = prepare(config, data, checkpoint, migrate)
        _check_validation(data, config)
        config, hardware = module.config, config.trainer.hardware()
        if hardware.device.type == "cpu":
            keep_freed_memory()
        _announce(module, run, checkpoint)
        provenance = provenance | _origins(module, provenance, checkpoint)
        if not resume:
            # The folder appears only now, so that a failure above leaves nothing in a retry's way.
            ranks.from_leader(claim_folder)
        ranks.from_leader(lambda: run.write_config(config.model_dump(mode="json"), provenance))
        with open_loggers(config, run, provenance, checkpoint.get("global_step", 0)) as loggers:
            about = fit(module, stored, data, run, loggers, bool(checkpoint))
        model = module.model.to(hardware.device)
        best = ranks.from_leader(lambda: StoredModel.load(run.model).state)
        model.load_trained_state(best, run.model)
        about["weights_id"] = ranks.from_leader(lambda: hash_whole(run.model / WEIGHTS))
        about["code_id"] = code_id(config.model_dump())
        result = evaluate(
            model, data, "val", config.evaluation, hardware, stored.seen, about, scored
        )
        if result:
            result.save(run.path, run.path.name, read_history(run.history))
            stored.write_description(run.model, result.summary)
    return result


def _load_data(config: RunConfig, checkpoint: dict[str, Any]) -> Mixture:
    trained_on = checkpoint.get("pairs", {}).get("train")  # Version 1's own split may have leaked.
    data = load_mixture(config.data, config.mix, config.model.tasks, trained_on)
    data = data.training_on_validation() if config.refit else data
    may_lose = any(dataset.config.skip_problems for dataset in data.datasets)
    return within(data, checkpoint.get("contents", {})) if may_lose else data


def _origins(
    module: JointTraining, provenance: dict[str, Any], checkpoint: dict[str, Any]
) -> dict[str, Any]:
    """What, beside its config, makes a run what it is. One that resumes may have had other code."""
    earlier = provenance.get("code_ids", ["unknown"]) if checkpoint else []
    return {
        "code_ids": list(dict.fromkeys([*earlier, code_id(module.config.model_dump())])),
        "data_ids": data_ids(module.contents),
        "sampling_id": sampling_id(tile for source in module.sources for tile in source.tiles),
    }


def _check_validation(data: Mixture, config: RunConfig) -> None:
    """Now, and not when the budget is spent."""
    tasks, tiles = config.model.tasks, data.split("val")
    if not (missing := [t for t in tasks if not any(tile.has_labels(t) for tile in tiles)]):
        return
    cause = f"No validation pair of {data.name} has {' or '.join(missing)} labels"
    fix = "Add labelled pairs to it or, if it is carved from train, raise data.val_fraction."
    if len(missing) == len(tasks):
        raise ranks.SharedError(f"{cause}, so nothing could choose the best weights. {fix}")
    log.warning("%s, so that task has no say in the best weights. %s", cause, fix)


def _schedule(config: RunConfig) -> str:
    crops, tasks = config.data.augment.crop_steps, config.model.tasks
    setting = f"(data.augment.crop_steps={crops})"
    if not crops:
        return f"every step trains all heads on whole pairs {setting}"
    rest = "the mask alone on crops" if "mask" in tasks else "nothing, as there is no mask head"
    joint = f"1 step in {crops + 1} trains all heads on whole pairs"
    return f"{joint}, and the rest train {rest} {setting}"


def _announce(module: JointTraining, run: RunFolder, checkpoint: dict[str, Any]) -> None:
    total = sum(parameter.numel() for parameter in module.parameters())
    trained = sum(parameter.numel() for parameter in module.trained)
    tasks, trainer = ", ".join(module.model.tasks), module.config.trainer
    log.info("Model: %s; %.1f M parameters, %.1f M trained", tasks, total / 1e6, trained / 1e6)
    log.info("Training in %s for %s on %s", run.path, module.budget, trainer.hardware())
    log.info("Schedule: %s", _schedule(module.config))
    if "qa" in module.model.tasks:
        weights = module.config.data.text.weights
        shares = (f"{x / sum(weights.values()):.0%} {ORIGINS[key]}" for key, x in weights.items())
        log.info("Questions are drawn from: %s (data.text)", ", ".join(shares))
    for note in text_notes(module.model, module.sources, module.config.data):
        log.info(note)
    if ranks.count() > 1:
        log.info("%d ranks share each step of %d pairs", ranks.count(), trainer.global_batch)
    elif trainer.devices == "auto" or trainer.strategy == "fsdp":
        log.info("This is one device. On a CPU, trainer.devices=N starts N processes.")
    if step := checkpoint.get("global_step"):
        log.info("Resuming at step %d", step)
        if module.budget.progress(step, checkpoint["elapsed"]) >= 1:
            limits = trainer.model_dump(include={"max_steps", "max_epochs", "max_time"})
            named = " and ".join(f"trainer.{k}={v}" for k, v in limits.items() if v)
            log.warning("The budget is spent. To train further, raise or set to null %s.", named)
