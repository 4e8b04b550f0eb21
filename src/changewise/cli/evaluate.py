"""`changewise evaluate`."""

import argparse
from pathlib import Path

from changewise.cli.command import Command, path
from changewise.config.overrides import split_overrides
from changewise.errors import ChangewiseError

KEYS = """keys: split, out, save_masks, evaluation.*, data.*, trainer.devices,
  trainer.accelerator and trainer.precision"""
_EXAMPLES = """
changewise evaluate runs/flood split=test save_masks=true
changewise evaluate runs/flood evaluation.beams=3 evaluation.threshold=tune --json
changewise evaluate runs/flood/model data=ombria out=results
"""


def register(commands: Command) -> None:
    summary = "score a trained model on a held-out split, beside two controls"
    parser = commands.add_command("evaluate", summary, run, _EXAMPLES, KEYS)
    parser.add_argument(
        "model", type=path, metavar="RUN", help="run folder, model folder or checkpoint"
    )
    parser.add_overrides(["data", "trainer"], "a config choice, or one of the keys below")
    parser.add_json()


def run(arguments: argparse.Namespace) -> None:
    overrides, source = split_overrides(arguments.overrides), existing_run(arguments.model)

    from changewise.cli.scoring_job import ScoringJob
    from changewise.distributed import launch
    from changewise.evaluation.held_out import evaluate
    from changewise.storage.run_folder import read_history

    job = ScoringJob.read(source, overrides, arguments.config_dir)
    with launch.job(job.devices, job.values):
        data, model, hardware = job.load(job.tasks), job.build_model(), job.devices.hardware()
        settings = job.config, hardware, job.seen, job.about
        result = evaluate(model, data, job.split, *settings, keep_masks=job.values["save_masks"])
    if result is not None:
        history = read_history(job.run_folder.history) if job.run_folder else []
        job.finish(result, history, arguments.json)


def existing_run(source: Path) -> Path:
    if not source.exists():
        raise ChangewiseError(
            f"{source} does not exist. Give a run folder, model folder or checkpoint."
        )
    return source
