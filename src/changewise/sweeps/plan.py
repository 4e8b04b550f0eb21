"""The preset and the command line decide which trials a sweep trains.

A key may list values as `a,b,c`, `range(0,5)` or `glob(change*)`. A path is split at its commas,
unless it exists as typed, holds a comma and a space, or is quoted. A grid has at most 2,000 trials.
Every config is checked first, and an invalid one counts as failed.

- Listing values for a key that a preset's `settings` name replaces all of those lines.
- A key that only some trials have applies to those. A `model.` key that several architectures have,
  such as `model.weights`, needs one line of `sweep.settings` for each model.
- Settings with the same config train once. In the loss presets, so do weights that differ by a
  common factor.
- A task that trains alone has a weight of 0 on any further loss.
- A trial's `_target_` comes from the running command, and never from a file in the sweep's folder.
"""

import logging
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import yaml
from pydantic import PositiveInt

from changewise.config.catalogue import CONF, group_of
from changewise.config.composition import compose, has_key, set_values
from changewise.config.overrides import parse_value, split_overrides
from changewise.console import counted
from changewise.errors import ChangewiseError
from changewise.records import TASKS
from changewise.settings import Settings
from changewise.sweeps import keys, synthetic
from changewise.sweeps.axes import Axes, combinations, is_swept, parse_axes
from changewise.sweeps.keys import Config, Overrides, digest, heads_of
from changewise.sweeps.reuse import DataIds, is_here
from changewise.sweeps.trials import Trial, distinct

log = logging.getLogger(__name__)

_LIMITS = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_time")
#: A dataset's own time limit would give the trials unequal steps.
_NO_CLOCK: Axes = {"data.budget.minutes": ["null"]}


class SweepConfig(Settings):
    overrides: list[str]
    settings: list[str]
    single_task: bool
    search: PositiveInt | None
    parallel: PositiveInt | None


class Plan:
    """`grids` has the axes of each line of `sweep.settings`, and `typed` the command's own."""

    def __init__(self, overrides: Overrides, config_dir: Path | None = None) -> None:
        if overrides.get("resume", "null") != "null":
            raise ChangewiseError(
                "A sweep takes no resume. Run the same command again to continue it."
            )
        self.config_dir = config_dir
        self.config = _sweep_config(keys.under(overrides, "sweep"), config_dir)
        self.typed = parse_axes(keys.without(overrides, "sweep", "hydra", "run_dir", "resume"))
        self.grids = _grids(self.config, self.typed)
        given = parse_value("run_dir", overrides.get("run_dir", "null"))
        name = given or f"runs/{overrides.get('sweep', 'sweep')}-{self._hash_of_fixed_keys()}"
        self.folder = Path(str(name)).expanduser()
        self._defaults: dict[str, Config] = {}
        self._known: set[str] = set()
        #: The grid's settings that training would refuse, each with the reason.
        self.invalid: list[tuple[Overrides, str]] = []

    def grid(self) -> list[Trial]:
        """Every combination. One seed's trials come first, so an early stop has every setting."""
        settings = [setting for grid in self.grids for setting in combinations(grid)]
        trials = self.trials(settings, skip_invalid=True)
        if not trials:
            raise ChangewiseError(self.invalid[0][1])
        if self.config.single_task:
            trials = _unlike_in_ratio(distinct([*self.single_tasks(trials), *trials]))
        seeds = list(dict.fromkeys(trial.config["seed"] for trial in trials))
        return sorted(trials, key=lambda trial: seeds.index(trial.config["seed"]))

    def trials(self, settings: Sequence[Overrides], skip_invalid: bool = False) -> list[Trial]:
        """One trial for each distinct config. In a grid of weights, the zero corner is left out."""
        settings = self._without_foreign_keys(list(map(synthetic.without_unused, settings)))
        settings = list({digest(setting): setting for setting in settings}.values())
        trials: list[Trial] = []
        for setting in settings:
            config = compose(setting, self.config_dir)
            # If none has a head, the check of the last one says so.
            if heads_of(config) or (not trials and setting is settings[-1]):
                try:
                    trials.append(Trial.check(self.folder, setting, config, self._varied()))
                except ChangewiseError as error:
                    if not skip_invalid:
                        raise
                    own = {key: text for key, text in setting.items() if key in self._varied()}
                    self.invalid.append((own, str(error)))
        _refuse_shared_model_keys(self.typed, trials)
        return distinct(trials)

    def single_tasks(self, trials: Iterable[Trial], without: Iterable[str] = ()) -> list[Trial]:
        """Each task of each trial, with no weight on any other loss."""
        settings = []
        for trial in trials:
            rest = keys.without(trial.overrides, *keys.JOINT, *(k.lstrip("+") for k in without))
            further = (name for name in trial.config["loss"]["weights"] if name not in TASKS)
            rest |= {f"+loss.weights.{name}": "0" for name in further}
            for task in heads_of(trial.config):
                settings.append(rest | {f"loss.weights.{x}": str(int(x == task)) for x in TASKS})
        return self.trials(settings)

    def _varied(self) -> set[str]:
        first = self.grids[0]
        weights = {f"loss.weights.{task}" for task in TASKS if self.config.single_task}
        return weights | {
            key
            for grid in self.grids
            for key, axis in grid.items()
            if is_swept(axis) or any(other.get(key) != first.get(key) for other in self.grids)
        }

    def _without_foreign_keys(self, settings: Sequence[Overrides]) -> list[Overrides]:
        """One model lacks another's keys. A key that none has stays, and is refused."""
        pairs = [(setting, self._defaults_of(setting)) for setting in settings]
        self._known |= {key for setting, own in pairs for key in setting if has_key(own, key)}
        return [
            {k: text for k, text in setting.items() if k not in self._known or has_key(own, k)}
            for setting, own in pairs
        ]

    def _defaults_of(self, setting: Overrides) -> Config:
        """The config of a setting's choices of groups, on which its data's root has a say."""
        roots = ("data.root", synthetic.ROOT)
        chosen = {key: text for key, text in setting.items() if group_of(key) or key in roots}
        if (key := digest(chosen)) not in self._defaults:
            self._defaults[key] = compose(chosen, self.config_dir, resolve=False)
        return self._defaults[key]

    def _hash_of_fixed_keys(self) -> str:
        """The same command must find its folder again, also with more values or moved data."""
        (fixed,) = combinations({k: axis for k, axis in self.typed.items() if not is_swept(axis)})
        data: object = {k: keys.absolute(text) for k, text in fixed.items() if keys.is_data_path(k)}
        if data:
            with suppress(ChangewiseError):  # The trials will report it.
                config = compose(keys.without(fixed, "model"), self.config_dir)
                if is_here(config) and (ids := DataIds().of_split(config, "train")):
                    data = ids["train/images"]
        return digest([keys.portable(keys.without(fixed, "seed")), data])


