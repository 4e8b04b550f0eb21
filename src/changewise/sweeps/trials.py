"""A trial: one checked config, and the run folder that is named after it."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from changewise.config.schema import RunConfig
from changewise.evaluation.code import code_id
from changewise.evaluation.saving import METRICS
from changewise.storage.run_folder import RunFolder, describe_environment
from changewise.sweeps import keys
from changewise.sweeps.keys import INCIDENTAL, Config, Overrides, digest
from changewise.targets import find_targets

_NAME_LENGTH = 60


@dataclass(frozen=True)
class Trial:
    """`key` is a hash of the config, and `identity` of the same without its paths."""

    folder: Path
    overrides: Overrides
    config: Config
    key: str
    identity: str

    @classmethod
    def check(
        cls, sweep: Path, overrides: Overrides, composed: Config, varied: Collection[str]
    ) -> Self:
        """The folder's name ends in the config's key. The words before it are for people."""
        checked = RunConfig.from_plain(composed | {"run_dir": None, "resume": None})
        config = checked.model_dump(mode="json")
        own = {key: text for key, text in overrides.items() if key in varied}
        # To list values of a key such as data.num_workers is to ask for a trial of each.
        listed = keys.under(own, *INCIDENTAL)
        key = digest([keys.without(config, *INCIDENTAL), listed])
        words = (f"{k if k.endswith('.seed') else k.rpartition('.')[2]}_{own[k]}" for k in own)
        name = re.sub(r"[^\w.-]+", "_", "-".join(words))[-_NAME_LENGTH:].strip("-_.") or "trial"
        if wandb := config["logger"]["wandb"]:
            wandb["group"] = wandb["group"] or sweep.resolve().name
        identity = digest([keys.portable(config), listed])
        return cls(sweep / f"{name}-{key}", overrides, config, key, identity)

    @property
    def is_finished(self) -> bool:
        return (self.folder / METRICS).exists()

    def write_config(self) -> None:
        """An earlier folder keeps its config, and takes this command's paths and logging."""
        run, overrides = RunFolder(self.folder), {"overrides": self.overrides}
        if not run.config.exists():
            own = {"trial": self.identity, "code_ids": [code_id(self.config)]}
            run.write_config(self.config, describe_environment() | own | overrides)
            return
        stored, provenance = run.read_config()
        current = _brought_up_to_date(stored, self.config), provenance | overrides
        if current != (stored, provenance):
            run.write_config(*current)

    def command(self, config_dir: Path | None) -> list[str]:
        """A trial always resumes, at first from step 0.

        So each rank, and each requeued job, runs the same command and reads the same file. That
        file alone cannot name code to run, so a trial with a `_target_` gets its overrides too.
        """
        words = ["train", f"resume={self.folder}"]
        if any(find_targets(self.config)):
            words += keys.as_words(self.overrides)
            words += [f"--config-dir={config_dir.absolute()}"] if config_dir else []
        return words


def distinct(trials: Iterable[Trial]) -> list[Trial]:
    first: dict[str, Trial] = {}
    for trial in trials:
        first.setdefault(trial.key, trial)
    return list(first.values())


def _brought_up_to_date(stored: Config, current: Config, prefix: str = "") -> Config:
    result = dict(stored)
    for name, value in current.items():
        key = f"{prefix}{name}"
        if key in INCIDENTAL or keys.is_data_path(key):
            result[name] = value
        elif isinstance(value, dict) and isinstance(stored.get(name), dict):
            result[name] = _brought_up_to_date(stored[name], value, f"{key}.")
    return result
