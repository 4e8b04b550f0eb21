"""What `evaluate` and `baseline` make of RUN and its overrides, and how both end."""

import hashlib
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from changewise.cli.output import print_result
from changewise.config.composition import DEVICE_KEYS, amend, compose
from changewise.data_modules.config import DataConfig, parse_datasets
from changewise.data_modules.mixture import Mixture, load_mixture
from changewise.data_modules.module import require_same_pairs
from changewise.distributed import ranks
from changewise.distributed.config import HardwareConfig
from changewise.distributed.sharding import place_model
from changewise.errors import ChangewiseError
from changewise.evaluation.code import code_id
from changewise.evaluation.config import EvaluationConfig
from changewise.evaluation.fingerprints import without_seen_tests
from changewise.evaluation.held_out import Evaluation
from changewise.evaluation.saved_masks import refuse_other_masks
from changewise.evaluation.saving import REPORT, refuse_run_folder
from changewise.files import hash_whole
from changewise.models.base import ChangeModel
from changewise.models.blueprint import Decoding
from changewise.models.folder import WEIGHTS, StoredModel
from changewise.records import Task
from changewise.storage.opening import open_stored
from changewise.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

#: These say where a split is scored, which makes it no other evaluation.
_WHERE = ("trainer", *DEVICE_KEYS, "trainer.accelerator", "data.num_workers", "save_masks")


@dataclass(frozen=True)
class ScoringJob:
    """`stored` and its `source` are None where data was named in place of a run."""

    stored: StoredModel | None
    source: Path | None
    run_folder: RunFolder | None
    seed: int | None
    values: dict[str, Any]
    datasets: tuple[DataConfig, dict[str, DataConfig]]
    split: str
    config: EvaluationConfig
    devices: HardwareConfig
    out: Path
    title: str

    @classmethod
    def read(
        cls,
        path: Path | None,
        overrides: Mapping[str, str],
        config_dir: Path | None = None,
        baseline: str | None = None,
        flags: Mapping[str, str] | None = None,
    ) -> Self:
        """`flags` are whatever else decides the result, and so the default folder's name."""
        stored, source, run_folder = open_stored(path) if path else (None, None, None)
        recorded = run_folder.read_config()[0] if run_folder else {}
        values = _values(stored, recorded, overrides, config_dir)
        datasets, split = parse_datasets(values), values["split"]
        config = EvaluationConfig.parse(values["evaluation"], "evaluation")
        devices = HardwareConfig.parse(values["trainer"], "trainer")
        home = run_folder.path if run_folder else _home(path)
        own = {"config_dir": str(config_dir)} if config_dir and "data" in overrides else {}
        name = _folder_name(split, baseline, source, {**overrides, **own, **(flags or {})})
        out = Path(values["out"]).expanduser() if values["out"] else home / "evaluations" / name
        refuse_run_folder(out)
        if not isinstance(values["save_masks"], bool):
            raise ChangewiseError(f"save_masks={values['save_masks']} must be true or false.")
        if values["save_masks"] and (
            baseline or not stored or "mask" not in stored.blueprint.config.tasks
        ):
            raise ChangewiseError("save_masks=true needs a model's mask head. Leave it out.")
        if values["save_masks"]:
            refuse_other_masks(out)
        title = f"{home.resolve().name if path else datasets[0].name}: {split}"
        title += f", {baseline} baseline" if baseline else ""
        seed = recorded.get("seed")
        return cls(
            stored, source, run_folder, seed, values, datasets, split, config, devices, out, title
        )

    @property
    def about(self) -> dict[str, Any]:
        assert self.stored is not None
        assert self.source is not None
        weights = self.source if self.source.is_file() else self.source / WEIGHTS
        code = code_id({**self.values, "model": self.stored.blueprint.config.model_dump()})
        ids = {"weights_id": hash_whole(weights), "code_id": code}
        return {"weights": str(self.source), "seed": self.seed, **self.stored.origins, **ids}

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.stored.blueprint.config.tasks if self.stored else ()

    @property
    def seen(self) -> dict[str, Any]:
        return self.stored.seen if self.stored else {}

    def build_model(self) -> ChangeModel:
        assert self.stored is not None
        assert self.source is not None
        model = ranks.leader_first(partial(self.stored.build, None, self.source))
        return place_model(model, self.devices.hardware(), self.devices)

    def load(self, tasks: Collection[Task]) -> Mixture:
        seen = self.seen.get("train")
        data = ranks.leader_first(lambda: load_mixture(*self.datasets, tasks, seen, to_score=True))
        require_same_pairs(data)
        if stored := self.stored:
            data = data.read_as_trained(stored.blueprint.imagery, stored.trained_on.get("data", {}))
        data = without_seen_tests(data, self.seen) if data.main.config.skip_problems else data
        ranks.leader_first(lambda: data.split(self.split))
        return data

    def finish(
        self, result: Evaluation, history: Sequence[dict[str, float]], as_json: bool
    ) -> None:
        result.save(self.out, self.title, history)
        if any(result.summary["overlap"].values()):  # also where --json hides the notes from view
            log.warning(result.results.notes[0])
        print_result(result.summary, self.out / REPORT, as_json, in_brief=True)


def _values(
    stored: StoredModel | None,
    recorded: Mapping[str, Any],
    overrides: Mapping[str, str],
    config_dir: Path | None,
) -> dict[str, Any]:
    fresh = compose({})
    trained_on = stored.trained_on if stored else {"data": fresh["data"], "mix": {}}
    decoding = (stored.decoding if stored else Decoding()).model_dump()
    defaults: dict[str, Any] = {
        "split": "test",
        "out": None,
        "save_masks": False,
        **{key: recorded.get(key, trained_on.get(key)) for key in ("data", "mix")},
        "evaluation": fresh["evaluation"] | decoding | recorded.get("evaluation", {}),
        "trainer": {key: fresh["trainer"][key] for key in HardwareConfig.model_fields},
    }
    if "data" in overrides:
        defaults["mix"] = {}
    values = amend(defaults, overrides, config_dir)
    # Other data is read as the training data was, unless it says how it should be.
    for key in ("bands", "value_range"):
        if values["data"][key] is None and f"data.{key}" not in overrides:
            values["data"][key] = defaults["data"][key]
    if stored:  # The model decides the order of the bands.
        values["data"]["rgb_first"] = False
    return values


def _home(path: Path | None) -> Path:
    return Path("runs", _mark(path.stem, str(path.resolve())) if path else "language-baselines")


def _folder_name(
    split: str, baseline: str | None, source: Path | None, overrides: Mapping[str, str]
) -> str:
    """The split, and a mark of whatever else differs, so that no other result is replaced."""
    others = sorted((k, v) for k, v in overrides.items() if k not in ("split", *_WHERE))
    checkpoint = source.stem if source and source.is_file() else None
    name = "-".join(filter(None, [split, baseline, checkpoint]))
    return _mark(name, repr(others)) if others else name


def _mark(name: str, difference: str) -> str:
    return f"{name}-{hashlib.sha256(difference.encode()).hexdigest()[:6]}"
