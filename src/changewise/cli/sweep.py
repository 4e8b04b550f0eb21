"""`changewise train -m`: reading a sweep off the command line."""

import argparse
from typing import TYPE_CHECKING

from changewise.cli.compare import report
from changewise.config.overrides import split_overrides
from changewise.errors import ChangewiseError
from changewise.sweeps.keys import Overrides, under, without

if TYPE_CHECKING:
    from changewise.sweeps.plan import Plan

#: The keys of Hydra's Optuna sweeper that have a counterpart, and those that have one value.
_SWEEPER_KEYS = {"hydra.sweeper.n_trials": "sweep.search", "hydra.sweeper.n_jobs": "sweep.parallel"}
_SWEEPER_VALUES = {
    "hydra/sweeper": "optuna",
    "hydra/sweeper/sampler": "tpe",
    "hydra.sweeper.direction": "maximize",
}
_SWEEPER_TRIALS = 20


def is_sweep(arguments: argparse.Namespace) -> bool:
    return arguments.multirun or bool(under(split_overrides(arguments.overrides), "sweep", "hydra"))


def run(arguments: argparse.Namespace) -> None:
    from changewise.sweeps.plan import Plan
    from changewise.sweeps.run import Sweep
    from changewise.sweeps.slurm import choose_launcher

    if arguments.trial_run or arguments.fetch:
        raise ChangewiseError("--trial-run and --fetch are for one run. Use them on one setting.")
    typed = split_overrides(arguments.overrides)
    hydra = {key.lstrip("+"): text for key, text in under(typed, "hydra").items()}
    for key in without(hydra, "hydra.launcher", "hydra.sweeper"):
        raise ChangewiseError(f"{key} is not a setting. Use run_dir for the folder.")
    plan = Plan(_with_search(typed, under(hydra, "hydra.sweeper")), arguments.config_dir)
    cluster = choose_launcher(under(hydra, "hydra.launcher"), plan.folder, plan.config.parallel)
    if arguments.cfg:
        _print_plan(plan)
    else:
        report(Sweep(plan, cluster).run(), plan.folder.resolve().name, plan.folder, arguments.json)


def _with_search(typed: Overrides, sweeper: Overrides) -> Overrides:
    """`hydra/sweeper=optuna` is another spelling of `sweep.search`."""
    if sweeper in ({}, {"hydra/sweeper": "basic"}):
        return typed
    for key, text in sweeper.items():
        if key not in _SWEEPER_KEYS and _SWEEPER_VALUES.get(key) != text:
            raise ChangewiseError(
                f"{key}={text} is not available: hydra/sweeper=optuna maximises the objective with "
                f"the TPE sampler, and keeps its study in run_dir. It takes "
                f"{' and '.join(_SWEEPER_KEYS)}, and ranges such as 'loss.dice=interval(0,2)'."
            )
    counterparts = {ours: sweeper[key] for key, ours in _SWEEPER_KEYS.items() if key in sweeper}
    return {"sweep.search": str(_SWEEPER_TRIALS)} | typed | counterparts


def _print_plan(plan: "Plan") -> None:
    import yaml

    from changewise.sweeps.search import SearchPlan

    content: dict[str, object] = {"run_dir": str(plan.folder), "sweep": plan.config.model_dump()}
    if search := SearchPlan(plan) if plan.config.search else None:
        content["search"] = {
            k: a if isinstance(a, list) else vars(a) for k, a in search.space.items()
        }
        content["each_proposal"] = search.seeds
    trials = search.single_tasks if search else plan.grid()
    content["trials"] = {trial.folder.name: trial.overrides for trial in trials}
    if plan.invalid:
        content["invalid"] = [error for _, error in plan.invalid]
    print(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), end="")
