"""What a run must find again to resume: the pairs that it trained on, and its best weights."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from changewise.console import counted
from changewise.data_modules.contents import Contents
from changewise.data_modules.files.folders import name_some
from changewise.data_modules.mixture import Mixture
from changewise.errors import ChangewiseError
from changewise.models.folder import StoredModel
from changewise.storage.checkpoint import read_checkpoint
from changewise.storage.run_folder import RunFolder
from changewise.training.loggers import read_history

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


def within(data: Mixture, earlier: Mapping[str, Contents]) -> Mixture:
    """Only the pairs that are on the same side as before.

    Leaving a pair out can move the edge of a carved split, and no pair may cross that.
    """
    return data.keeping(lambda split, tile: split not in earlier or tile.pair.id in earlier[split])


def refuse_other_pairs(
    earlier: Mapping[str, Contents], found: Mapping[str, Contents], data: Mixture
) -> None:
    may_lose = any(dataset.config.skip_problems for dataset in data.datasets)
    for split, before in earlier.items():
        causes = list(_differences(before, found[split]))
        lost = [key for key in before if key not in found[split]]
        if lost and may_lose:
            log.info("Going on without these %s pairs: %s", split, name_some(lost))
        elif lost:
            causes.append(f"{counted(len(lost), 'pair')} missing ({name_some(lost, 3)})")
        if causes:
            error = other_pairs(split, data)
            error.add_note(f"In {split}, there are: {'; '.join(causes)}.")
            if lost and not may_lose:
                error.add_note("To go on without the missing pairs, set data.skip_problems=true.")
            raise error


def other_pairs(split: str, data: Mixture) -> ChangewiseError:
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
