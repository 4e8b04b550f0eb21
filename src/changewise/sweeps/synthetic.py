"""The synthetic sets of a sweep: each is made once, before the trials that need it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from changewise.errors import ChangewiseError
from changewise.evaluation.code import code_id
from changewise.sweeps.reuse import Data
from changewise.sweeps.trials import Overrides, Trial, digest, portable

ROOT, RATIO = "data.synthetic.root", "data.synthetic.ratio"
_RECIPE = "data.synthetic.method", "data.synthetic.count"
_FOLDER = "synthetic"
#: Keys of `data` that change how a set is trained on, and not the set.
_OF_TRAINING = (
    "weight", "batch_size", "eval_batch_size", "num_workers", "max_captions", "max_questions",
    "text", "augment", "budget", "synthetic",
)  # fmt: skip


def without_unused(setting: Overrides) -> Overrides:
    """At ratio 0 no set matters, so one trial serves every method as its mark.

    And a set that is given has no method to choose.
    """
    if setting.get(ROOT, "null") != "null":
        setting = {key: value for key, value in setting.items() if key not in _RECIPE}
    with suppress(ValueError):
        if float(setting.get(RATIO, 1)) == 0:
            return {k: v for k, v in setting.items() if "data.synthetic" not in k} | {RATIO: "0"}
    return setting


def own_set(root: object) -> str | None:
    """The name of a set that a sweep has made. It stands for the same pairs in any folder."""
    found = re.search(rf"{_FOLDER}[/\\](\w+-\d+-[0-9a-f]{{10}})$", str(root))
    return found[1] if found else None


class Supply:
    """Gives a set to each trial that has a ratio and no root. All seeds and models share it."""

    def __init__(self, sweep: Path, data: Data) -> None:
        self._data = data
        self._folder = sweep.resolve() / _FOLDER
        self._assigned: dict[str, Path] = {}
        self._problems: dict[Path, str] = {}

    def assign(self, trial: Trial) -> Trial:
        """A set is named after its recipe, the content of the real data and the code."""
        data, wanted = trial.config["data"], trial.config["data"]["synthetic"]
        if not isinstance(wanted, Mapping) or wanted.get("root") or not wanted.get("ratio"):
            return trial
        unmixed = {**data, "real_fraction": 1, "synthetic": {**wanted, "ratio": 0}}
        content = self._data.of_split({"data": unmixed}, "train", ["mask"])
        settings = portable({key: value for key, value in data.items() if key not in _OF_TRAINING})
        real = [settings, content, code_id(data)]
        name = re.sub(r"[^\w-]", "_", f"{wanted.get('method')}-{wanted.get('count')}")
        self._assigned[trial.key] = root = self._folder / f"{name}-{digest(real)}"
        config = {**trial.config, "data": {**data, "synthetic": {**wanted, "root": str(root)}}}
        return replace(trial, config=config, overrides={**trial.overrides, ROOT: str(root)})

    def make(self, trial: Trial) -> str:
        """Make or complete the trial's set, if it was assigned one. Returns why that failed."""
        if not (folder := self._assigned.get(trial.key)):
            return ""
        from changewise.data_modules.config import parse_data_config
        from changewise.tools.synthesis.run import Options, synthesize

        try:
            config = parse_data_config(trial.config["data"])
        except ChangewiseError as error:  # Such as a bad ratio, which is this trial's alone.
            return str(error)
        if folder not in self._problems:
            try:
                synthesize(config, folder, Options())
                self._problems[folder] = ""
            except ChangewiseError as error:
                self._problems[folder] = f"Its synthetic pairs cannot be made. {error}"
        return self._problems[folder]
