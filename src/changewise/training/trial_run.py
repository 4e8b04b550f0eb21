"""A trial run is a short form of a job, which finds its faults before it waits in a queue.

`--trial-run` uses the job's real batch and image size. It trains up to 12 joint steps and their
crop steps on a GPU, or 3 on a CPU. It then validates on a few pairs, saves, and reads the
checkpoint back. The speed that it reports leaves out the first joint step, and is never above the
loader's.
"""

import time
from itertools import pairwise
from statistics import median
from typing import Any

from pytorch_lightning import Callback

from changewise.config.schema import LoggerConfig, RunConfig
from changewise.distributed import ranks
from changewise.scratch import make_scratch, remove_scratch
from changewise.storage.opening import open_stored
from changewise.storage.run_folder import RunFolder
from changewise.training.run import train

#: The most rounds and seconds. A round is a joint step and its crop steps.
_ON_CPU, _ON_GPU, _CPU_PAIRS = (3, 20), (12, 90), 2
_KEPT = (
    "devices", "hardware", "steps", "training_pairs_per_second", "data_wait_share",
    "peak_memory_gb",
)  # fmt: skip


class WarmSpeed(Callback):
    """The speed of a long run. It leaves out the first round, in which kernels are loaded.

    The loader is timed alone too, since its workers fetch further ahead than a trial goes.
    """

    def __init__(self, steps: int) -> None:
        self.steps, self.ends, self.measured = steps, list[float](), dict[str, Any]()

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if module.has_stepped and trainer.global_step % self.steps == 0:
            self.ends.append(time.monotonic())

    def on_train_end(self, trainer: Any, module: Any) -> None:
        loader, started = trainer.train_dataloader, time.monotonic()
        first = len(self.ends) * self.steps
        for step in range(first, first + self.steps):
            loader.dataset[step]
        loading = ranks.highest((time.monotonic() - started) / max(1, loader.num_workers))
        pairs = module.config.pairs_per_step * (self.steps if "mask" in module.model.tasks else 1)
        self.measured = {
            "workers": loader.num_workers,
            "loader_pairs_per_second": round(pairs / loading, 2),
            "warm": len(self.ends) > 1,
        }
        if self.measured["warm"]:
            stepping = ranks.highest(median(b - a for a, b in pairwise(self.ends)))
            seconds = max(stepping, loading)
            waiting = seconds - stepping if loader.num_workers else loading
            self.measured["training_pairs_per_second"] = round(pairs / seconds, 2)
            self.measured["data_wait_share"] = round(waiting / seconds, 3)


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
    rounds, seconds = _ON_CPU if on_cpu else _ON_GPU
    speed = WarmSpeed(1 + config.data.augment.crop_steps)
    limits = {
        "max_steps": rounds * speed.steps,
        "max_epochs": None,
        # Compiling alone would use the time up, and leave no warm step to measure.
        "max_time": None if config.trainer.compile else f"00:00:00:{seconds}",
        "val_every_n_steps": rounds * speed.steps + 1,  # so, only at the end
        "val_pairs": pairs,
    }
    config = config.changed("trainer", **limits).changed("loss", mask_warmup=0)
    config = config.model_copy(update={"logger": LoggerConfig.parse({"wandb": None})})
    run = RunFolder(make_scratch(beside))
    try:
        result = train(config, run, provenance, scored=pairs, callbacks=[speed])
        if result is None:
            return None
        open_stored(run.checkpoint)
        size = run.checkpoint.stat().st_size / 1e9
    finally:
        remove_scratch(run.path)
    kept = {key: result.summary[key] for key in _KEPT}
    return {**kept, **speed.measured, "checkpoint_gb": round(size, 3)}
