"""`changewise train`."""

import argparse
import logging
import shlex
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.cli import sweep
from changewise.cli.command import Command
from changewise.cli.output import print_result, print_trial_run
from changewise.config.catalogue import GROUPS
from changewise.config.composition import compose, for_this_machine
from changewise.config.overrides import split_overrides
from changewise.errors import ChangewiseError

if TYPE_CHECKING:
    from changewise.config.schema import RunConfig
    from changewise.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_EXAMPLES = """
changewise train experiment=joint_cd_cc_qa
changewise train data=ombria loss.weights.qa=0 run_dir=runs/flood
changewise train resume=runs/flood
changewise train experiment=jl1 trainer=ddp --trial-run
changewise train -m data=ombria sweep=loss_weights run_dir=runs/weights
"""


def register(commands: Command) -> None:
    summary = "train a model, and score its best weights on the validation split"
    parser = commands.add_command("train", summary, run, _EXAMPLES)
    parser.add_overrides(GROUPS, "a config choice, or any key that --cfg job prints")
    add = parser.add_argument
    add("-m", "--multirun", action="store_true", help="sweep over KEY=A,B,C")
    add("--cfg", choices=["job"], help="print the config that would run, and stop")
    add("--fetch", action="store_true", help="download the pretrained weights and stop")
    add(
        "--trial-run",
        action="store_true",
        help="train, validate and save for about a minute, report speed and memory, keep nothing",
    )
    parser.add_json()


def run(arguments: argparse.Namespace) -> None:
    if sweep.is_sweep(arguments):
        return sweep.run(arguments)

    import yaml

    from changewise.config.schema import RunConfig
    from changewise.storage.resumed_config import resumed_config
    from changewise.storage.run_folder import RunFolder

    overrides, earlier = split_overrides(arguments.overrides), None
    if overrides.get("resume", "null") != "null":
        folder, values, earlier = resumed_config(overrides, arguments.config_dir)
    else:
        overrides = for_this_machine(overrides, arguments.config_dir)
        values = compose(overrides, arguments.config_dir)
        new = Path("runs") / datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
        folder = RunFolder(Path(str(values.pop("run_dir") or new)).expanduser())
    config = RunConfig.from_plain(values)
    if arguments.cfg:
        plain = config.model_dump(mode="json")
        print(yaml.safe_dump(plain, sort_keys=False, allow_unicode=True), end="")
    elif arguments.fetch:
        _fetch(config)
    elif earlier is not None and arguments.trial_run:
        raise ChangewiseError("--trial-run tries out a new run. Remove it, or remove resume.")
    else:
        _train(arguments, overrides, config, folder, earlier)
    return None


def _train(
    arguments: argparse.Namespace,
    overrides: dict[str, str],
    config: "RunConfig",
    folder: "RunFolder",
    earlier: dict[str, Any] | None,
) -> None:
    """`earlier` is the provenance of the run to resume."""
    from changewise.distributed.launch import job
    from changewise.evaluation.saving import REPORT
    from changewise.storage.run_folder import describe_environment
    from changewise.training.run import train
    from changewise.training.trial_run import trial_run

    provenance = earlier or {**describe_environment(), "overrides": overrides}
    with job(config.trainer, config.model_dump(mode="json")):
        if arguments.trial_run:
            if measured := trial_run(config, folder, provenance):
                print_trial_run(measured, arguments.json)
        elif result := train(config, folder, provenance, earlier is not None):
            print_result(result.summary, folder.path / REPORT, arguments.json, in_brief=True)
            if result.summary["split_sizes"].get("test"):
                next_step = shlex.join(["changewise", "evaluate", str(folder.path), "split=test"])
                log.info("For held-out scores: %s", next_step)


def _fetch(config: "RunConfig") -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    from changewise.models.pretrained import pin_revisions

    pin_revisions(config.model)
    place = config.model.starting_file() or HF_HUB_CACHE
    print(f"This run's pretrained weights are in {place}.")
    print("On a node with no network, use that cache and set HF_HUB_OFFLINE=1.")
    if config.recipe == "laptop":
        print("If that node has GPUs and this one has none, also fetch with recipe=gpu.")
