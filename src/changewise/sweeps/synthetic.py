"""A sweep makes each synthetic set once, before the trials that need it.

Trials with a `data.synthetic.ratio` and no `data.synthetic.root` share one set for each real
subset, method and count. It is made with seed 0, on the machine that starts the sweep. Ratio 0
trains once for all methods. Seeds do not vary the real subset, but `data.real_seed` does.

Where some training pairs have no mask, the sweep first trains a teacher in `teachers/`. There is
one for each real subset, `mix` and `init_from`, since those decide which labels it has seen. Its
other settings are those of the first trial that needs it, with seed 0, the mask head alone and no
synthetic pairs. It is no trial, and enters no comparison. There is none for `copy_paste`, with
`data.synthetic.teacher=false`, or if no trial has a mask head.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from changewise.data_modules.config import parse_data_config
from changewise.data_modules.synthetic import find_record, load_real
from changewise.errors import ChangewiseError
from changewise.evaluation.code import code_id
from changewise.records import TASKS
from changewise.sweeps import keys
from changewise.sweeps.keys import Overrides
from changewise.sweeps.reuse import DataIds, Folders
from changewise.sweeps.trials import Trial

if TYPE_CHECKING:
    from changewise.tools.synthesis.material import Material

ROOT, RATIO = "data.synthetic.root", "data.synthetic.ratio"
_METHOD, _TEACHER = "data.synthetic.method", "data.synthetic.teacher"
_FOLDER = "synthetic"
_TEACHING = {RATIO: "0", "seed": "0", "refit": "false"}
_TEACHING |= {f"loss.weights.{task}": str(int(task == "mask")) for task in TASKS}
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
    """Gives a set to each trial that has a ratio and no root. All seeds and models share it."""

    def __init__(self, sweep: Path, data: DataIds) -> None:
        self._folder, self._data = sweep.resolve() / _FOLDER, data
        self._errors: dict[Path, str | None] = {}
        self._home = sweep / "teachers"
        self._runs = Folders(self._home, data)
        self._teachers: dict[str, Trial | None] = {}
        self._materials: dict[str, Material | None] = {}

    def new_teachers(
        self, trials: Iterable[Trial], check: Callable[[list[Overrides]], list[Trial]]
    ) -> list[Trial]:
        """The runs that must finish before these trials' sets are made."""
        new = []
        for trial in trials:
            key = _taught_data(trial)
            if key and key not in self._teachers and "mask" in keys.heads_of(trial.config):
                self._teachers[key] = None
                if (material := self._material(trial.config["data"])) and material.unlabelled:
                    (teacher,) = check([keys.without(trial.overrides, *keys.JOINT) | _TEACHING])
                    teacher = replace(teacher, folder=self._home / f"teacher-{teacher.key}")
                    self._teachers[key] = teacher = self._runs.assign(teacher)
                    new.append(teacher)
        return new

    def supply(self, trial: Trial) -> tuple[Trial, str | None]:
        """The trial with its set, which is made or completed now, and why that failed if it did."""
        data, wanted = trial.config["data"], trial.config["data"]["synthetic"]
        if wanted["root"] or not wanted["ratio"]:
            return trial, None
        # A set is named after its recipe, the content of the real data and the code.
        unmixed, material = data | {"synthetic": wanted | {"ratio": 0}}, self._material(data)
        labels = self._data.of_split({"data": unmixed}, "train", ["mask"])
        content = [labels, material and material.origin.images]
        real, teacher = _real(data), self._teachers.get(_taught_data(trial))
        met = teacher and teacher.is_finished and self._data.of_training(teacher.config)
        taught = teacher and [teacher.identity, met]
        source = keys.digest([keys.portable(real), content, code_id(real), taught])
        root = self._folder / f"{wanted['method']}-{wanted['count']}-{source}"
        data = data | {"synthetic": wanted | {"root": str(root)}}
        if root not in self._errors:
            self._errors[root] = _make(data, root, teacher)
        config, overrides = trial.config | {"data": data}, trial.overrides | {ROOT: str(root)}
        return replace(trial, config=config, overrides=overrides), self._errors[root]

    def _material(self, data: keys.Config) -> "Material | None":
        """None if the data cannot be read. Making its set will say why."""
        from changewise.tools.synthesis.material import Material

        if (key := keys.digest(_real(data))) not in self._materials:
            self._materials[key] = None
            with suppress(ChangewiseError):
                self._materials[key] = Material.of(load_real(parse_data_config(data), ["mask"]))
        return self._materials[key]


def _real(data: keys.Config) -> keys.Config:
    return {"data": {key: value for key, value in data.items() if key not in _OF_TRAINING}}


def _taught_data(trial: Trial) -> str:
    """A name for the labels that the trial may see, or none if its set is to have no teacher."""
    data, wanted = trial.config["data"], trial.config["data"]["synthetic"]
    is_made = wanted["ratio"] and not wanted["root"]
    is_taught = is_made and wanted["teacher"] and wanted["method"] != "copy_paste"
    others = trial.config.get("mix"), trial.config["init_from"]
    return keys.digest([_real(data), *others]) if is_taught else ""


def _make(data: keys.Config, root: Path, teacher: Trial | None) -> str | None:
    from changewise.tools.synthesis.run import Options, synthesize

    if teacher and not teacher.is_finished:
        return f"Its synthetic pairs need {teacher.folder.name}, which has failed. See its log."
    try:
        # To look over a finished set, its teacher would have to label every pair again.
        if not (teacher and (record := find_record(root)) and record.pairs):
            options = Options(teacher=str(teacher.folder) if teacher else None)
            synthesize(parse_data_config(data), root, options)
    except ChangewiseError as error:
        return f"Its synthetic pairs cannot be made. {error}"
    return None
