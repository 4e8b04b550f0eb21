"""`changewise predict`."""

import argparse
import logging
import re
import sys
import tempfile
import textwrap
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.cli.command import Command, path, refuse_flags
from changewise.cli.output import print_json, say
from changewise.cli.trained import add_hardware, add_model, add_reading, add_tiling
from changewise.console import console, printable
from changewise.errors import ChangewiseError
from changewise.files import write_json
from changewise.records import Pair
from changewise.scratch import Drafts

if TYPE_CHECKING:
    from changewise.inference.engine import Engine
    from changewise.inference.request import Request
    from changewise.inference.result import Result

log = logging.getLogger(__name__)

_EXAMPLES = """
changewise predict runs/flood before.tif after.tif --out flood --plot --ask "Where is the flooding?"
changewise predict runs/flood before.tif after.tif --out flood --bands 3 2 1 --interactive
changewise predict runs/flood may.tif june.tif july.tif --out summer --aoi basin.gpkg --tasks mask
changewise predict runs/flood before.tif after.tif --out flood --exclude lakes.shp --min-area 500
changewise predict runs/flood scenes/2019 scenes/2024 --out changes --json
changewise predict runs/flood pairs.csv --out changes
"""


def register(commands: Command) -> None:
    summary = "find and describe the change between images of any size"
    parser = commands.add_command("predict", summary, run, _EXAMPLES)
    add_model(parser)
    add = parser.add_argument
    add("before", type=path, metavar="FIRST", help="an image, a folder of them, or a manifest")
    add("after", type=path, metavar="SECOND", nargs="?", help="the second date's image or folder")
    add("later", type=path, metavar="THIRD", nargs="*", default=[], help="more dates, for a series")
    parser.add_out("the folder to write to", required=True)
    add("--ask", action="append", default=[], metavar="QUESTION", help="may be repeated")
    add("--interactive", action="store_true", help="then take more questions at a prompt")
    add("--no-decline", action="store_true", help="also answer questions unlike any in training")
    add("--context", metavar="TEXT", help="in place of the model.qa.context of training")
    add("--plot", action="store_true", help="also write plot.png: both dates, mask and text")
    add("--probabilities", action="store_true", help="also write probability.tif")
    add("--threshold", type=float, metavar="P", help="the probability from which a pixel changed")
    add("--views", type=int, metavar="N", help="flips and turns to average: 1, 2, 4 or 8")
    add_tiling(parser)
    add_hardware(parser)
    parser.add_json()
    add = parser.add_argument_group("the ground to compare").add_argument
    files: dict[str, Any] = {"type": path, "action": "append", "default": [], "metavar": "FILE"}
    add("--aoi", **files, help="polygons or a mask of the area of interest; may be repeated")
    add("--exclude", **files, help="the same, of what to leave out, such as clouds or lakes")
    add(
        "--exclude-values",
        type=int,
        nargs="+",
        default=[],
        metavar="N",
        help="those that mark it, in a raster that has several",
    )
    add("--min-area", type=float, metavar="M2", help="smaller regions count as unchanged")
    add = parser.add_argument_group("a series of three dates or more").add_argument
    add("--dates", nargs="+", metavar="YYYY-MM-DD", help="(default: as the files declare)")
    add(
        "--exclude-on",
        nargs=2,
        action="append",
        default=[],
        metavar=("N", "FILE"),
        help="as --exclude, for the Nth date only; may be repeated",
    )
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    before, after, out = arguments.before, arguments.after, arguments.out
    for given in filter(None, (before, after, *arguments.later)):
        if not given.exists():
            raise ChangewiseError(f"{given} does not exist. Check the path.")
    if not (arguments.ask or arguments.interactive):
        refuse_flags(arguments, ["context"], "--ask or --interactive")
    options = {**vars(arguments), "questions": arguments.ask, "decline": not arguments.no_decline}
    if arguments.later:
        return _predict_series(options, arguments)
    refuse_flags(arguments, ["dates", "exclude_on"], "a series of three dates or more")

    from changewise.inference.outputs.saving import SUMMARY, earlier_files
    from changewise.inference.reading.pairs import list_pairs
    from changewise.inference.request import Request

    pairs = list_pairs(before, after)
    if pairs and arguments.interactive:
        raise ChangewiseError("--interactive takes one pair. For several, use --ask.")
    request = Request.parse(**options)
    for folder in [out / name for name in pairs] if pairs else [out]:
        earlier_files(folder, arguments.plot, inputs=request.marks)
    if pairs:
        earlier_files(out, record=SUMMARY, inputs=request.marks)
    model = _load(request, arguments)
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


