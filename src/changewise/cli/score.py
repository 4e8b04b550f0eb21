"""`changewise score`: scores for files from any model, with no torch and no download."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.cli.command import Command, path
from changewise.cli.dataset import data_config
from changewise.cli.output import print_json, print_result, print_tables, say
from changewise.config.overrides import split_overrides
from changewise.errors import ChangewiseError
from changewise.files import write_json
from changewise.records import Task
from changewise.reports.tables import MISSING, Table

if TYPE_CHECKING:
    from changewise.metrics.results import Results

RESAMPLES = 1000
_EXAMPLES = {
    "masks": """
        changewise score masks predicted data/levir_cd/test/label
        changewise score masks predicted data/second/test data=second""",
    "captions": "changewise score captions captions.json LevirCCcaptions.json --split test",
    "answers": "changewise score answers answers.json cdvqa/Test_questions.json --json",
    "saved": "changewise score saved runs/one/evaluations/test runs/other/evaluations/test",
}


def register(commands: Command) -> None:
    group = commands.add_command("score", "score any model's masks, captions or answers")
    masks, captions, answers, saved = (
        group.add_command(name, f"score {what}", run, _EXAMPLES[name])
        for name, what, run in (
            ("masks", "a folder of change masks", _score_masks),
            ("captions", "a file of captions", partial(_score_texts, "caption")),
            ("answers", "a file of answers", partial(_score_texts, "qa")),
            ("saved", "what evaluate saved, or compare two of those", _score_saved),
        )
    )
    add = masks.add_argument
    add("predictions", type=path, metavar="PREDICTED_DIR", help="an image for each pair")
    add("references", type=path, metavar="TRUTH_DIR", help="masks, or label1/ and label2/")
    add("--resize", action="store_true", help="stretch predictions of any size to their labels")
    masks.add_overrides(["data"], "data=NAME, data.labels.* or data.scene_pattern")
    add = saved.add_argument
    add("results", type=path, metavar="RESULTS", help="predictions.jsonl or its folder")
    add("other", type=path, nargs="?", metavar="OTHER", help="to compare with")
    for parser in (captions, answers):
        parser.add_argument("predictions", type=path, metavar="PREDICTIONS", help="{id: text}")
        parser.add_argument("references", type=path, metavar="REFERENCES", help="annotation file")
        parser.add_argument("--split", metavar="NAME", help="(default: the one that the ids fit)")
        parser.add_argument("--column", metavar="NAME", help="the one that holds the predictions")
    for parser in (masks, captions, answers):
        parser.add_argument(
            "--allow-missing", action="store_true", help="go on when ids do not match"
        )
    for parser in (captions, saved):
        parser.add_argument("--no-meteor", action="store_true", help="do not start Java")
    for parser in (captions, answers, saved):
        parser.add_argument(
            "--similarity",
            nargs="?",
            const="",
            metavar="MODEL",
            help="add sharpened cosine similarity; downloads the embedder (Sentence-T5 XXL, 10 GB)",
        )
    for parser in group.commands.values():
        parser.add_out("write scores, tables and a report")
        parser.add_json()
        parser.set_defaults(no_meteor=False, similarity=None, split=None, references=None)


def _score_masks(arguments: argparse.Namespace) -> None:
    from changewise.data_modules.readers.folder import scene_in
    from changewise.evaluation.mask_files import read_masks

    overrides, known = split_overrides(arguments.overrides), ("data", "data.scene_pattern")
    for key in overrides:
        if key not in known and not key.lstrip("+~").startswith("data.labels."):
            raise ChangewiseError(
                f"{key} has no effect on scores. "
                f"Choose from: {', '.join(known)}, data.labels.classes, data.labels.ignore."
            )
    # These are the settings that training uses, so that the mask decoder's advice holds here.
    config = data_config({"data": "folder", "data.root": ".", **overrides}, arguments.config_dir)
    folders = arguments.predictions, arguments.references
    results = read_masks(*folders, config.labels, arguments.allow_missing, arguments.resize)
    if pattern := getattr(config, "scene_pattern", None):
        for item in results.items:
            item.scene = scene_in(item.id, pattern) or item.id
    _report(results, arguments.predictions, arguments)


def _score_texts(task: Task, arguments: argparse.Namespace) -> None:
    from changewise.evaluation.text_files import read_texts

    files = arguments.predictions, arguments.references
    results = read_texts(task, *files, arguments.split, arguments.allow_missing, arguments.column)
    _report(results, arguments.predictions, arguments)


def _score_saved(arguments: argparse.Namespace) -> None:
    from changewise.metrics.results import read_results
    from changewise.metrics.scoring import compare

    one = read_results(arguments.results)
    if arguments.other is None:
        _report(one, arguments.results, arguments)
        return
    if arguments.similarity is not None:
        raise ChangewiseError("A comparison has no similarity score. Remove --similarity or OTHER.")
    other = read_results(arguments.other)
    summary = _head(one, arguments.results) | {
        "other": str(arguments.other),
        "notes": list(dict.fromkeys([*one.notes, *other.notes])),
        "differences": {
            key: {**found._asdict(), "excludes_zero": _excludes_zero(found.low, found.high)}
            for key, found in compare(one, other, RESAMPLES).items()
        },
    }
    if arguments.out:
        write_json(arguments.out / "comparison.json", summary)
    if arguments.json:
        print_json(summary)
    else:
        _print_comparison(summary)


def _head(results: "Results", source: Path) -> dict[str, Any]:
    from changewise.evaluation.saving import FORMAT_VERSION

    pairs = {item.pair or item.id for item in results.items}
    return {"format_version": FORMAT_VERSION, "data": str(source), "pairs": len(pairs)}


def _report(results: "Results", source: Path, arguments: argparse.Namespace) -> None:
    from changewise.evaluation.saving import REPORT, refuse_run_folder, save_scores
    from changewise.metrics.results import label_ids
    from changewise.metrics.scoring import ScoreOptions, score
    from changewise.metrics.similarity import DEFAULT_EMBEDDER

    if arguments.out:
        refuse_run_folder(arguments.out)
    embedder = DEFAULT_EMBEDDER if arguments.similarity == "" else arguments.similarity
    scoring = score(results, ScoreOptions(not arguments.no_meteor, embedder, RESAMPLES))
    optional = {"split": arguments.split, "embedder": embedder}
    summary = _head(results, arguments.references or source)
    summary |= {"predictions": str(source), "label_ids": label_ids(results)}
    summary |= {key: value for key, value in optional.items() if value}
    summary |= {"notes": scoring.notes, "metrics": scoring.metrics, "intervals": scoring.intervals}
    if arguments.out:
        save_scores(arguments.out, source.name, summary, results)
    print_result(summary, arguments.out and arguments.out / REPORT, arguments.json)


def _excludes_zero(low: float | None, high: float | None) -> bool | None:
    if low is None or high is None:
        return None
    return low > 1e-9 or high < -1e-9  # Equal scores can differ by rounding.


def _print_comparison(summary: dict[str, Any]) -> None:
    rows = []
    for key, found in summary["differences"].items():
        span = MISSING if found["low"] is None else f"{found['low']:+.2f} to {found['high']:+.2f}"
        numbers = f"{found['one']:.2f}", f"{found['other']:.2f}", f"{found['difference']:+.2f}"
        rows.append((key, *numbers, span, "*" if found["excludes_zero"] else ""))
    headers = "score", "A", "B", "A - B", "95% interval", ""
    star = "* The interval excludes zero. It covers the choice of scenes, and not that of a seed."
    say(f"A: {summary['data']}\nB: {summary['other']}\nPairs: {summary['pairs']:,}")
    print_tables([Table("Differences", headers, tuple(rows), (star,), main=True)])
    for note in summary["notes"]:
        say(f"Note: {note}")
