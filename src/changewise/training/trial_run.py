"""A job in miniature, to find its faults before it waits in a queue."""

from typing import Any

from changewise.config.schema import LoggerConfig, RunConfig
from changewise.distributed import ranks
from changewise.scratch import make_scratch, remove_scratch
from changewise.storage.opening import open_stored
from changewise.storage.run_folder import RunFolder
from changewise.training.run import train

_STEPS, _SECONDS, _CPU_PAIRS = 3, 20, 2


def trial_run(
    config: RunConfig, planned: RunFolder, provenance: dict[str, Any]
) -> dict[str, Any] | None:
    """Train, validate, save and read back, at the job's own batch and image size.

    Nothing is kept but cached features. Rank zero gets what was measured.
    """
    ranks.from_leader(planned.refuse_to_overwrite)
    # A GPU must show that it can hold a whole validation batch. A CPU would take minutes over one.
    on_cpu = config.trainer.hardware().device.type == "cpu"
    pairs = (_CPU_PAIRS if on_cpu else config.data.eval_batch_size) * ranks.count()
    beside = next(folder for folder in planned.path.absolute().parents if folder.exists())
    limits = {
        "max_steps": _STEPS,
        "max_epochs": None,
        "max_time": f"00:00:00:{_SECONDS}",
        "val_every_n_steps": _STEPS,
        "val_pairs": pairs,
    }
    config = config.changed("trainer", **limits).changed("loss", mask_warmup=0)
    config = config.model_copy(update={"logger": LoggerConfig.parse({"wandb": None})})
    run = RunFolder(make_scratch(beside))
    try:
        result = train(config, run, provenance, scored=pairs)
        if result is None:
            return None
        open_stored(run.checkpoint)
        size = run.checkpoint.stat().st_size / 1e9
    finally:
        remove_scratch(run.path)
    kept = (
        "devices",
        "hardware",
        "steps",
        "training_pairs_per_second",
        "data_wait_share",
        "peak_memory_gb",
    )
    return {**{key: result.summary[key] for key in kept}, "checkpoint_gb": round(size, 3)}
