"""`changewise export`."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from changewise.cli.trained import model_command, require_extra
from changewise.errors import ChangewiseError

log = logging.getLogger(__name__)

_EXAMPLES = """formats:
  onnx    DIR/mask.onnx, the path from images to the mask; needs the onnx extra
  peft    DIR/adapters/, the LoRA adapters in peft's own format
  bundle  DIR/model/, the model folder with its base weights, for use offline

examples:
  changewise export runs/flood --out exported
  changewise export runs/flood --out exported --format bundle"""


def register(commands: Any) -> None:
    summary = "write a model as ONNX, as peft adapters, or bundled for use offline"
    parser = model_command(commands, "export", summary, _EXAMPLES)
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="where to write")
    parser.add_argument(
        "--format",
        action="append",
        choices=("onnx", "peft", "bundle"),
        help="may be repeated (default: onnx and peft, where the model has them)",
    )
    parser.add_argument(
        "--tile", type=int, metavar="PX", help="the side of ONNX's input (default: as in training)"
    )
    parser.add_argument("--json", action="store_true", help="print what was written as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from changewise.inference import export
    from changewise.inference.engine import Engine, check_tile

    check_tile(arguments.tile)
    model = Engine(arguments.model, "cpu", "fp32")
    has = {"onnx": "mask" in model.network.tasks, "peft": bool(export.adapted_parts(model))}
    formats = _formats(arguments.format, has)
    paths = {name: arguments.out.expanduser() / export.NAMES[name] for name in formats}
    if taken := [path for path in paths.values() if path.exists()]:
        raise ChangewiseError(f"{taken[0]} exists. Remove it, or choose another --out.")
    if "onnx" in paths:
        require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
        side = arguments.tile or model.trained_side
        log.info("Exporting the mask path for tiles of %d x %d px", side, side)
        gap = export.export_onnx(model, paths["onnx"], side)
        log.info("On a random pair, ONNX Runtime's probabilities are within %.1g of torch's.", gap)
    if "peft" in paths:
        export.export_adapters(model, paths["peft"])
    if "bundle" in paths:
        export.export_bundle(model, paths["bundle"])
    written = {name: str(path) for name, path in paths.items()}
    print(json.dumps(written, indent=2) if arguments.json else "\n".join(written.values()))


def _formats(asked: list[str] | None, has: dict[str, bool]) -> list[str]:
    parts = {"onnx": "mask head", "peft": "LoRA adapter"}
    formats = asked or [name for name in has if has[name]] or list(has)
    if lacking := [parts[name] for name in formats if not has.get(name, True)]:
        raise ChangewiseError(f"This model has no {' or '.join(lacking)}. Choose another --format.")
    return formats
