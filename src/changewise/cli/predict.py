"""`changewise predict`."""

import argparse
import logging
import re
import sys
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from changewise.cli.command import Command, path, refuse_flags
from changewise.cli.output import print_json, say
from changewise.cli.trained import add_hardware, add_model, add_reading
from changewise.console import console, printable
from changewise.errors import ChangewiseError
from changewise.files import write_json
from changewise.records import Pair

if TYPE_CHECKING:
    from changewise.inference.engine import Engine
    from changewise.inference.request import Request
    from changewise.inference.result import Result

log = logging.getLogger(__name__)

_EXAMPLES = """
changewise predict runs/flood before.tif after.tif --out flood --plot --ask "Where is the flooding?"
changewise predict runs/flood before.tif after.tif --out flood --bands 3 2 1 --interactive
changewise predict runs/flood scenes/2019 scenes/2024 --out changes --json
changewise predict runs/flood pairs.csv --out changes
"""


def register(commands: Command) -> None:
    summary = "find and describe the change between images of any size"
    parser = commands.add_command("predict", summary, run, _EXAMPLES)
    add_model(parser)
    add = parser.add_argument
    add("before", type=path, metavar="BEFORE", help="an image, a folder of them, or a manifest")
    add("after", type=path, metavar="AFTER", nargs="?", help="the second date's image or folder")
    parser.add_out("the folder to write to", required=True)
    add("--ask", action="append", default=[], metavar="QUESTION", help="may be repeated")
    add("--interactive", action="store_true", help="then take more questions at a prompt")
    add("--no-decline", action="store_true", help="also answer questions unlike any in training")
    add("--context", metavar="TEXT", help="in place of the model.qa.context of training")
    add("--plot", action="store_true", help="also write plot.png: both dates, mask and text")
    add("--probabilities", action="store_true", help="also write probability.tif")
    add("--threshold", type=float, metavar="P", help="the probability from which a pixel changed")
    add("--tile", type=int, metavar="PX", help="the longest side that is seen at one time")
    add_hardware(parser)
    parser.add_json()
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    before, after, out = arguments.before, arguments.after, arguments.out
    for given in filter(None, (before, after)):
        if not given.exists():
            raise ChangewiseError(f"{given} does not exist. Check the path.")
    if not (arguments.ask or arguments.interactive):
        refuse_flags(arguments, ["context"], "--ask or --interactive")

    from changewise.inference.engine import Engine
    from changewise.inference.outputs.saving import earlier_files
    from changewise.inference.reading.pairs import list_pairs
    from changewise.inference.request import Request

    pairs = list_pairs(before, after)
    if pairs and arguments.interactive:
        raise ChangewiseError("--interactive takes one pair. For several, use --ask.")
    for folder in [out / name for name in pairs] if pairs else [out]:
        earlier_files(folder, arguments.plot)
    asked = {"questions": arguments.ask, "decline": not arguments.no_decline}
    request = Request.parse(**vars(arguments), **asked)
    model = Engine(arguments.model, arguments.device, arguments.precision)
    model.check(request)
    if arguments.interactive and "qa" not in model.network.tasks:
        raise ChangewiseError("This model has no question-answering head. Leave out --interactive.")
    _require_writable(out)
    if pairs:
        return _predict_all(model, pairs, request, arguments)
    result = model.predict(Pair("", "", before, after), request)
    result.save(out, plot=arguments.plot)
    if not arguments.json:
        say(result, f"Result: {out}")
    if arguments.interactive:
        _converse(result, out, arguments.json)
    if arguments.json:
        print_json(result.to_dict())
    return None


def _require_writable(out: Path) -> None:
    """Fail now, not after an hour's work."""
    with tempfile.TemporaryFile(dir=next(p for p in (out, *out.absolute().parents) if p.exists())):
        pass


def _predict_all(
    model: "Engine", pairs: dict[str, Pair], request: "Request", arguments: argparse.Namespace
) -> None:
    """One bad pair does not stop the others."""
    from changewise.inference.outputs.saving import FORMAT_VERSION, mark_stale

    out, done, failed = arguments.out, [], []
    for number, (name, pair) in enumerate(pairs.items(), start=1):
        log.info("Pair %d of %d: %s", number, len(pairs), pair.id)
        try:
            result = model.predict(pair, request)
            result.save(out / name, plot=arguments.plot)
        except (ChangewiseError, OSError) as error:
            log.warning(str(error))
            failed.append({"id": pair.id, "error": str(error)})
            with suppress(ChangewiseError, OSError):  # The folder may be what failed.
                mark_stale(out / name)
            continue
        if arguments.json:
            done.append({"id": pair.id, "folder": str(out / name), **result.to_dict()})
        else:
            say(out / name, textwrap.indent(str(result), "  "))
    if arguments.json:
        print_json({"format_version": FORMAT_VERSION, "pairs": done, "failed": failed})
    if failed:
        raise ChangewiseError(
            f"{len(failed):,} of {len(pairs):,} pairs have no result. The first is "
            f"{failed[0]['id']}: {failed[0]['error']}"
        )


def _converse(result: "Result", out: Path, as_json: bool) -> None:
    from changewise.inference.outputs.saving import RESULT

    console.print('Ask a question. Start with "2:" to ask about region 2. An empty line ends.')
    while question := console.input("> ", stream=sys.stdin).strip():
        numbered = re.fullmatch(r"(\d{1,9}):\s*(.*)", question)
        try:
            answer = result.ask(numbered[2], int(numbered[1])) if numbered else result.ask(question)
        except ChangewiseError as error:
            log.warning(str(error))
            continue
        content = result.to_dict()
        said = f"{answer} (about {content['answers'][-1]['about']})"
        print(printable(said), file=sys.stderr if as_json else sys.stdout, flush=True)
        write_json(out / RESULT, content)
