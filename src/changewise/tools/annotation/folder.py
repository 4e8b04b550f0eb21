"""A job keeps its progress in `work/` and `decisions.jsonl`, and makes its other files from them.

- `manifest.jsonl`: the dataset, which points to the original images.
- `texts.jsonl`, `rejected.jsonl`: each text, with `model`, `prompt`, `judge`, `judge_prompt`,
  `scores`, `stages`, `reason`, `review` and `verdict`.
- `regions.jsonl`: for `rsrcc`, each region with its box, ranks, readings, stages and reason.
- `decisions.jsonl`: every review decision that was not undone, in order.
- `summary.json`, `report.html`: what `--json` prints, and the same as a page.
- `masks/`: binary copies of masks that need `data.labels` to be read.
- `prompts/`: a copy of the job's prompts. Do not edit it in place.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from changewise.data_modules.files.folders import is_stray
from changewise.data_modules.files.images import Decoder
from changewise.data_modules.manifests.table import read_manifest
from changewise.errors import ChangewiseError, check_format_version
from changewise.files import locked, write_text
from changewise.tools.annotation.texts import (
    FORMAT_VERSION,
    Decision,
    Outcome,
    Stored,
    Text,
    digest,
)

R = TypeVar("R", bound=Stored)


class Job(Stored):
    """`settings` decide the texts, and may not change. `reading` are keys that training needs."""

    settings: dict[str, Any]
    data: str
    decoder: Decoder
    reading: dict[str, Any]
    notes: list[str]
    skipped: int = 0
    unfinished: int = 0


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, work = path, path / "work"
        self.manifest, self.decisions = path / "manifest.jsonl", path / "decisions.jsonl"
        self.job, self.pairs = work / "job.json", work / "pairs.jsonl"
        self.texts, self.regions = work / "texts.jsonl", path / "regions.jsonl"
        self.masks, self.prompts = path / "masks", path / "prompts"
        self._finished, self._lock = work / "finished", path / ".annotate.lock"

    def check(self, settings: dict[str, Any]) -> None:
        """Refuse to mix two jobs, or to write among other files."""
        if not self.job.exists():
            is_used = self.path.exists() and not self._lock.exists()
            if is_used and any(not is_stray(path.name) for path in self.path.iterdir()):
                raise ChangewiseError(f"{self.path} is not empty. Give --out a new folder.")
            return
        earlier = self.read_job().settings
        has_work = self.texts.exists() or any(self._finished.glob("*.json"))
        if has_work and (changed := [k for k in settings if earlier.get(k) != settings[k]]):
            had = (f"{k} ({self._as_it_was(k, earlier.get(k))})" for k in changed)
            raise ChangewiseError(
                f"{self.path} holds a job that differs in {', '.join(had)}. To go on with it, "
                "repeat its command. Otherwise give --out a new folder: replies are cached, so "
                "only the calls that differ are made."
            )

    def _as_it_was(self, key: str, value: object) -> str:
        if value and key == "prompts":
            return f"it had --prompts {self.prompts}"
        return "it had others" if value and key == "examples" else f"it had {json.dumps(value)}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock.touch()
        busy = f"Another annotate or review command is using {self.path}. Stop it first."
        with locked(self._lock, busy):
            yield

    def read_job(self) -> Job:
        for job in read_lines(self.job, Job):
            return job
        raise ChangewiseError(
            f"{self.job} is empty. Restore it, or annotate into a new folder: replies are cached."
        )

    def published(self) -> set[str]:
        """The ids of the pairs that an earlier command wrote."""
        return {p.id for p in read_manifest(self.pairs).pairs} if self.pairs.exists() else set()

    def outcome(self, pair: str, stamp: str) -> Outcome | None:
        """A finished pair, unless its files changed, its record is damaged or a reply was empty."""
        try:
            found = Outcome.model_validate_json(self._outcome_path(pair).read_bytes())
        except (OSError, ValidationError):
            return None
        replies = [x.detail for x in (*found.texts, *found.regions) if x.detail is not None]
        return found if found.stamp == stamp and all(map(str.strip, replies)) else None

    def save_outcome(self, pair: str, stamp: str, outcome: Outcome) -> None:
        write_lines(self._outcome_path(pair), [outcome.model_copy(update={"stamp": stamp})])

    def _outcome_path(self, pair: str) -> Path:
        return self._finished / f"{digest(pair)}.json"

    def read_decisions(self) -> dict[tuple[str, str], Decision]:
        """The latest on each wording of each text."""
        return {(x.id, x.of): x for x in self._all_decisions()}

    def _all_decisions(self) -> list[Decision]:
        return list(read_lines(self.decisions, Decision)) if self.decisions.exists() else []

    def read_texts(self) -> list[Text]:
        """Each with the decision on it."""
        decisions = self.read_decisions()
        return [
            text.model_copy(update={"review": decisions.get((text.id, text.fingerprint))})
            for text in read_lines(self.texts, Text)
        ]

    def set_decision(self, text: Text, decision: Decision | None) -> None:
        """Add one, or with None remove all those on this wording of the text."""
        found = self._all_decisions()
        others = [x for x in found if (x.id, x.of) != (text.id, text.fingerprint)]
        write_lines(self.decisions, [*found, decision] if decision else others)


def write_lines(path: Path, records: Iterable[Stored]) -> None:
    write_text(path, "".join(f"{record.model_dump_json()}\n" for record in records))


def read_lines(path: Path, kind: type[R]) -> Iterator[R]:
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        if not line.strip():
            continue
        try:
            check_format_version(json.loads(line).get("format_version"), FORMAT_VERSION, path)
            yield kind.model_validate_json(line)
        except (ValueError, AttributeError) as error:
            raise ChangewiseError(
                f"Line {number} of {path} is damaged. Restore the file, or remove that line."
            ) from error
