"""This is the `changewise` command. It imports torch only after it has read its arguments.

`--json` prints one JSON object on standard output. The exit status is 0 on success, 2 for bad input
or usage, and 130 or 143 after Ctrl-C or SIGTERM. It is 1 if a loss is not finite, or if `annotate`
leaves a pair unfinished.
"""

import logging
import os
import sys
from collections.abc import Sequence

from changewise import __version__
from changewise.cli import (
    annotate,
    baseline,
    compare,
    data,
    doctor,
    evaluate,
    export,
    judge,
    predict,
    review,
    score,
    serve,
    synthesize,
    train,
)
from changewise.cli.command import Command
from changewise.console import ConsoleHandler, console
from changewise.errors import ChangewiseError

_COMMANDS = (
    train, evaluate, compare, baseline, predict, export, serve, score, judge,
    data, synthesize, annotate, review, doctor,
)  # fmt: skip
_QUIET_LIBRARIES = {"TRANSFORMERS_VERBOSITY": "error", "TOKENIZERS_PARALLELISM": "false"}
_EXAMPLES = """
changewise train data=ombria run_dir=runs/flood
changewise evaluate runs/flood split=test
changewise predict runs/flood before.tif after.tif --out flood
"""


def build_parser() -> Command:
    parser = Command(
        prog="changewise",
        description="Change masks, captions and answers from before/after satellite images.",
        examples=_EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=f"changewise {__version__}")
    for command in _COMMANDS:
        command.register(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    _set_up_messages()
    try:
        arguments.run(arguments)
    except ChangewiseError as error:
        label = "" if error.exit_status > 128 else "Error: "
        console.print("\n".join([f"{label}{error}", *getattr(error, "__notes__", [])]), style="red")
        return error.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        console.print(
            f"Error: {error}. Check the path, its permissions and the free space.", style="red"
        )
        return 2
    except KeyboardInterrupt:
        console.print("Stopped.")
        return 130
    return 0


def _set_up_messages() -> None:
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    if not console.is_terminal:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logger = logging.getLogger("changewise")
    logger.handlers, logger.propagate = [ConsoleHandler()], False
    logger.setLevel(logging.INFO)
