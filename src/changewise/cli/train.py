"""`changewise train`."""

import argparse
import logging
import shlex
from collections.abc import Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from changewise.cli import sweep
from changewise.cli.command import Command, config_dir_flag
from changewise.cli.devices import DEVICE_KEYS, spell_out_trainer
from changewise.cli.output import print_result, print_trial_run
from changewise.config.catalogue import GROUPS, flatten
from changewise.config.overrides import amend, compose, split_overrides
from changewise.errors import ChangewiseError

#: What a resumed run may change. The rest would make it a different experiment.
_RESUMABLE = (
    "trainer.*", "logger.*", "cache.*", "evaluation.*", "optimizer.lr.*", "data.root", "mix.*.root",
    "data.num_workers", "data.batch_size", "data.eval_batch_size", "data.synthetic.root",
    "data.skip_problems", "mix.*.skip_problems", "*.images", "*.annotations*",
)  # fmt: skip
_FIXED = ("trainer.global_batch", "trainer.accumulate_grad_batches", "trainer.val_pairs")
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
    add("--cfg", choices=["job"], help="print the config and stop")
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
    overrides = split_overrides(arguments.overrides)
    resume = overrides.get("resume", "null") != "null"
    if resume:
        folder, values, provenance = _resumed(overrides, arguments.config_dir)
    else:
        values, provenance = compose(overrides, arguments.config_dir), None
        folder = Path(values.pop("run_dir") or _new_folder()).expanduser()
        del values["resume"]
    if arguments.cfg:
        import yaml

        print(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), end="")
    elif arguments.fetch:
        _fetch(values)
    elif resume and arguments.trial_run:
        raise ChangewiseError("--trial-run tries out a new run. Remove it, or remove resume.")
    else:
        _train(arguments, values, folder, provenance)
    return None


def _train(
    arguments: argparse.Namespace,
    values: dict[str, Any],
    folder: Path,
    earlier: dict[str, Any] | None,
) -> None:
    """`earlier` is the provenance of the run to resume."""
    from changewise.config.schema import RunConfig
    from changewise.distributed.launch import job
    from changewise.evaluation.saving import REPORT
    from changewise.storage.run_folder import RunFolder, describe_environment
    from changewise.training.run import train
    from changewise.training.trial_run import trial_run

    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    config, overrides = RunConfig.from_plain(values), split_overrides(arguments.overrides)
    provenance = earlier or {**describe_environment(), "overrides": overrides}
    command = ["train", *arguments.overrides, *["--trial-run"] * arguments.trial_run]
    command += config_dir_flag(arguments.config_dir)
    with job(config.trainer, command, values):
        if arguments.trial_run:
            if measured := trial_run(config, RunFolder(folder), provenance):
                print_trial_run(measured, arguments.json)
        elif result := train(config, RunFolder(folder), provenance, earlier is not None):
            print_result(result.summary, folder / REPORT, arguments.json)
            if result.summary["split_sizes"].get("test"):
                next_step = shlex.join(["changewise", "evaluate", str(folder), "split=test"])
                log.info("For held-out scores: %s", next_step)


def _fetch(values: dict[str, Any]) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    from changewise.config.schema import RunConfig
    from changewise.models.pretrained import pin_revisions

    pin_revisions(RunConfig.from_plain(values).model)
    print(f"This run's pretrained weights are in {HF_HUB_CACHE}.")
    print("On a node with no network, use that cache and set HF_HUB_OFFLINE=1.")


def _new_folder() -> Path:
    return Path("runs") / datetime.now().strftime("%Y-%m-%d_%H-%M-%S")


def _resumed(
    overrides: Mapping[str, str], config_dir: Path | None
) -> tuple[Path, dict[str, Any], dict[str, Any]]:
    """A stopped run's folder, config and provenance. Its first command may be typed again."""
    from changewise.storage.run_folder import RunFolder

    places = amend({"resume": None, "run_dir": None}, _only(overrides, "resume", "run_dir"))
    folder = Path(places["resume"]).expanduser()
    folder = folder.parent.parent if folder.suffix == ".ckpt" else folder
    if places["run_dir"] and Path(places["run_dir"]).expanduser().resolve() != folder.resolve():
        raise ChangewiseError(f"A run continues in its own folder, {folder}. Remove run_dir.")
    stored, provenance = RunFolder(folder).read_config()
    earlier = provenance.get("overrides", {})
    new = {k: v for k, v in overrides.items() if k not in places and earlier.get(k) != v}
    if new.get("trainer"):  # its devices are then those that this command names
        new |= _only(overrides, *DEVICE_KEYS)
        earlier = {key: value for key, value in earlier.items() if key not in DEVICE_KEYS}
    values = amend(stored, spell_out_trainer(new, config_dir), config_dir)
    before = dict(flatten(stored))
    for key, value in flatten(values):
        may_change = key not in _FIXED and any(fnmatchcase(key, free) for free in _RESUMABLE)
        if value != before.get(key) and not may_change:
            raise ChangewiseError(
                f"{folder} was trained with {key}={before.get(key)}, and cannot resume with "
                f"{key}={value}. Remove that override, or start a new run."
            )
    return folder, values, {**provenance, "overrides": {**earlier, **new}}


def _only(overrides: Mapping[str, str], *keys: str) -> dict[str, str]:
    return {key: overrides[key] for key in keys if key in overrides}