def _load(request: "Request", arguments: argparse.Namespace) -> "Engine":
    from changewise.inference.engine import Engine

    model = Engine(arguments.model, arguments.device, arguments.precision, arguments.tasks)
    model.check(request)
    if arguments.interactive and "qa" not in model.network.tasks:
        cause = "--tasks leaves out the" if arguments.tasks else "This model has no"
        raise ChangewiseError(f"{cause} question-answering head. Leave out --interactive.")
    _require_writable(arguments.out)
    return model


def _predict_series(options: dict[str, Any], arguments: argparse.Namespace) -> None:
    from changewise.inference.intervals import Plan
    from changewise.inference.outputs.saving import PAGE
    from changewise.inference.reading.pairs import list_pairs
    from changewise.inference.series import Series, check_folder

    images, out = [arguments.before, arguments.after, *arguments.later], arguments.out
    if arguments.interactive:
        raise ChangewiseError("--interactive takes one pair. For a series, use --ask.")
    if list_pairs(*images[:2]):
        raise ChangewiseError(
            f"{images[0]} holds images of several places. A series takes one image for each date, "
            "or one folder of its bands."
        )
    hidden: dict[Any, list[Path]] = {}
    for number, file in arguments.exclude_on:
        hidden.setdefault(int(number) if number.isdecimal() else number, []).append(path(file))
    plan = Plan.make(images, options, arguments.dates, hidden)
    check_folder(out, len(images) - 1, arguments.plot, plan.marks)
    series = Series(_load(plan.requests[0], arguments), plan, Drafts())
    series.save(out, plot=arguments.plot)
    if arguments.json:
        print_json(series.to_dict())
    else:
        say(series, f"Result: {out / PAGE}")


def _require_writable(out: Path) -> None:
    """Fail now, not after an hour's work."""
    with tempfile.TemporaryFile(dir=next(p for p in (out, *out.absolute().parents) if p.exists())):
        pass


def _predict_all(
    model: "Engine", pairs: dict[str, Pair], request: "Request", arguments: argparse.Namespace
) -> None:
    """One bad pair does not stop the others."""
    from changewise.inference.area import NothingLeft
    from changewise.inference.outputs.overview import Overview
    from changewise.inference.outputs.saving import FORMAT_VERSION, PAGE, SUMMARY, mark_stale

    out, overview, done = arguments.out, Overview("pair"), []
    missing: dict[str, list[dict[str, str]]] = {"failed": [], "skipped": []}
    mark_stale(out, SUMMARY)
    for number, (name, pair) in enumerate(pairs.items(), start=1):
        log.info("Pair %d of %d: %s", number, len(pairs), pair.id)
        try:
            result = model.predict(pair, request)
            result.save(out / name, plot=arguments.plot)
            overview.add(pair.id, name, result, {"id": pair.id, "status": "done"})
        except (ChangewiseError, OSError) as error:
            log.warning(str(error))
            status = "skipped" if isinstance(error, NothingLeft) else "failed"
            missing[status].append({"id": pair.id, "error": str(error)})
            overview.add_missing(pair.id, {"id": pair.id, "status": status}, str(error))
            with suppress(ChangewiseError, OSError):  # The folder may be what failed.
                mark_stale(out / name)
            continue
        if arguments.json:
            done.append({"id": pair.id, "folder": str(out / name), **result.to_dict()})
        else:
            say(out / name, textwrap.indent(str(result), "  "))
    if arguments.json:
        print_json({"format_version": FORMAT_VERSION, "pairs": done, **missing})
    counts = {"Pairs": len(pairs), **{key.title(): len(x) for key, x in missing.items() if x}}
    details = {name: f"{count:,}" for name, count in counts.items()}
    # Pairs outside the area of interest are no fault, unless all are.
    lost = missing["skipped"] if len(missing["skipped"]) == len(pairs) else missing["failed"]
    with suppress(OSError) if lost else nullcontext():  # The pairs' error names the same cause.
        overview.save(Drafts(), out, {"pairs": overview.rows}, details)
        if not arguments.json:
            say(f"Result: {out / PAGE}")
    if lost:
        raise ChangewiseError(
            f"{len(lost):,} of {len(pairs):,} pairs have no result. The first is "
            f"{lost[0]['id']}: {lost[0]['error']}"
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
