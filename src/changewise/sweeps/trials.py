"""A trial: one config, and the run folder that is named after it."""

import copy
import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from changewise.errors import ChangewiseError
from changewise.evaluation.code import code_id
from changewise.evaluation.saving import METRICS
from changewise.files import hash_whole
from changewise.records import TASKS, Task
from changewise.storage.run_folder import RunFolder, describe_environment

Overrides = dict[str, str]
Config = dict[str, Any]

#: Keys that say how tasks combine, which a task that trains alone has no use for.
JOINT = ("loss.weights", "loss.balance", "loss.mask_warmup")
#: Keys that cannot change a result.
_INCIDENTAL = (
    "logger.wandb", "data.num_workers", "trainer.checkpoint_minutes", "trainer.log_every_n_steps",
    "cache.root", "cache.max_gb",
)  # fmt: skip
#: Keys that say where data lies, and those that name weights to start from.
PLACES, _STARTS = ("root", "images", "annotations"), ("init_from", "weights")
_PATHS = ("root", "images", *_STARTS)
_NAME_LENGTH = 60


def digest(content: object) -> str:
    """A short key for plain data, in which 1 and 1.0 are the same."""
    plain = json.loads(json.dumps(content, default=str), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:10]


def with_incidentals(config: Mapping[str, Any], source: Mapping[str, Any]) -> Config:
    """`config`, with the keys that cannot change a result taken from `source`."""
    result = copy.deepcopy(dict(config))
    for section, name in (key.split(".") for key in _INCIDENTAL):
        result.setdefault(section, {})[name] = source.get(section, {}).get(name)
    return result


def essentials(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides that can change a result."""
    return _whole_paths({k: v for k, v in overrides.items() if not _is_incidental(k)})


def portable(values: Mapping[str, Any]) -> dict[str, Any]:
    """A config or its overrides with no path in it. Starting weights stand as their hash."""

    def stand_in(name: str, value: Any) -> Any:
        if name in PLACES:
            return None
        if isinstance(value, Mapping):
            return portable(value)
        return _hash_weights(_whole(value)) if name in _STARTS and isinstance(value, str) else value

    return {key: stand_in(str(key).rpartition(".")[2], value) for key, value in values.items()}


def heads_of(config: Config) -> list[Task]:
    """The heads that are on. A weight that is no number is for the trial to refuse."""
    model, weights = config.get("model", {}), config.get("loss", {}).get("weights", {})
    return [task for task in TASKS if model.get(task) is not None and weights.get(task) != 0]


def _hash_weights(path: Path) -> list[str] | str:
    if path.is_file():
        return [hash_whole(path)]
    files = sorted([*path.glob("*.safetensors"), *path.glob("model/*.safetensors")])
    return [hash_whole(file) for file in files] or str(path)


def _is_incidental(key: str) -> bool:
    return key == "logger" or key.lstrip("+~").startswith(_INCIDENTAL)


def _whole_paths(values: Mapping[str, Any]) -> dict[str, Any]:
    """A config or its overrides, with one spelling for each path."""

    def whole(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return _whole_paths(value)
        is_path = isinstance(value, str) and str(key).rpartition(".")[2] in _PATHS
        return str(_whole(value)) if is_path else value

    return {key: whole(key, value) for key, value in values.items()}


def _whole(path: str) -> Path:
    # Unlike Path's, these leave a bad path for the trial to refuse.
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


@dataclass(frozen=True)
class Trial:
    """`key` is a hash of the config, and `identity` of the same without its paths."""

    folder: Path
    overrides: Overrides
    config: Config
    key: str
    identity: str

    @classmethod
    def place(
        cls, sweep: Path, overrides: Overrides, config: Config, varied: Collection[str]
    ) -> "Trial":
        """The folder's name ends in the config's key. The words before it are for people."""
        own = {key: value for key, value in overrides.items() if key in varied}
        incidental = {key: value for key, value in own.items() if _is_incidental(key)}
        bare = with_incidentals(config, {})
        key, identity = (digest([spelt(bare), incidental]) for spelt in (_whole_paths, portable))
        words = (f"{k if k.endswith('.seed') else k.rpartition('.')[2]}_{own[k]}" for k in own)
        name = re.sub(r"[^\w.-]+", "_", "-".join(words))[-_NAME_LENGTH:].strip("-_.") or "trial"
        wandb = config["logger"]["wandb"]
        if wandb and not wandb["group"]:
            grouped = {**wandb, "group": sweep.resolve().name}
            config = {**config, "logger": {**config["logger"], "wandb": grouped}}
        return cls(sweep / f"{name}-{key}", overrides, config, key, identity)

    @property
    def is_finished(self) -> bool:
        return (self.folder / METRICS).exists()

    @cached_property
    def problem(self) -> str:
        """Why training would refuse this config, if it would. Asking imports torch."""
        from changewise.config.schema import RunConfig

        try:
            RunConfig.from_plain(self.config)
        except ChangewiseError as error:
            return str(error)
        return ""

    def prepare(self) -> list[str]:
        """Write the config into the folder, and return the command that trains it.

        A trial always resumes, at first from step 0. So each rank, and each requeued job, runs
        the same command and reads the same file, whatever has happened to `conf/` meanwhile.
        """
        run = RunFolder(self.folder)
        if run.config.exists():
            stored, provenance = run.read_config()
            current = _with_places(with_incidentals(stored, self.config), self.config)
            # A sweep's own sets and its data may have moved, and the printed command must follow.
            overrides = provenance["overrides"] | {
                key: value for key, value in self.overrides.items() if key.endswith(PLACES)
            }
            if (current, overrides) != (stored, provenance["overrides"]):
                run.write_config(current, provenance | {"overrides": overrides})
        else:
            own = {"trial": self.identity, "code_ids": [code_id(self.config)]}
            run.write_config(
                self.config, {**describe_environment(), **own, "overrides": self.overrides}
            )
        return ["train", f"resume={self.folder}"]


def _with_places(config: Mapping[str, Any], source: Mapping[str, Any]) -> Config:
    """`config`, with its data where `source` has it."""

    def moved(key: str, value: Any) -> Any:
        if key in PLACES and key in source:
            return _whole_paths({key: source[key]})[key]
        is_section = isinstance(value, Mapping) and isinstance(source.get(key), Mapping)
        return _with_places(value, source[key]) if is_section else value

    return {key: moved(key, value) for key, value in config.items()}


def refuse_if_all_invalid(trials: Sequence[Trial]) -> None:
    if all(trial.problem for trial in trials):
        raise ChangewiseError(trials[0].problem)
