"""To resume, a run must find its pairs, its best weights and its place in the loop again.

A resumed run may change its limits, its devices, `data.batch_size`, `optimizer.lr.*`,
`evaluation.*`, `cache.*`, its loggers, its callbacks and the place of its data.

- If an image, mask or text differs, the run is refused. Runs of format version 1 recorded only
  their images.
- If an image is missing, put it back, or add `data.skip_problems=true` to go on without its pair. A
  pair that would then move to another split is left out too.
- If the code or the validation pairs differ, the best weights are scored again before new ones are
  compared with them.
- If `model/` is damaged, restore it or delete it. The best weights are then chosen from there on.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from changewise.config.schema import RunConfig
from changewise.console import counted
from changewise.data_modules.contents import Contents
from changewise.data_modules.files.folders import name_some
from changewise.data_modules.mixture import Mixture, load_mixture
from changewise.data_modules.module import DataModule
from changewise.data_modules.sampling.steps import StepPlan
from changewise.distributed import ranks
from changewise.errors import ChangewiseError
from changewise.evaluation.fingerprints import fingerprint
from changewise.models.folder import StoredModel
from changewise.storage.checkpoint import read_checkpoint
from changewise.storage.run_folder import RunFolder, read_history

log = logging.getLogger(__name__)

_PARTS = {"images": "images", "mask": "masks", "caption": "captions", "qa": "questions"}


def checkpoint_to_resume(run: RunFolder) -> dict[str, Any]:
    """Empty for a run that was killed before its first step."""
    if not run.checkpoint.exists():
        if run.model.exists() or read_history(run.history):
            raise ChangewiseError(
                f"{run.checkpoint} is missing, and starting over would replace this run's results. "
                "Restore it, or train into a new run_dir."
            )
        return {}
    checkpoint = read_checkpoint(run.checkpoint)
    if run.model.exists() and checkpoint["callbacks"]["Validation"]["standing"]["last_step"] >= 0:
        try:
            StoredModel.load(run.model)
        except ChangewiseError as error:
            error.add_note(f"Or delete {run.model}, and the best weights are chosen from here on.")
            raise
    return checkpoint


def loops_at(step: int, plan: StepPlan) -> dict[str, Any]:
    """Lightning's progress between two steps, for a checkpoint's "loops".

    It counts in passes, and a run may resume on other devices, which make more or fewer a step.
    """

    def progress(total: int, current: int, *stages: str) -> dict[str, Any]:
        stages = stages or ("ready", "started", "processed", "completed")
        return {"total": dict.fromkeys(stages, total), "current": dict.fromkeys(stages, current)}

    epoch, within = divmod(step, plan.steps_per_epoch)
    passes = progress(step * plan.passes, within * plan.passes)
    optimizer = {
        "step": progress(step, within, "ready", "completed"),
        "zero_grad": progress(step, within, "ready", "started", "completed"),
    }
    fit_loop = {
        "state_dict": {"combined_loader": [{"next_step": step}]},
        "epoch_progress": progress(epoch, epoch),
        "epoch_loop.state_dict": {"_batches_that_stepped": step},
        "epoch_loop.batch_progress": passes | {"is_last_batch": False},
        "epoch_loop.automatic_optimization.optim_progress": {"optimizer": optimizer},
    }
    return {"fit_loop": fit_loop}


def pairs_to_resume(config: RunConfig, checkpoint: Mapping[str, Any]) -> Mixture:
    trained_on = checkpoint.get("pairs", {}).get("train")  # Version 1's own split may have leaked.
    data = ranks.leader_first(
        lambda: load_mixture(config.data, config.mix, config.model.tasks, trained_on)
    )
    if not _may_lose(data):
        return data
    # Leaving a pair out can move the edge of a split that was made here. No pair may cross that.
    earlier = checkpoint.get("contents", {})
    return data.keeping(lambda split, tile: split not in earlier or tile.pair.id in earlier[split])


def _may_lose(data: Mixture) -> bool:
    return any(dataset.config.skip_problems for dataset in data.datasets)


def refuse_other_pairs(
    checkpoint: Mapping[str, Any], found: Mapping[str, Contents], module: DataModule
) -> None:
    data, may_lose = module.mixture, _may_lose(module.mixture)
    # Version 1 recorded only samples of the images, with no order of the dates, and no labels.
    for split, before in checkpoint.get("pairs", {}).items():
        now = fingerprint(module.sources[-1].tiles if split == "synthetic" else data.split(split))
        if now != before and not (may_lose and all(before.get(key) == now[key] for key in now)):
            raise _other_pairs(split, data)
    for split, before in checkpoint.get("contents", {}).items():
        causes = list(_differences(before, found.get(split, {})))
        lost = [key for key in before if key not in found.get(split, {})]
        if lost and may_lose:
            log.info("Going on without these %s pairs: %s", split, name_some(lost))
        elif lost:
            causes.append(f"{counted(len(lost), 'pair')} missing ({name_some(lost, 3)})")
        if causes:
            error = _other_pairs(split, data)
            error.add_note(f"In {split}, there are: {'; '.join(causes)}.")
            if lost and not may_lose:
                error.add_note("To go on without the missing pairs, set data.skip_problems=true.")
            raise error


def _other_pairs(split: str, data: Mixture) -> ChangewiseError:
    config = data.main.config
    is_synthetic = split == "synthetic"
    key = "data.synthetic.root" if is_synthetic else "data.root"
    return ChangewiseError(
        f"The pairs in {config.synthetic.root if is_synthetic else config.root} are not those that "
        f"this run was training on. Restore them, set {key} to the same data, or start a new run."
    )


def _differences(before: Contents, now: Contents) -> Iterator[str]:
    if new := [key for key in now if key not in before]:
        yield f"{counted(len(new), 'new pair')} ({name_some(new, 3)})"
    shared = [key for key in now if key in before]
    for part, noun in _PARTS.items():
        if other := [key for key in shared if now[key].get(part) != before[key].get(part)]:
            yield f"{counted(len(other), 'pair')} with other {noun} ({name_some(other, 3)})"
