"""`changewise train -m`: reading a sweep off the command line."""

import argparse
import itertools
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from changewise.cli.compare import report
from changewise.config import composition
from changewise.config import overrides as syntax
from changewise.config.catalogue import choices, group_of
from changewise.errors import ChangewiseError, suggest

if TYPE_CHECKING:
    from changewise.sweeps.plan import Axes, Interval, Plan
    from changewise.sweeps.slurm import Submitit

_LAUNCHER, _LAUNCHER_KEYS = "hydra/launcher", "hydra.launcher."


def is_sweep(arguments: argparse.Namespace) -> bool:
    keys = syntax.split_overrides(arguments.overrides)
    return arguments.multirun or any(_section(key) in ("sweep", "hydra") for key in keys)


def run(arguments: argparse.Namespace) -> None:
    from changewise.sweeps.run import run_sweep

    if arguments.trial_run or arguments.fetch:
        raise ChangewiseError("--trial-run and --fetch are for one run. Use them on one setting.")
    typed = syntax.split_overrides(arguments.overrides)
    plan = _plan(typed, arguments.config_dir)
    cluster = _cluster({k.lstrip("+"): v for k, v in typed.items() if _section(k) == "hydra"}, plan)
    if arguments.cfg:
        _print_plan(plan)
        return
    report(run_sweep(plan, cluster), plan.folder.resolve().name, plan.folder, arguments.json)


def _section(key: str) -> str:
    return key.lstrip("+~").replace("/", ".").partition(".")[0]


def _plan(typed: dict[str, str], config_dir: Path | None) -> "Plan":
    from changewise.sweeps.plan import Plan, SweepConfig, overrule

    if typed.get("resume", "null") != "null":
        raise ChangewiseError("A sweep takes no resume. Run the same command again to continue it.")
    name = typed.get("sweep")
    own = {key: text for key, text in typed.items() if _section(key) == "sweep"}
    values = composition.set_values({"sweep": composition.compose_sweep(name, config_dir)}, own)
    config = SweepConfig.parse(values["sweep"], "sweep")
    elsewhere = ("sweep", "hydra", "run_dir", "resume")
    axes = _axes({key: text for key, text in typed.items() if _section(key) not in elsewhere})
    preset, *settings = (
        _axes(syntax.split_overrides(words))
        for words in (config.overrides, *map(_words, config.settings))
    )
    # The same command must find the same folder again, also with more values or moved data.
    fixed = {
        k: v[0] for k, v in axes.items() if isinstance(v, list) and len(v) == 1 and k != "seed"
    }
    compose = composition.Composer(config_dir)
    given = syntax.parse_value("run_dir", typed.get("run_dir", "null"))
    folder = Path(str(given or f"runs/{name or 'sweep'}-{_mark(fixed, compose)}"))
    return Plan(folder.expanduser(), config, overrule(preset, settings, axes), list(axes), compose)


def _mark(fixed: dict[str, str], compose: composition.Composer) -> str:
    """A hash of the overrides, in which the training images stand for the paths to them."""
    from changewise.sweeps.reuse import Data, is_here
    from changewise.sweeps.trials import PLACES, digest, essentials, heads_of, portable

    if any(key.endswith(PLACES) for key in fixed):
        with suppress(ChangewiseError):  # The trials will report it.
            ((_, config),) = compose([{k: v for k, v in fixed.items() if _section(k) != "model"}])
            if is_here(config) and (ids := Data().of_split(config, "train", heads_of(config))):
                return digest([portable(essentials(fixed)), ids["train/images"]])
    return digest(essentials(fixed))


def _words(setting: str) -> list[str]:
    try:
        return shlex.split(setting)
    except ValueError as error:
        raise ChangewiseError(f"sweep.settings: cannot read {setting}. {error}.") from error


def _axes(overrides: Mapping[str, str]) -> "Axes":
    return {key: _values(key, text) for key, text in overrides.items()}


def _values(key: str, text: str) -> "list[str] | Interval":
    """Hydra's grammar for sweeps: a,b,c, choice, range, glob and interval."""
    from changewise.sweeps.plan import MAX_TRIALS, Interval

    if key.startswith("~"):
        return [text]
    if syntax.is_verbatim(key, text):
        is_one = ", " in text or "{" in text or Path(text[:255]).expanduser().exists()
        return [text] if is_one else text.split(",")
    override = syntax.parse_override(key, text)
    found = override.value()
    if not override.is_sweep_override():
        return [text]
    if override.is_interval_sweep():
        is_log = "log" in found.tags
        if found.start >= found.end or (is_log and found.start <= 0):
            raise ChangewiseError(f"{key}={text} must rise, and from above 0 on a log scale.")
        return Interval(found.start, found.end, is_log)
    if text.startswith("glob("):
        values = found.filter(choices(group_of(key) or key))
    else:
        values = list(itertools.islice(override.sweep_string_iterator(), MAX_TRIALS + 1))
    if not values:
        raise ChangewiseError(f"{key}={text} has no values. Give at least one.")
    return list(dict.fromkeys(values))


def _cluster(typed: dict[str, str], plan: "Plan") -> "Submitit | None":
    from changewise.sweeps.slurm import LAUNCHERS, Submitit

    name = typed.pop(_LAUNCHER, "basic")
    if name not in ("basic", *LAUNCHERS):
        raise ChangewiseError(f"{_LAUNCHER}={name} is unknown. {suggest(name, LAUNCHERS)}")
    for key in typed:
        if not key.startswith(_LAUNCHER_KEYS):
            raise ChangewiseError(
                f"{key} is not a setting. Use run_dir for the folder, and sweep.search for Optuna."
            )
        if name == "basic":
            raise ChangewiseError(f"{key} needs a launcher. Add {_LAUNCHER}=submitit_slurm.")
    if name == "basic":
        return None
    values = {}
    for key, text in typed.items():
        # Slurm's own lists, such as partition=a,b, are no sweeps.
        is_list = "," in text and text[0] not in "[{'\""
        values[key.removeprefix(_LAUNCHER_KEYS)] = (
            text if is_list else syntax.parse_value(key, text)
        )
    return Submitit(name, values, plan.folder, plan.config.parallel)


def _print_plan(plan: "Plan") -> None:
    import yaml

    from changewise.sweeps.search import SearchPlan

    content: dict[str, object] = {"run_dir": str(plan.folder), "sweep": plan.config.model_dump()}
    if search := SearchPlan(plan) if plan.config.search else None:
        content["search"] = {
            k: a if isinstance(a, list) else vars(a) for k, a in search.space.items()
        }
        content["each_proposal"] = search.seeds
    trials = search.alone if search else plan.grid()
    content["trials"] = {trial.folder.name: trial.overrides for trial in trials}
    print(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), end="")
