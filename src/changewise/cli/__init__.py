"""The `changewise` command. A subcommand imports torch only once its arguments are read."""

import argparse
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
from changewise.console import ConsoleHandler, console
from changewise.errors import ChangewiseError

_COMMANDS = (
    train, evaluate, compare, baseline, predict, export, serve, score, judge,
    data, synthesize, annotate, review,
)  # fmt: skip
_QUIET_LIBRARIES = {"TRANSFORMERS_VERBOSITY": "error", "TOKENIZERS_PARALLELISM": "false"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="changewise",
        description="Change masks, captions and answers from before/after satellite images.",
    )
    parser.add_argument("--version", action="version", version=f"changewise {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.register(commands)
    arguments, rest = parser.parse_known_args(argv)
    # argparse stops collecting overrides at the first flag.
    if rest and ("overrides" not in arguments or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.overrides = [*getattr(arguments, "overrides", []), *rest]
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
