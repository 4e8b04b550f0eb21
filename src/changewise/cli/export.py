"""`changewise export`."""

import argparse
import logging

from changewise.cli.command import Command, refuse_flags
from changewise.cli.output import print_json, say
from changewise.cli.trained import add_model
from changewise.errors import ChangewiseError, require_extra

log = logging.getLogger(__name__)

_NOTES = """formats:
  onnx    DIR/mask.onnx, the path from images to the mask; needs the onnx extra
  peft    DIR/adapters/, the LoRA adapters in peft's own format
  bundle  DIR/model/, the model folder with its base weights, for use offline"""
_EXAMPLES = """
changewise export runs/flood --out exported
changewise export runs/flood --out exported --format bundle
"""


def register(commands: Command) -> None:
    summary = "write a model as ONNX, as peft adapters, or bundled for use offline"
    parser = commands.add_command("export", summary, run, _EXAMPLES, _NOTES)
    add_model(parser)
    parser.add_out("the folder to write to", required=True)
    parser.add_argument(
        "--format",
        action="append",
        choices=("onnx", "peft", "bundle"),
        help="may be repeated (default: onnx and peft, where the model has them)",
    )
    parser.add_argument(
        "--tile", type=int, metavar="PX", help="the side of ONNX's input (default: as in training)"
    )
    parser.add_json()


def run(arguments: argparse.Namespace) -> None:
    if arguments.format and "onnx" not in arguments.format:
        refuse_flags(arguments, ["tile"], "--format onnx")

    from changewise.inference import export
    from changewise.inference.loaded import LoadedModel
    from changewise.inference.request import Request

    tile = Request.parse(tile=arguments.tile).tile
    model = LoadedModel(arguments.model, "cpu", "fp32")
    has = {"onnx": "mask" in model.network.tasks, "peft": bool(export.adapted_parts(model))}
    formats = _formats(arguments.format, has)
    paths = {name: arguments.out / export.NAMES[name] for name in formats}
    if taken := [path for path in paths.values() if path.exists()]:
        raise ChangewiseError(f"{taken[0]} exists. Remove it, or choose another --out.")
    if "onnx" in paths:
        require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
        side = tile or model.trained_side
        log.info("Exporting the mask path for tiles of %d x %d px", side, side)
        gap = export.export_onnx(model, paths["onnx"], side)
        log.info("On a random pair, ONNX Runtime's probabilities are within %.1g of torch's.", gap)
    if "peft" in paths:
        export.export_adapters(model, paths["peft"])
    if "bundle" in paths:
        export.export_bundle(model, paths["bundle"])
    if arguments.json:
        print_json({name: str(path) for name, path in paths.items()})
    else:
        say(*paths.values())


def _formats(asked: list[str] | None, has: dict[str, bool]) -> list[str]:
    parts = {"onnx": "mask head", "peft": "LoRA adapter on a pretrained base"}
    formats = asked or [name for name in has if has[name]] or list(has)
    if lacking := [parts[name] for name in formats if not has.get(name, True)]:
        raise ChangewiseError(f"This model has no {' or '.join(lacking)}. Choose another --format.")
    return formats
