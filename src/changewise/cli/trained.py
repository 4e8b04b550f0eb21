"""What the commands that use a trained model share."""

import argparse
from importlib.util import find_spec
from typing import Any

from changewise.errors import ChangewiseError


def model_command(commands: Any, name: str, summary: str, examples: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=examples,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "model", metavar="RUN", help="run folder, model folder, checkpoint or Hugging Face hub id"
    )
    return parser


def add_hardware(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda", "mps"), default="auto")
    parser.add_argument("--precision", choices=("auto", "bf16", "fp32"), default="auto")


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise ChangewiseError(
            f'This needs {missing[0]}. In the changewise clone, run: pip install ".[{extra}]"'
        )
