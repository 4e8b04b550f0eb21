"""`changewise train`."""

import argparse
import logging
from collections.abc import Mapping
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from changewise.cli.overrides import GROUPS, amend, choices, compose, flatten, split_overrides
from changewise.errors import ChangewiseError

#: What a resumed run may change. The rest would make it a different experiment.
_RESUMABLE = (
    "trainer.*", "logger.*", "evaluation.*", "optimizer.lr.*", "data.root", "mix.*.root",
    "data.num_workers", "data.eval_batch_size",
)  # fmt: skip
_FIXED = ("trainer.accumulate_grad_batches", "trainer.val_pairs")
_EXAMPLES = """examples:
  changewise train experiment=joint_cd_cc_qa
  changewise train data=ombria data.root=OmbriaS2 loss.weights.qa=0 run_dir=runs/flood
  changewise train resume=runs/flood

config groups:
"""


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        help="train a model",
        description="Train a model, then score its best weights on the validation split.",
        epilog=_EXAMPLES + "\n".join(f"  {g}={'|'.join(choices(g))}" for g in GROUPS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("--cfg", choices=["job"], help="print the config and stop")
    parser.add_argument(
        "--config-dir", type=Path, metavar="DIR", help="a folder with more files for the groups"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if arguments.multirun:
        raise ChangewiseError("--multirun is not supported. Start one run for each setting.")
    overrides = split_overrides(arguments.overrides)
    resume = overrides.get("resume", "null") != "null"
    if resume:
        folder, values, provenance = _resumed(overrides)
    else:
        values, provenance = compose(overrides, arguments.config_dir), None
        folder = Path(values.pop("run_dir") or _new_folder()).expanduser()
        del values["resume"]
    if arguments.cfg:
        import yaml

        print(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), end="")
        return

    from changewise.cli.output import print_result
    from changewise.evaluation.saving import REPORT
    from changewise.training.config import RunConfig
    from changewise.training.run import train
    from changewise.training.run_folder import RunFolder, describe_environment

    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    provenance = provenance or {**describe_environment(), "overrides": overrides}
    result = train(RunConfig.from_plain(values), RunFolder(folder), provenance, resume)
    print_result(result.summary, folder / REPORT, arguments.json)


def _new_folder() -> Path:
    return Path("runs") / datetime.now().strftime("%Y-%m-%d_%H-%M-%S")


def _resumed(overrides: Mapping[str, str]) -> tuple[Path, dict[str, Any], dict[str, Any]]:
    """A stopped run's folder, config and provenance. Its first command may be typed again."""
    from changewise.training.run_folder import RunFolder

    places = amend({"resume": None, "run_dir": None}, _only(overrides, "resume", "run_dir"))
    folder = Path(places["resume"]).expanduser()
    folder = folder.parent.parent if folder.suffix == ".ckpt" else folder
    if places["run_dir"] and Path(places["run_dir"]).expanduser().resolve() != folder.resolve():
        raise ChangewiseError(f"A run continues in its own folder, {folder}. Remove run_dir.")
    stored, provenance = RunFolder(folder).read_config()
    earlier = provenance.get("overrides", {})
    new = {k: v for k, v in overrides.items() if k not in places and earlier.get(k) != v}
    values = amend(stored, new)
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
