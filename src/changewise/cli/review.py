"""`changewise review`."""

import argparse
import signal
from contextlib import suppress
from typing import Any

from changewise.cli.command import Command, count, path
from changewise.cli.output import format_facts, print_json, print_tables, say
from changewise.console import console
from changewise.errors import ChangewiseError

_EXAMPLES = "changewise review text --sample 200"
_NOTES = "From another machine, forward the port with ssh -L."


def register(commands: Command) -> None:
    summary = "accept, edit or reject a sample of annotated texts, in a browser"
    parser = commands.add_command("review", summary, run, _EXAMPLES, _NOTES)
    add = parser.add_argument
    add("folder", type=path, metavar="DIR", help="the --out of `changewise annotate`")
    add("--sample", type=count, default=100, metavar="N", help="how many texts (default: 100)")
    parser.add_port(7861)
    parser.add_json()


def run(arguments: argparse.Namespace) -> None:
    from changewise.tools.annotation.folder import Folder
    from changewise.tools.annotation.review import Review
    from changewise.tools.annotation.review_server import ReviewServer

    folder = Folder(arguments.folder.resolve())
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
        print_json(summary)
        return
    from changewise.reports.annotation import details, tables

    say("", format_facts(details(summary)))
    print_tables(tables(summary))
    ending = [*(f"Note: {note}" for note in summary["notes"]), f"Report: {summary['report']}"]
    if command := summary["train_command"]:
        ending.append(f"Train with: {command}")
    say("", *ending)
