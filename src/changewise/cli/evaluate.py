"""`changewise evaluate`."""

import argparse
import hashlib
import logging
from pathlib import Path
from typing import Any

from changewise.cli.devices import spell_out_trainer
from changewise.cli.overrides import amend, compose, split_overrides
from changewise.errors import ChangewiseError

log = logging.getLogger(__name__)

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
    overrides, path = split_overrides(arguments.overrides), arguments.path.expanduser()
    if not path.exists():
        raise ChangewiseError(
            f"{path} does not exist. Give a run folder, model folder or checkpoint."
        )

    from changewise.cli.output import print_result
    from changewise.data_modules.mixture import load_mixture, parse_datasets
    from changewise.distributed import ranks
    from changewise.distributed.config import HardwareConfig
    from changewise.distributed.launch import job
    from changewise.distributed.sharding import place_model
    from changewise.evaluation.held_out import EvaluationConfig, evaluate
    from changewise.evaluation.saving import REPORT, refuse_run_folder
    from changewise.training.loggers import read_history
    from changewise.training.stored import open_stored

    stored, source, run_folder = open_stored(path)
    recorded = run_folder.read_config()[0] if run_folder else {}
    fresh = compose({})
    defaults: dict[str, Any] = {
        "split": "test",
        "out": None,
        **{key: recorded.get(key, section) for key, section in stored.trained_on.items()},
        "evaluation": fresh["evaluation"] | recorded.get("evaluation", {}),
        "trainer": {key: fresh["trainer"][key] for key in HardwareConfig.model_fields},
    }
    overrides = spell_out_trainer(overrides)
    values = amend({**defaults, "mix": {}} if "data" in overrides else defaults, overrides)
    # Other data is read as the training data was, unless it says how it should be.
    for key in ("bands", "value_range"):
        if values["data"][key] is None and f"data.{key}" not in overrides:
            values["data"][key] = defaults["data"][key]
    datasets, split = parse_datasets(values), values["split"]
    config = EvaluationConfig.parse(values["evaluation"], "evaluation")
    devices = HardwareConfig.parse(values["trainer"], "trainer")
    home = run_folder.path if run_folder else Path("runs") / _mark(path.stem, str(path.resolve()))
    name = _folder_name(split, source, overrides)
    out = Path(values["out"]).expanduser() if values["out"] else home / "evaluations" / name
    refuse_run_folder(out)
    about = {"weights": str(source), "seed": recorded.get("seed")}
    with job(devices, ["evaluate", str(path), *arguments.overrides], values):
        data = ranks.leader_first(lambda: load_mixture(*datasets, stored.blueprint.config.tasks))
        ranks.leader_first(lambda: data.split(split))
        model = place_model(lambda hardware: stored.build(hardware, source), devices)
        result = evaluate(model, data, split, config, devices.hardware(), stored.seen, about)
    if result is None:
        return
    history = read_history(run_folder.history) if run_folder else []
    result.save(out, f"{home.resolve().name}: {split}", history)
    if any(result.summary["overlap"].values()):  # also where --json hides the notes from view
        log.warning(result.results.notes[0])
    print_result(result.summary, out / REPORT, arguments.json)


def _folder_name(split: str, source: Path, overrides: dict[str, str]) -> str:
    """The split, and a mark of whatever else differs, so that no other result is replaced."""
    others = sorted((key, value) for key, value in overrides.items() if key != "split")
    name = f"{split}-{source.stem}" if source.is_file() else split
    return _mark(name, repr(others)) if others else name


def _mark(name: str, difference: str) -> str:
    return f"{name}-{hashlib.sha256(difference.encode()).hexdigest()[:6]}"
