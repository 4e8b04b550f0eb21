"""`changewise judge` writes three files.

- `judge.json` is what `--json` prints: `format_version`, `judge`, `captioner`, `repeats`, `pairs`,
  `metrics`, `replies` and `notes`. `replies` counts those that were `ok`, `unreadable` and
  `failed`.
- `verdicts.jsonl` has a line that names the judge, and then each pair's texts and replies.
- `captions.jsonl` has a captioner's captions. Give it as the input to judge them with another
  model.
"""

import argparse
import hashlib
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from changewise.cli import chat_options
from changewise.cli.command import Command, count, path, refuse_flags
from changewise.cli.dataset import data_config, data_overrides
from changewise.cli.output import print_json, say
from changewise.config.overrides import split_overrides
from changewise.errors import ChangewiseError, suggest

if TYPE_CHECKING:
    from changewise.data_modules.corpus import Dataset
    from changewise.data_modules.sampling.tiles import Tile
    from changewise.metrics.results import Results

T = TypeVar("T")

_NOTES = f"""INPUT is one of:
  a folder or predictions.jsonl that `changewise evaluate` saved
  PREDICTIONS REFERENCES, as for `changewise score captions`
  data=NAME data.root=DIR ..., with --captioner

{chat_options.MODEL_NOTE}"""
_EXAMPLES = """
changewise judge runs/flood/evaluations/test --judge NAME --judge-endpoint http://localhost:8000/v1
changewise judge captions.json LevirCCcaptions.json --split test --judge HUB_ID --limit 50
changewise judge data=c3_bench --captioner HUB_ID --judge NAME --judge-endpoint URL --repeats 3
"""


def register(commands: Command) -> None:
    summary = "have a language model mark captions from 1 to 10, as C3-Bench does"
    parser = commands.add_command("judge", summary, run, _EXAMPLES, _NOTES)
    parser.add_overrides(["data"], "the captions to judge: see below", "INPUT")
    add = parser.add_argument
    add("--split", metavar="NAME", help="of REFERENCES or the dataset (a dataset's default: test)")
    chat_options.add_limit(add)
    chat_options.add_request_flags(add)
    parser.add_out("(default: a folder under runs/judge)")
    parser.add_json()
    add = parser.add_argument_group("the judge").add_argument
    chat_options.add_role(add, "judge", "the language model", required=True)
    add("--repeats", type=count, default=1, metavar="N", help="(default: 1; the paper has 3)")
    add("--allow-missing", action="store_true", help="go on without some ids, captions or marks")
    add = parser.add_argument_group("with PREDICTIONS REFERENCES").add_argument
    add("--column", metavar="NAME", help="the one that holds the predictions")
    add("--swapped", type=path, metavar="FILE", help="the captions with the dates swapped")
    chat_options.add_captioner_flags(parser.add_argument_group("with a dataset").add_argument)


def run(arguments: argparse.Namespace) -> None:
    from changewise.metrics.results import write_results
    from changewise.tools.chat import ChatClient
    from changewise.tools.judge import summary, verdicts

    _check_usage(arguments)
    config = chat_options.chat_config(arguments, "judge")
    out = arguments.out or _default_folder(arguments)
    # Files are read before a judge is fetched, and a captioner is paid only once there is a judge.
    read = None if arguments.captioner else _read(arguments)
    with ChatClient(config) as client:
        results, captioner = read or _caption(arguments)
        out.mkdir(parents=True, exist_ok=True)
        if captioner:
            write_results(out / summary.CAPTIONS, results)
        judged = verdicts.judge(client, results.items, arguments.repeats)
    scores = summary.summarise(judged)
    results.notes += _allowed(summary.gaps(judged), arguments)
    result = {
        "format_version": summary.FORMAT_VERSION,
        "judge": client.identity,
        "captioner": captioner,
        "repeats": arguments.repeats,
        **scores,
        "notes": [*results.notes, *scores["notes"]],
    }
    summary.save(out, result, judged)
    _print({**result, "verdicts": str(out / summary.VERDICTS)}, arguments.json)


def _allowed(gaps: list[str], arguments: argparse.Namespace) -> list[str]:
    """The pairs that drop out are seldom typical, so a mean of the others is the user's choice."""
    if gaps and not arguments.allow_missing:
        remedy = "Add --allow-missing to score the rest. Running again asks only what failed."
        raise ChangewiseError("\n".join([*gaps, remedy]))
    return gaps


