"""`changewise evaluate`."""

import argparse
from pathlib import Path
from typing import Any

from changewise.cli.overrides import split_overrides
from changewise.errors import ChangewiseError

_EXAMPLES = """examples:
  changewise evaluate runs/flood split=test
  changewise evaluate runs/flood evaluation.beams=3 evaluation.threshold=tune --json
  changewise evaluate runs/flood/model data=ombria data.root=OmbriaS2 out=results

keys: split, out, evaluation.*, data, data.*, trainer=ddp|fsdp, trainer.devices,
  trainer.accelerator and trainer.precision"""


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "evaluate",
        help="score a trained model on a held-out split",
        description="Score a trained model on one split, beside two controls, and write a report.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "path", type=Path, metavar="RUN", help="run folder, model folder or checkpoint"
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="see the keys below")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    overrides, path = split_overrides(arguments.overrides), existing_run(arguments.path)

    from changewise.cli.scoring_job import ScoringJob
    from changewise.distributed import launch
    from changewise.evaluation.held_out import evaluate
    from changewise.training.loggers import read_history

    job = ScoringJob.read(path, overrides)
    with launch.job(job.devices, ["evaluate", str(path), *arguments.overrides], job.values):
        data, model, hardware = job.load(job.tasks), job.build_model(), job.devices.hardware()
        result = evaluate(model, data, job.split, job.config, hardware, job.seen, job.about)
    if result is not None:
        history = read_history(job.run_folder.history) if job.run_folder else []
        job.finish(result, history, arguments.json)


def existing_run(path: Path) -> Path:
    if not (path := path.expanduser()).exists():
        raise ChangewiseError(
            f"{path} does not exist. Give a run folder, model folder or checkpoint."
        )
    return path
