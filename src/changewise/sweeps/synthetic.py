"""A sweep makes each synthetic set once, before the trials that need it.

Trials with a `data.synthetic.ratio` and no `data.synthetic.root` share one set for each real
subset, method and count. It is made with seed 0, on the machine that starts the sweep. Ratio 0
trains once for all methods. Seeds do not vary the real subset, but `data.real_seed` does.

Where some training pairs have no mask, the set has a teacher: the same setting at ratio 0 and
seed 0, which is trained first. Each model then has its own set. There is no teacher for
`copy_paste`, for a run with no mask head, or with `data.synthetic.teacher=false`.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from changewise.data_modules.config import parse_data_config
from changewise.data_modules.synthetic import find_record, load_real
from changewise.errors import ChangewiseError
from changewise.evaluation.code import code_id
from changewise.sweeps import keys
from changewise.sweeps.keys import Overrides
from changewise.sweeps.reuse import DataIds
from changewise.sweeps.trials import Trial

ROOT, RATIO = "data.synthetic.root", "data.synthetic.ratio"
_METHOD, _TEACHER = "data.synthetic.method", "data.synthetic.teacher"
_FOLDER = "synthetic"
#: Keys of `data` that change how a set is trained on, and not the set.
_OF_TRAINING = (
    "weight", "batch_size", "eval_batch_size", "num_workers", "max_captions", "max_questions",
    "text", "augment", "budget", "synthetic",
)  # fmt: skip


def without_unused(setting: Overrides) -> Overrides:
    """At ratio 0 no set matters, and a set that is given has no method to choose."""
    if setting.get(ROOT, "null") != "null":
        setting = keys.without(setting, _METHOD, _TEACHER, "data.synthetic.count")
    if setting.get(_METHOD) == "copy_paste":
        setting = keys.without(setting, _TEACHER)
    with suppress(ValueError):
        if float(setting.get(RATIO, 1)) == 0:
            return {k: v for k, v in setting.items() if "data.synthetic" not in k} | {RATIO: "0"}
    return setting


def own_set(root: object) -> str | None:
    """The name of a set that a sweep has made. It stands for the same pairs in any folder."""
    found = re.search(rf"{_FOLDER}[/\\](\w+-\d+-[0-9a-f]{{10}})$", str(root))
    return found[1] if found else None


class SyntheticSets:
    """Gives a set to each trial that has a ratio and no root. All seeds and ratios share it."""

    def __init__(self, sweep: Path, data: DataIds) -> None:
        self._folder, self._data = sweep.resolve() / _FOLDER, data
        self._errors: dict[Path, str | None] = {}
        self._has_unlabelled: dict[str, bool] = {}

    def teacher_of(self, trial: Trial) -> Overrides | None:
        """The setting whose model must label the unlabelled pairs for this trial's set."""
        data, wanted = trial.config["data"], trial.config["data"]["synthetic"]
        if wanted["root"] or not (wanted["ratio"] and wanted["teacher"]):
            return None
        if wanted["method"] == "copy_paste" or "mask" not in keys.heads_of(trial.config):
            return None
        if (key := keys.digest(_real(data))) not in self._has_unlabelled:
            self._has_unlabelled[key] = _has_unlabelled(data)
        return trial.overrides | {RATIO: "0", "seed": "0"} if self._has_unlabelled[key] else None

    def supply(self, trial: Trial, teacher: Trial | None) -> tuple[Trial, str | None]:
        """The trial with its set, which is made or completed now, and why that failed if it did."""
        data, wanted = trial.config["data"], trial.config["data"]["synthetic"]
        if wanted["root"] or not wanted["ratio"]:
            return trial, None
        # A set is named after its recipe, the content of the real data and the code.
        unmixed = data | {"real_fraction": 1, "synthetic": wanted | {"ratio": 0}}
        content = self._data.of_split({"data": unmixed}, "train", ["mask"])
        real = _real(data)
        taught = teacher and [teacher.identity, code_id(teacher.config)]
        source = keys.digest([keys.portable(real), content, code_id(real), taught])
        root = self._folder / f"{wanted['method']}-{wanted['count']}-{source}"
        data = data | {"synthetic": wanted | {"root": str(root)}}
        if root not in self._errors:
            self._errors[root] = _make(data, root, teacher)
        config, overrides = trial.config | {"data": data}, trial.overrides | {ROOT: str(root)}
        return replace(trial, config=config, overrides=overrides), self._errors[root]


def _real(data: keys.Config) -> keys.Config:
    return {"data": {key: value for key, value in data.items() if key not in _OF_TRAINING}}


def _has_unlabelled(data: keys.Config) -> bool:
    """Data that cannot be read has none. Making its set will say why."""
    with suppress(ChangewiseError):
        dataset = load_real(parse_data_config(data), ["mask"])
        return bool(dataset.withheld) or not all(x.label_files for x in dataset.pairs("train"))
    return False


def _make(data: keys.Config, root: Path, teacher: Trial | None) -> str | None:
    from changewise.tools.synthesis.run import Options, synthesize

    if teacher and not teacher.is_finished:
        return f"Its synthetic pairs need the model of {teacher.folder.name}, which has failed."
    try:
        # To look over a finished set, its teacher would have to label every pair again.
        if not (teacher and (record := find_record(root)) and record.pairs):
            options = Options(teacher=str(teacher.folder) if teacher else None)
            synthesize(parse_data_config(data), root, options)
    except ChangewiseError as error:
        return f"Its synthetic pairs cannot be made. {error}"
    return None
