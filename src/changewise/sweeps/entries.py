"""Finding the scores in run folders, sweep folders and evaluation folders."""

import logging
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from changewise.errors import ChangewiseError, check_format_version
from changewise.evaluation import saving
from changewise.evaluation.saving import METRICS
from changewise.files import read_json
from changewise.storage.run_folder import RunFolder
from changewise.sweeps.local import LocalJob
from changewise.sweeps.reuse import Data, Ids, is_here, still_stands
from changewise.sweeps.scheduler import Task, run_tasks
from changewise.sweeps.trials import Config, Overrides

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RECORD = "sweep.json"
_EVALUATIONS = "evaluations"
_UNCHECKED = "The data is not on this machine, so these are saved scores, of the data as it was."

Summary = dict[str, Any]
#: Why each run that has no scores has none.
Missing = dict[Path, str]


class _Scores(BaseModel, strict=True):
    metrics: dict[str, float | None]
    notes: list[str] = []
    label_ids: dict[str, str] = {}


class _Trial(BaseModel):
    folder: str
    error: str | None


class _Record(BaseModel):
    trials: list[_Trial]
    proposals: dict[str, list[Overrides]]


@dataclass(frozen=True)
class Entry:
    """The scores in `path`. `own` is the summary that the run behind them wrote, on validation."""

    path: Path
    summary: Summary
    run: Path | None = None
    own: Summary = field(default_factory=dict)
    config: Config = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def overrides(self) -> Overrides:
        return self.provenance.get("overrides", {})

    @property
    def code(self) -> str:
        """What trained the run. Version 1 recorded only a commit."""
        return str(self.provenance.get("code_ids", self.provenance.get("commit")))

    @property
    def data_ids(self) -> Ids:
        return self.provenance.get("data_ids", {})

    @property
    def baseline(self) -> str | None:
        return self.summary.get("baseline")

    @property
    def variant(self) -> str:
        """What sets these scores apart from a plain evaluation of the run."""
        if self.baseline:
            return f"baseline: {self.baseline}"
        is_plain = self.run in (None, self.path) or self.path.name == self.summary.get("split")
        return "" if is_plain else self.path.name

    def cost(self, key: str) -> float | None:
        """An evaluation does not record what training cost, but its run does."""
        return self.summary.get(key, None if self.baseline else self.own.get(key))

    @property
    def validation(self) -> Summary | None:
        """The scores that may choose a setting. A refit has trained on its validation pairs."""
        if self.baseline or self.config.get("refit"):
            return None
        return next((s for s in (self.summary, self.own) if s.get("split") == "val"), None)


def read_entry(path: Path) -> Entry:
    summary = _read(path / METRICS, saving.FORMAT_VERSION, _Scores)
    whole = path.resolve()
    homes = [path, *([whole.parents[1]] if whole.parent.name == _EVALUATIONS else [])]
    run = next((home for home in homes if RunFolder(home).config.exists()), None)
    if run is None:
        return Entry(path, summary)
    config, provenance = RunFolder(run).read_config()
    own = _read(run / METRICS, saving.FORMAT_VERSION, _Scores) if (run / METRICS).exists() else {}
    return Entry(path, summary, run, own, config, provenance)


def read_record(sweep: Path) -> dict[str, Any]:
    return _read(sweep / RECORD, FORMAT_VERSION, _Record)


def _read(path: Path, version: int, shape: type[BaseModel]) -> dict[str, Any]:
    content = read_json(path)
    check_format_version(
        content.get("format_version") if isinstance(content, dict) else None, version, path
    )
    try:
        shape.model_validate(content)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise ChangewiseError(
            f"{path} is not as changewise wrote it, at {key}. Restore it from a copy."
        ) from error
    return content


