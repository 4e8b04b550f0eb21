"""A sweep makes each synthetic set once, before the trials that need it.

Trials with a `data.synthetic.ratio` and no `data.synthetic.root` share one set for each real
subset, method and count. It is made with seed 0, on the machine that starts the sweep. Ratio 0
trains once for all methods. Seeds do not vary the real subset, but `data.real_seed` does.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from changewise.data_modules.config import parse_data_config
from changewise.errors import ChangewiseError
from changewise.evaluation.code import code_id
from changewise.sweeps import keys
from changewise.sweeps.keys import Overrides
from changewise.sweeps.reuse import DataIds
from changewise.sweeps.trials import Trial

ROOT, RATIO = "data.synthetic.root", "data.synthetic.ratio"
_FOLDER = "synthetic"
#: Keys of `data` that change how a set is trained on, and not the set.
_OF_TRAINING = (
    "weight", "batch_size", "eval_batch_size", "num_workers", "max_captions", "max_questions",
    "text", "augment", "budget", "synthetic",
)  # fmt: skip


def without_unused(setting: Overrides) -> Overrides:
    """At ratio 0 no set matters, and a set that is given has no method to choose."""
    if setting.get(ROOT, "null") != "null":
        setting = keys.without(setting, "data.synthetic.method", "data.synthetic.count")
    with suppress(ValueError):
        if float(setting.get(RATIO, 1)) == 0:
            return {k: v for k, v in setting.items() if "data.synthetic" not in k} | {RATIO: "0"}
    return setting


def own_set(root: object) -> str | None:
    """The name of a set that a sweep has made. It stands for the same pairs in any folder."""
    found = re.search(rf"{_FOLDER}[/\\](\w+-\d+-[0-9a-f]{{10}})$", str(root))
    return found[1] if found else None


class SyntheticSets:
    """Gives a set to each trial that has a ratio and no root. All seeds and models share it."""

    def __init__(self, sweep: Path, data: DataIds) -> None:
        self._folder, self._data = sweep.resolve() / _FOLDER, data
        self._errors: dict[Path, str | None] = {}

    def supply(self, trial: Trial) -> tuple[Trial, str | None]:
        """The trial with its set, which is made or completed now, and why that failed if it did."""
        data, wanted = trial.config["data"], trial.config["data"]["synthetic"]
        if wanted["root"] or not wanted["ratio"]:
            return trial, None
        # A set is named after its recipe, the content of the real data and the code.
        unmixed = data | {"real_fraction": 1, "synthetic": wanted | {"ratio": 0}}
        content = self._data.of_split({"data": unmixed}, "train", ["mask"])
        real = {"data": {key: value for key, value in data.items() if key not in _OF_TRAINING}}
        source = keys.digest([keys.portable(real), content, code_id(real)])
        root = self._folder / f"{wanted['method']}-{wanted['count']}-{source}"
        data = data | {"synthetic": wanted | {"root": str(root)}}
        if root not in self._errors:
            self._errors[root] = _make(data, root)
        config, overrides = trial.config | {"data": data}, trial.overrides | {ROOT: str(root)}
        return replace(trial, config=config, overrides=overrides), self._errors[root]


def _make(data: keys.Config, root: Path) -> str | None:
    from changewise.tools.synthesis.run import Options, synthesize

    try:
        synthesize(parse_data_config(data), root, Options())
    except ChangewiseError as error:
        return f"Its synthetic pairs cannot be made. {error}"
    return None
