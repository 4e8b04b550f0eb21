"""Finding the scores in run folders, sweep folders and evaluation folders."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from changewise.errors import ChangewiseError, check_format_version
from changewise.evaluation import saving
from changewise.evaluation.saving import METRICS
from changewise.files import read_json
from changewise.storage.run_folder import RunFolder
from changewise.sweeps.keys import Config, Overrides

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RECORD = "sweep.json"
EVALUATIONS = "evaluations"

Summary = dict[str, Any]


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
    def data_ids(self) -> dict[str, str]:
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


@dataclass(frozen=True)
class Found:
    """`missing` says why each run that has no scores has none."""

    entries: list[Entry]
    missing: dict[Path, str]
    notes: list[str]


def read_entry(path: Path) -> Entry:
    summary = _read(path / METRICS, saving.FORMAT_VERSION, _Scores)
    whole = path.resolve()
    homes = [path, *([whole.parents[1]] if whole.parent.name == EVALUATIONS else [])]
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


def find_entries(paths: Sequence[Path]) -> Found:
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
    return Found(entries, missing, list(_earlier_trials(paths, entries)))


def _earlier_trials(paths: Sequence[Path], entries: Sequence[Entry]) -> Iterator[str]:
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