def find_entries(paths: Iterable[Path]) -> tuple[list[Entry], Missing]:
    """Each set of scores once. A run's `evaluations/` count only where they are asked for."""
    found: dict[Path, tuple[Path, str]] = {}
    empty = []
    for path in paths:
        if not path.exists():
            hint = "Write --split NAME." if path.name.startswith("split=") else "Check the path."
            raise ChangewiseError(f"{path} does not exist. {hint}")
        inside = list(_folders(path.parent if path.name == METRICS else path))
        empty += [path] if not inside and path.is_dir() else []
        found |= {folder.resolve(): (folder, why) for folder, why in inside}
    missing = {folder: why for folder, why in found.values() if not (folder / METRICS).exists()}
    entries = [read_entry(folder) for folder, _ in found.values() if folder not in missing]
    if not entries:
        raise ChangewiseError(
            f"There is no {METRICS} in {', '.join(map(str, [*empty, *missing][:3])) or 'those'}. "
            "Give folders of finished runs, sweeps or evaluations."
        )
    for path in empty:
        log.warning("%s holds no run, and is left out.", path)
    return entries, missing


def earlier_trials(paths: Iterable[Path], entries: Sequence[Entry]) -> Iterator[str]:
    """A note for each sweep that holds finished trials which its latest command left out."""
    shown = {entry.path.resolve() for entry in entries}
    for sweep in (path for path in paths if (path / RECORD).is_file()):
        if count := len({found.parent.resolve() for found in sweep.glob(f"*/{METRICS}")} - shown):
            yield (
                f"Finished trials of earlier commands are left out ({count}). To include them, "
                f"run: changewise compare {shlex.quote(str(sweep))}/*-*/"
            )


def _folders(path: Path, depth: int = 1) -> Iterator[tuple[Path, str]]:
    """The folders that should hold scores, each with the reason to give if it does not."""
    unfinished = "It has not finished."
    if (path / RECORD).is_file():
        for trial in read_record(path)["trials"]:
            yield path / trial["folder"], trial["error"] or unfinished
    elif (path / METRICS).is_file() or RunFolder(path).config.is_file():
        yield path, unfinished
    elif depth and path.is_dir():
        for child in sorted(path.iterdir()):
            yield from _folders(child, depth - 1)


def on_split(entries: Sequence[Entry], split: str) -> tuple[list[Entry], Missing, list[str]]:
    """Swap each run's scores for those on `split`, evaluating the runs that lack current ones."""

    def on_end(task: Task, error: str | None) -> None:
        if error:
            failed[Path(task.name)] = f"Its evaluation on {split} failed: {error}"

    failed: Missing = {}
    data, tasks, place, unchecked = Data(), [], {}, 0
    for entry in entries:
        run = place[entry.path] = entry.path
        if entry.run != run:
            continue
        saved = run / _EVALUATIONS / split
        if found := next((x for x in (run, saved) if _stands(x, entry, split, data)), None):
            place[run], unchecked = found, unchecked + (not is_here(entry.config))
        else:
            place[run], words = saved, ["evaluate", str(run.absolute()), f"split={split}"]
            tasks.append(Task(str(run), words, saved, run / _EVALUATIONS / f"{split}.log"))
    run_tasks(tasks, LocalJob, 1, on_end)
    places = {folder.resolve(): folder for run, folder in place.items() if run not in failed}
    if not places:
        run, why = next(iter(failed.items()))
        raise ChangewiseError(f"No run could be scored. {run}: {why}")
    return [read_entry(path) for path in places.values()], failed, [_UNCHECKED] * bool(unchecked)


def _stands(folder: Path, entry: Entry, split: str, data: Data) -> bool:
    scores = folder / METRICS
    # A run that has trained on since its evaluation has other weights now.
    if not scores.exists() or scores.stat().st_mtime < (entry.path / METRICS).stat().st_mtime:
        return False
    summary = _read(scores, saving.FORMAT_VERSION, _Scores)
    return summary.get("split") == split and still_stands(summary, entry.path, entry.config, data)
