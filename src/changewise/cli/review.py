"""`changewise review`."""

import argparse
import json
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from changewise.cli.chat_options import count
from changewise.console import console
from changewise.errors import ChangewiseError

_EXAMPLES = """It listens on 127.0.0.1 only. From another machine, forward the port with ssh -L.

example:
  changewise review text --sample 200"""


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "review",
        help="accept, edit or reject annotated texts in a browser",
        description="Accept, edit or reject a sample of what `changewise annotate` wrote.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the --out of `changewise annotate`")
    add("--sample", type=count, default=100, metavar="N", help="texts (default: %(default)s)")
    add("--port", type=int, default=7861, help="0 takes any free one (default: %(default)s)")
    add("--json", action="store_true", help="print the summary as JSON at the end")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if not 0 <= arguments.port < 2**16:
        raise ChangewiseError(f"--port is {arguments.port}. Give 0 to 65535.")

    from changewise.annotation.folder import Folder
    from changewise.annotation.review import Review
    from changewise.annotation.review_server import ReviewServer

    folder = Folder(arguments.folder.expanduser().resolve())
    if not folder.pairs.exists():
        raise ChangewiseError(
            f"{folder.path} holds no texts to review. Give the --out of `changewise annotate`."
        )
    with folder.locked():
        review = Review(folder, arguments.sample)
        _finish_on_signals()
        with ReviewServer(review, arguments.port) as server, suppress(KeyboardInterrupt):
            console.print(f"Open {server.url} in a browser. Q there or Ctrl-C here finishes.")
            server.serve_forever()
        print_summary(review.publish(), arguments.json)


def _finish_on_signals() -> None:
    """A closed terminal must publish too. Windows has no SIGHUP, and nohup ignores it."""
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def print_summary(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    from changewise.cli.output import print_tables
    from changewise.reports.annotation import details, tables

    print("", *(f"{name + ':':<14}{value}" for name, value in details(summary).items()), sep="\n")
    print_tables(tables(summary))
    ending = [*(f"Note: {note}" for note in summary["notes"]), f"Report: {summary['report']}"]
    if command := summary["train_command"]:
        ending.append(f"Train with: {command}")
    print("", *ending, sep="\n")
