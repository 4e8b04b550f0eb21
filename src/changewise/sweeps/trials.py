"""A trial: one config, and the run folder that is named after it."""

import copy
import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from changewise.evaluation.saving import METRICS
from changewise.training.run_folder import RunFolder, describe_environment

Overrides = dict[str, str]
Config = dict[str, Any]

_NAME_LENGTH = 60


def digest(content: object) -> str:
    """A short key for plain data, in which 1 and 1.0 are the same."""
    plain = json.loads(json.dumps(content, default=str), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:10]


def with_incidentals(config: Mapping[str, Any], source: Mapping[str, Any]) -> Config:
    """`config`, with the keys that cannot change a result taken from `source`."""
    result = copy.deepcopy(dict(config))
    result["logger"] = source.get("logger")
    result.setdefault("data", {})["num_workers"] = source.get("data", {}).get("num_workers")
    return result


@dataclass(frozen=True)
class Trial:
    folder: Path
    overrides: Overrides
    config: Config

    @classmethod
    def place(
        cls, sweep: Path, overrides: Overrides, config: Config, varied: Collection[str]
    ) -> "Trial":
        """The folder's name ends in the config's key. The words before it are for people."""
        incidental = {
            key: value
            for key, value in overrides.items()
            if key in varied and key.startswith(("logger", "data.num_workers"))
        }
        key = digest([with_incidentals(config, {}), incidental])
        words = (f"{k.rpartition('.')[2]}_{v}" for k, v in overrides.items() if k in varied)
        name = re.sub(r"[^\w.-]+", "_", "-".join(words))[-_NAME_LENGTH:].strip("-_.") or "trial"
        folder = next(sweep.glob(f"*-{key}"), sweep / f"{name}-{key}")
        wandb = config["logger"]["wandb"]
        if wandb and not wandb["group"]:
            grouped = {**wandb, "group": sweep.resolve().name}
            config = {**config, "logger": {**config["logger"], "wandb": grouped}}
        return cls(folder, overrides, config)

    @property
    def key(self) -> str:
        return self.folder.name.rpartition("-")[2]

    @property
    def is_finished(self) -> bool:
        return (self.folder / METRICS).exists()

    def prepare(self) -> list[str]:
        """Write the config into the folder, and return the command that trains it.

        A trial always resumes, at first from step 0. So each rank, and each requeued job, runs
        the same command and reads the same file, whatever has happened to `conf/` meanwhile.
        """
        run = RunFolder(self.folder)
        if run.config.exists():
            stored, provenance = run.read_config()
            if (current := with_incidentals(stored, self.config)) != stored:
                run.write_config(current, provenance)
        else:
            run.write_config(self.config, {**describe_environment(), "overrides": self.overrides})
        return ["train", f"resume={self.folder}"]
