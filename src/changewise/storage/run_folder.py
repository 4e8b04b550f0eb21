"""A run's folder holds these files.

- `config.yaml`: the whole config, with the commit, the versions of packages and models, and hashes
  of the code and of the training and validation files.
- `log.csv`: validation scores by step, and each loss's mean since the row before.
- `metrics.json`, `report.html`, `predictions.jsonl`, `scores.*`: the best weights' results on the
  whole validation split, and the run's speed and memory.
- `checkpoints/last.ckpt`: the trained tensors, the optimiser and the progress.
- `model/`: the best weights.
- `evaluations/`: one folder for each `changewise evaluate`.

`config.yaml`, `metrics.json`, `predictions.jsonl`, `last.ckpt` and `model/config.json` each have a
`format_version`. A new run needs an empty `run_dir`.
"""

import csv
import io
import logging
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from changewise import __version__
from changewise.errors import ChangewiseError, check_format_version
from changewise.evaluation.code import PACKAGES
from changewise.files import locked, remove_partial_files, write_text

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
_LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def history(self) -> Path:
        return self.path / "log.csv"

    @property
    def resume(self) -> str:
        """The override that continues this run, as a shell takes it."""
        return shlex.quote(f"resume={self.path}")

    def refuse_to_overwrite(self) -> None:
        if self.config.exists():
            raise ChangewiseError(
                f"run_dir={self.path} already holds a run. Continue it with {self.resume}, "
                "or choose another run_dir."
            )
        if self.path.is_file() or any(not p.name.startswith(".") for p in self.path.glob("*")):
            raise ChangewiseError(f"run_dir={self.path} is not empty. Choose a new folder.")

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Keep other processes out. The system drops the lock if this one is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"Another process is training in {self.path}. Stop it, or choose another run_dir."
        with locked(self.path / _LOCK, busy):
            remove_partial_files(self.checkpoint.parent)
            remove_partial_files(self.model)
            yield

    def clear(self, keep_folder: bool) -> None:
        """Remove what a new run wrote. Before it, the folder held only hidden files, if any."""
        for path in [*self.path.glob("[!.]*"), self.path / _LOCK]:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        if not (keep_folder or any(self.path.iterdir())):
            self.path.rmdir()

    def write_config(self, config: Mapping[str, Any], provenance: Mapping[str, Any]) -> None:
        recorded = {"format_version": FORMAT_VERSION, **config, "provenance": dict(provenance)}
        write_text(self.config, yaml.safe_dump(recorded, sort_keys=False, allow_unicode=True))

    def read_config(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The recorded config, and its provenance."""
        if not self.config.is_file():
            raise ChangewiseError(
                f"{self.path} is not a run folder: it has no config.yaml. Give a run's run_dir."
            )
        try:
            recorded = dict(yaml.safe_load(self.config.read_bytes()))
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise ChangewiseError(
                f"{self.config} is not valid YAML. Undo the edit: {error}"
            ) from error
        check_format_version(recorded.pop("format_version", None), FORMAT_VERSION, self.config)
        return recorded, recorded.pop("provenance", {})


def read_history(path: Path) -> list[dict[str, float]]:
    """The rows of a run's CSV log, without their empty cells."""
    if not path.exists():
        return []
    try:
        rows = csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig")))
        return [
            {**{key: float(cell) for key, cell in row.items() if cell}, "step": int(row["step"])}
            for row in rows
        ]
    except (ValueError, TypeError, KeyError, csv.Error):
        # Only the curves depend on it, which is no reason to refuse a run or an evaluation.
        log.warning("%s was edited, and is left out of the curves.", path)
        return []


def describe_environment() -> dict[str, Any]:
    """When a run began, and with which code."""
    return {
        "started": datetime.now(UTC).isoformat(),
        "changewise": __version__,
        "commit": _commit(),
        "packages": {name: metadata.version(name) for name in PACKAGES},
    }


def _commit() -> str | None:
    """The commit of a checkout, or the one that pip installed from."""
    checkout = Path(__file__).parents[3]
    if (checkout / ".git").exists() and (checkout / "src" / "changewise").is_dir():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            return (
                subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip()
                or None
            )
        except OSError:
            return None
    origin = metadata.distribution("changewise").read_text("direct_url.json") or "{}"
    return yaml.safe_load(origin).get("vcs_info", {}).get("commit_id")