def _check_usage(arguments: argparse.Namespace) -> None:
    words, prompted = arguments.overrides, bool(arguments.captioner)
    if not prompted and (len(words) not in (1, 2) or any(w.startswith("data=") for w in words)):
        raise ChangewiseError(
            "Give a folder that `changewise evaluate` saved, or PREDICTIONS REFERENCES, "
            "or data=NAME with --captioner."
        )
    if not prompted:
        flags = "captioner_endpoint", "captioner_effort", "context", "order", "config_dir"
        refuse_flags(arguments, flags, "--captioner")
    if prompted or len(words) == 1:
        refuse_flags(arguments, ["swapped", "column"], "PREDICTIONS REFERENCES")
    if not prompted and len(words) == 1:
        refuse_flags(arguments, ["split"], "PREDICTIONS REFERENCES or a dataset")
    if prompted and "data" not in split_overrides(words):
        raise ChangewiseError("With --captioner, give data=NAME.")


def _default_folder(arguments: argparse.Namespace) -> Path:
    """Named by a mark of all that decides the result, so that no other result is replaced."""
    incidental = ("run", "json", "concurrency", "timeout", "max_tokens")
    chosen = sorted((key, str(v)) for key, v in vars(arguments).items() if key not in incidental)
    return Path("runs", "judge", hashlib.sha256(repr(chosen).encode()).hexdigest()[:8])


def _sample(items: Sequence[T], limit: int | None) -> tuple[list[T], list[str]]:
    if limit is None or limit >= len(items):
        return list(items), []
    chosen = sorted(random.Random(0).sample(range(len(items)), limit))
    return [items[i] for i in chosen], [f"A sample of {limit:,} of {len(items):,} pairs is judged."]


def _read(arguments: argparse.Namespace) -> tuple["Results", None]:
    from changewise.metrics.results import Results, read_results
    from changewise.tools.judge.verdicts import can_judge

    paths = list(map(path, arguments.overrides))
    results = read_results(paths[0]) if len(paths) == 1 else _read_files(arguments, *paths)
    if not (usable := list(filter(can_judge, results.items))):
        raise ChangewiseError(f"No pair in {paths[0]} has both a caption and a reference to judge.")
    items, notes = _sample(usable, arguments.limit)
    if unlabelled := sum(not item.references for item in results.items):
        notes.append(f"{unlabelled:,} of the pairs have no reference, and are left out.")
    if silent := len(results.items) - len(usable) - unlabelled:
        notes += _allowed([f"{silent:,} of the pairs have no caption to judge."], arguments)
    return Results(items, notes=[*results.notes, *notes]), None


def _read_files(arguments: argparse.Namespace, predictions: Path, references: Path) -> "Results":
    from changewise.evaluation.text_files import read_captions

    how = arguments.split, arguments.allow_missing, arguments.column
    results = read_captions(predictions, references, *how)
    if arguments.swapped:
        other = read_captions(arguments.swapped, references, *how)
        swapped = {item.id: item.said.caption for item in other.items}
        results.items = [replace(i, swapped_caption=swapped.get(i.id)) for i in results.items]
        results.notes += [f"Swapped captions: {n}" for n in other.notes if n not in results.notes]
    return results


def _caption(arguments: argparse.Namespace) -> tuple["Results", dict[str, Any]]:
    from changewise.tools.chat import ChatClient
    from changewise.tools.judge.captioner import caption_pairs, require_colours

    chat, prompting, how = chat_options.read_captioner(arguments)
    data, tiles = _load_tiles(arguments)
    require_colours(data)
    if how["context"] == "auto" and data.config.reader == "c3_bench":
        prompting = replace(prompting, context=None)
    tiles, notes = _sample(tiles, arguments.limit)
    with ChatClient(chat) as client:
        results = caption_pairs(client, tiles, prompting)
    results.notes = [*data.notes, *notes, *_allowed(results.notes, arguments)]
    return results, {**client.identity, "data": data.name, **how}


def _load_tiles(arguments: argparse.Namespace) -> tuple["Dataset", list["Tile"]]:
    from changewise.data_modules.corpus import load_dataset

    config = data_config(data_overrides(arguments.overrides), arguments.config_dir)
    data, split = load_dataset(config, ["caption"]), arguments.split or "test"
    if split not in data.splits:
        raise ChangewiseError(f"{data.name} has no {split} split. {suggest(split, data.splits)}")
    if not (tiles := [tile for tile in data.splits[split] if tile.captions]):
        raise ChangewiseError(f"{data.name}'s {split} split has no reference captions to judge by.")
    return data, tiles


def _print(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    metrics = result["metrics"]
    say("", f"Pairs: {result['pairs']:,}, judged by {result['judge']['model']}")
    say("Marks run from 1 to 10, and rates from 0 to 1.", "")
    for key, value in metrics.items():
        if not key.endswith("_std"):
            deviation = metrics.get(f"{key}_std")
            shown = "  n/a" if value is None else f"{value:5.2f}"
            spread = "" if deviation is None else f" ± {deviation:.2f}"
            say(f"  {key.removeprefix('judge/').replace('_', ' '):<22}{shown}{spread}")
    notes = (f"Note: {note}" for note in result["notes"])
    say("", *notes, f"Verdicts: {result['verdicts']}")
