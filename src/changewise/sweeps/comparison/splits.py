"""Runs are compared only on the same pairs, and can be scored on another split for that.

Results must agree in `split_id`, and in `label_ids` on the tasks that they share. Otherwise
`--allow-mixed` lists them with no ranking.

`--split` evaluates a run again if its saved scores are of other weights, data or code. It uses one
device, so for more devices run `evaluate` first. If the data is not on this machine, the saved
scores are shown with a note.
"""

from collections.abc import Sequence
from pathlib import Path

from changewise.console import counted
from changewise.errors import ChangewiseError
from changewise.evaluation.code import code_id
from changewise.evaluation.saving import METRICS
from changewise.files import hash_whole
from changewise.storage.run_folder import RunFolder
from changewise.sweeps.comparison.entries import EVALUATIONS, Entry, Found, Summary, read_entry
from changewise.sweeps.local import LocalJob
from changewise.sweeps.reuse import DataIds, is_here
from changewise.sweeps.scheduler import Task, run_tasks

_UNCHECKED = "The data is not on this machine, so these are saved scores, of the data as it was."


def split_of(summary: Summary) -> str:
    """The scored pairs, in words."""
    pairs = summary.get("pairs")
    parts = summary.get("data"), summary.get("split"), pairs and counted(pairs, "pair")
    return ", ".join(str(part) for part in parts if part)


def other_splits(scored: Sequence[tuple[Path, Summary]]) -> str:
    """A line for each different set of pairs, or of one task's labels, if there are several."""
    has_labels = all(summary.get("label_ids") for _, summary in scored)
    lines: dict[str, dict[str, str]] = {}
    for path, summary in scored:
        # Scores of files have no images to hash. Their labels vouch for them, if all have some.
        pairs = summary.get("split_id") or (None if has_labels else split_of(summary))
        labels = {f"{task} labels": mark for task, mark in summary.get("label_ids", {}).items()}
        for what, mark in ({"images": pairs} | labels if pairs else labels).items():
            line = f"  {path}: {split_of(summary)}; {what} {mark}"
            lines.setdefault(what, {}).setdefault(mark, line)
    return next(("\n".join(found.values()) for found in lines.values() if len(found) > 1), "")


def on_split(found: Found, split: str) -> Found:
    """Swap each run's scores for those on `split`, evaluating the runs that lack current ones."""
    data, tasks, notes = DataIds(), [], list(found.notes)
    places = {entry.path: entry.path for entry in found.entries}
    for entry in (entry for entry in found.entries if entry.run == entry.path):
        run, saved = entry.path, entry.path / EVALUATIONS / split
        current = [folder for folder in (run, saved) if _is_current(folder, entry, split, data)]
        places[run] = current[0] if current else saved
        if not current:
            words = ["evaluate", str(run.absolute()), f"split={split}"]
            tasks.append(Task(str(run), words, saved, saved.with_name(f"{split}.log")))
        elif not is_here(entry.config) and _UNCHECKED not in notes:
            notes.append(_UNCHECKED)
    failed = {
        Path(task.name): f"Its evaluation on {split} failed: {error}"
        for task, error in run_tasks(tasks, LocalJob, 1)
        if error
    }
    scored = {folder.resolve(): folder for run, folder in places.items() if run not in failed}
    if not scored:
        run, why = next(iter(failed.items()))
        raise ChangewiseError(f"No run could be scored. {run}: {why}")
    return Found(list(map(read_entry, scored.values())), found.missing | failed, notes)


def _is_current(folder: Path, run: Entry, split: str, data: DataIds) -> bool:
    """Whether evaluating `run` would repeat the scores in `folder`, as far as can be told here."""
    scores = folder / METRICS
    # A run that has trained on since its evaluation has other weights now.
    if not scores.exists() or scores.stat().st_mtime < (run.path / METRICS).stat().st_mtime:
        return False
    summary, weights = read_entry(folder).summary, RunFolder(run.path).model / "model.safetensors"
    if summary.get("split") != split:
        return False
    if weights.is_file() and summary.get("weights_id") not in (None, hash_whole(weights)):
        return False
    if not is_here(run.config):
        return True
    # An evaluation runs none of the training's callbacks.
    evaluated = {section: run.config.get(section) for section in ("data", "mix", "model")}
    same_code = summary.get("code_id") == code_id(run.config if folder == run.path else evaluated)
    ids = data.of_split(run.config, split)
    return same_code and bool(ids) and summary.get("data_ids") == ids
