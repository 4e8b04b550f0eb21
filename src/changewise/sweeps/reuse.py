"""Whether a stored result still stands: the same config, on the same data, by the same code."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.errors import ChangewiseError
from changewise.evaluation.code import code_id
from changewise.files import hash_whole
from changewise.records import Task
from changewise.sweeps.trials import Config, Trial, digest, heads_of
from changewise.training.run_folder import RunFolder

if TYPE_CHECKING:
    from changewise.data_modules.mixture import Mixture

Ids = dict[str, str]


class Data:
    """Reads each distinct dataset once. Its ids are None if it cannot be read here."""

    def __init__(self) -> None:
        self._ids: dict[str, Ids | None] = {}

    def trained_on(self, config: Config) -> Ids | None:
        def ids(data: "Mixture") -> Ids:
            from changewise.data_modules.contents import data_ids

            data = data.training_on_validation() if config["refit"] else data
            return data_ids(data.contents(data.sources(heads_of(config))))

        return self._read(config, heads_of(config), ["training", config["refit"]], ids)

    def scored_on(self, config: Config, split: str, tasks: list[Task]) -> Ids | None:
        return self._read(config, tasks, split, lambda data: data.split_ids(split))

    def _read(
        self, config: Config, tasks: list[Task], what: object, ids: Callable[["Mixture"], Ids]
    ) -> Ids | None:
        from changewise.data_modules.mixture import load_mixture, parse_datasets

        sections = {"data": config.get("data", {}), "mix": config.get("mix")}
        if (key := digest([sections, tasks, what])) not in self._ids:
            self._ids[key] = None
            with suppress(ChangewiseError, OSError):
                self._ids[key] = ids(load_mixture(*parse_datasets(sections), tasks, to_score=True))
        return self._ids[key]


class Folders:
    """Gives a trial the folder that it may continue, or else a new one. None is overwritten."""

    def __init__(self, sweep: Path, data: Data) -> None:
        self._data, self._stored = data, dict[Path, Mapping[str, Any]]()
        for config in sorted(sweep.glob("*/config.yaml")):
            with suppress(ChangewiseError):
                self._stored[config.parent] = RunFolder(config.parent).read_config()[1]
        #: Why each trial that has an earlier folder cannot use it.
        self.stale: dict[str, str] = {}

    def assign(self, trial: Trial) -> Trial:
        code = code_id(trial.config)
        earlier = {k: x for k, x in self._stored.items() if x.get("trial") == trial.identity}
        for folder, provenance in earlier.items():
            # A trial that never started has met no data, and is known by its paths alone.
            ids = provenance.get("data_ids")
            if provenance.get("code_ids") == [code] and (
                ids == self._data.trained_on(trial.config) if ids else trial.key in folder.name
            ):
                return replace(trial, folder=folder)
        if earlier:
            same_code = any(x.get("code_ids") == [code] for x in earlier.values())
            self.stale[trial.key] = "other data" if same_code else "other code"
        name = trial.folder.name
        folders = (trial.folder.with_name(f"{name}.{n}" if n > 1 else name) for n in count(1))
        return replace(trial, folder=next(x for x in folders if not RunFolder(x).config.exists()))


def is_current(summary: Mapping[str, Any], run: Path, config: Config, ids: Ids) -> bool:
    """Whether evaluating `run` again, on data with these `ids`, would repeat `summary`."""
    weights = RunFolder(run).model / "model.safetensors"
    return (
        summary.get("data_ids") == ids
        and summary.get("code_id") == code_id(config)
        and weights.is_file()
        and summary.get("weights_id") == hash_whole(weights)
    )