def _sweep_config(overrides: Overrides, config_dir: Path | None) -> SweepConfig:
    """A file of the `sweep` group, and the keys under it. It stays out of the trials' configs."""
    values = yaml.safe_load((CONF / "sweep" / "_base.yaml").read_bytes())
    if name := overrides.get("sweep"):
        values |= compose({"sweep@sweep": name}, config_dir, resolve=False).get("sweep", {})
    return SweepConfig.parse(set_values({"sweep": values}, overrides)["sweep"], "sweep")


def _grids(config: SweepConfig, typed: Axes) -> list[Axes]:
    """The command line overrules the preset."""
    preset = parse_axes(split_overrides(config.overrides))
    try:
        lines = [parse_axes(split_overrides(shlex.split(line))) for line in config.settings]
    except ValueError as error:
        raise ChangewiseError(f"Cannot read sweep.settings={config.settings}. {error}.") from error
    if keys.under(typed, *_LIMITS):
        preset = keys.without(preset, *_LIMITS)
    if swept := [key for key in typed if is_swept(typed[key]) and any(key in x for x in lines)]:
        log.info("The values of %s replace all %d lines of sweep.settings.", swept[0], len(lines))
        lines = []
    return [_NO_CLOCK | preset | line | typed for line in lines or [{}]]


def _refuse_shared_model_keys(typed: Iterable[str], trials: Sequence[Trial]) -> None:
    """`model.width` or `model.weights` means something else to each architecture that has it."""
    for key in (key for key in typed if key.lstrip("+~").startswith("model.")):
        takers = {t.config["model"]["architecture"] for t in trials if key in t.overrides}
        if len(takers) > 1:
            raise ChangewiseError(
                f"{key} would change several architectures: {', '.join(sorted(takers))}. Give "
                f'each model a line: \'sweep.settings=["model=A {key}=VALUE","model=B"]\'.'
            )


def _unlike_in_ratio(trials: Sequence[Trial]) -> list[Trial]:
    """The optimiser cancels a common factor, but for clipping, so 2:2:2 would only repeat 1:1:1."""
    first: dict[str, Trial] = {}
    for trial in trials:
        headless = set(TASKS) - set(heads_of(trial.config))
        weights = {k: x for k, x in trial.config["loss"]["weights"].items() if k not in headless}
        shares = {name: round(x / sum(weights.values()), 9) for name, x in weights.items()}
        first.setdefault(digest([keys.without(trial.config, "loss.weights"), shares]), trial)
    if repeats := len(trials) - len(first):
        log.info("Leaving out %s with a multiple of another's weights.", counted(repeats, "trial"))
    return list(first.values())
