"""A stored trial is reused if it has the same config, the same data and the same code.

- The config includes callbacks, and the content of `init_from` or `model.weights`. It leaves out
  paths, `logger`, `data.num_workers`, `trainer.checkpoint_minutes`, `trainer.log_every_n_steps`,
  `cache.root` and `cache.max_gb`.
- The data is every byte of the training and validation pairs, wherever they lie. On Slurm, data
  that only the nodes can see is known by its path alone.
- The code is changewise's source, any module of your own that the config names, and the versions of
  the main libraries.

A trial that differs in any of these trains again, in a new folder.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from changewise.data_modules.config import parse_datasets
from changewise.errors import ChangewiseError
from changewise.evaluation.code import code_id
from changewise.records import Task
from changewise.storage.run_folder import RunFolder
from changewise.sweeps.keys import Config, digest, heads_of
from changewise.sweeps.trials import Trial

Ids = dict[str, str]


class DataIds:
    """Hashes of a dataset's content, as runs and evaluations record them. Each is read once."""

    def __init__(self) -> None:
        self._ids: dict[str, Ids] = {}

    def of_training(self, config: Config) -> Ids:
        return self._read(config, heads_of(config), None)

    def of_split(self, config: Config, split: str, tasks: list[Task] | None = None) -> Ids | None:
        """None if it cannot be read. The command that needs it will then say why."""
        with suppress(ChangewiseError, OSError):
            return self._read(config, tasks or heads_of(config), split)
        return None

    def _read(self, config: Config, tasks: list[Task], split: str | None) -> Ids:
        from changewise.data_modules.contents import data_ids
        from changewise.data_modules.mixture import load_mixture

        sections = {"data": config["data"], "mix": config.get("mix")}
        if (key := digest([sections, tasks, split, config.get("refit")])) not in self._ids:
            data = load_mixture(*parse_datasets(sections), tasks, to_score=True)
            if split:
                self._ids[key] = data.split_ids(split)
            else:
                data = data.training_on_validation() if config["refit"] else data
                self._ids[key] = data_ids(data.contents(data.sources(tasks)))
        return self._ids[key]


def is_here(config: Config) -> bool:
    """Whether this machine has a run's data."""
    root = config.get("data", {}).get("root")
    return bool(root) and Path(root).expanduser().exists()


class Folders:
    """Gives a trial the folder that it may continue, or else a new one. None is overwritten.

    With `is_remote`, trials run on other machines, whose data this one may not see.
    """

    def __init__(self, sweep: Path, data: DataIds, is_remote: bool = False) -> None:
        self._data, self._is_remote = data, is_remote
        self._provenances: dict[Path, dict[str, Any]] = {}
        for config in sorted(sweep.glob("*/config.yaml")):
            with suppress(ChangewiseError):
                self._provenances[config.parent] = RunFolder(config.parent).read_config()[1]
        #: Why each trial that has an earlier folder cannot use it.
        self.stale: dict[str, str] = {}

    def assign(self, trial: Trial) -> Trial:
        earlier = {k: x for k, x in self._provenances.items() if x.get("trial") == trial.identity}
        alike = {k: x for k, x in earlier.items() if x["code_ids"] == [code_id(trial.config)]}
        can_check = not self._is_remote or is_here(trial.config)
        for folder, provenance in alike.items():
            # A trial that never started has met no data, and is known by its paths alone.
            ids = can_check and provenance.get("data_ids")
            if ids == self._data.of_training(trial.config) if ids else trial.key in folder.name:
                return replace(trial, folder=folder)
        if earlier:
            self.stale[trial.key] = "other data" if alike else "other code"
        return self.fresh(trial)

    def fresh(self, trial: Trial) -> Trial:
        name = trial.folder.name
        folders = (trial.folder.with_name(f"{name}.{n}" if n > 1 else name) for n in count(1))
        return replace(trial, folder=next(x for x in folders if not RunFolder(x).config.exists()))
