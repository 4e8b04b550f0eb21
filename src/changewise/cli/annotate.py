"""`changewise annotate`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.cli import chat_options, review
from changewise.cli.overrides import compose, split_overrides
from changewise.errors import ChangewiseError

if TYPE_CHECKING:
    from changewise.annotation.job import Options
    from changewise.data_modules.config import DataConfig

SCREENER = "google/siglip-base-patch16-224"
_MODEL_FLAGS = ("writer", "endpoint", "judge", "judge_endpoint", "prompts", "dry_run", "max_calls")
_EXAMPLES = """examples:
  changewise annotate scenes --out text --pipeline rules data.subject=flooding
  changewise annotate scenes --out text --pipeline jl1 --writer NAME --endpoint URL --dry-run
  changewise annotate xbd --out text --pipeline jl1 --writer HUB_ID --prompts disaster
  changewise annotate scenes --out text --pipeline rsrcc --writer NAME --endpoint URL --limit 50

To resume or extend a job, repeat its command. Keys are read from CHANGEWISE_WRITER_API_KEY and,
for --judge-endpoint, CHANGEWISE_JUDGE_API_KEY."""


class Unfinished(ChangewiseError):
    exit_status = 1


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "annotate",
        help="write captions and questions for a dataset that has only masks",
        description="Write captions and questions from masks, as a dataset for data=folder.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("root", type=Path, metavar="ROOT", help="a folder or a manifest")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="data keys, as in training")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder, or a job to resume")
    add("--pipeline", required=True, choices=("rules", "jl1", "rsrcc"))
    add("--json", action="store_true", help="print the summary as JSON")
    chat_options.add_request_flags(add)
    add = parser.add_argument_group("with jl1 or rsrcc").add_argument
    add("--writer", metavar="MODEL", help="a vision-language model: a name, hub id or folder")
    add("--endpoint", metavar="URL", help="OpenAI-compatible; without it, the models run here")
    add("--judge", metavar="MODEL", help="default: the writer")
    add("--judge-endpoint", metavar="URL", help="default: --endpoint")
    add("--prompts", metavar="disaster|DIR", help="a preset, or templates to replace the built-in")
    add("--dry-run", action="store_true", help="estimate calls and tokens, and write nothing")
    add("--max-calls", type=chat_options.count, metavar="N", help="stop after N uncached calls")
    add = parser.add_argument_group("with rsrcc").add_argument
    add("--regions", metavar="RUN", help="find changes with a trained model, in place of labels")
    add("--screener", metavar="MODEL", help=f"default: {SCREENER}")
    add("--examples", type=Path, metavar="FILE", help="scored crops to show the judge")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    options = _options(arguments)
    root, out = (path.expanduser().resolve() for path in (arguments.root, arguments.out))
    if out.is_relative_to(root) or root.is_relative_to(out):
        raise ChangewiseError(f"--out {out} and the data overlap. Choose a folder outside it.")
    config = _data_config(root, arguments.overrides)

    from changewise.annotation.job import Annotation

    job = Annotation(config, options, out)
    if arguments.dry_run:
        _print_estimate(job.dry_run(), arguments.json)
        return
    summary, why = job.run()
    review.print_summary(summary, arguments.json)
    if summary["unfinished"]:
        raise Unfinished(
            f"{summary['unfinished']:,} of the pairs are unfinished. {why}\n"
            "Repeat the command to go on. No finished call is made again."
        )


def _options(arguments: argparse.Namespace) -> "Options":
    pipeline = arguments.pipeline
    for names, allowed, needed in (
        (_MODEL_FLAGS, pipeline != "rules", "jl1 or rsrcc"),
        (("regions", "screener", "examples"), pipeline == "rsrcc", "rsrcc"),
    ):
        for name in (name for name in names if getattr(arguments, name) and not allowed):
            raise ChangewiseError(f"--{name.replace('_', '-')} goes with --pipeline {needed}.")
    if arguments.prompts == "disaster" and pipeline != "jl1":
        raise ChangewiseError("--prompts disaster goes with --pipeline jl1.")
    if pipeline != "rules" and not arguments.writer:
        raise ChangewiseError(
            f"--pipeline {pipeline} needs a vision-language model. Give --writer MODEL, with "
            "--endpoint URL if a server runs it, or use --pipeline rules."
        )

    from changewise.annotation.job import Options

    models = None
    if arguments.writer:
        url, own = arguments.endpoint, arguments.judge_endpoint
        judge = "judge" if own else "writer", arguments.judge or arguments.writer, own or url
        models = (
            chat_options.chat_config(arguments, "writer", arguments.writer, url),
            chat_options.chat_config(arguments, *judge),
        )
    screener = (arguments.screener or SCREENER) if pipeline == "rsrcc" else None
    plain = ("prompts", "regions", "examples", "limit", "max_calls")
    return Options(pipeline, models, screener=screener, **{k: vars(arguments)[k] for k in plain})


def _data_config(root: Path, words: list[str]) -> "DataConfig":
    from changewise.cli.data_check import with_layout
    from changewise.data_modules.corpus import parse_data_config

    overrides = split_overrides(words)
    for key in (key for key in overrides if key.lstrip("+~").split(".")[0] != "data"):
        raise ChangewiseError(f"{key} means nothing to annotate. Give only data and data.* keys.")
    return parse_data_config(compose(with_layout(root, overrides))["data"])


def _print_estimate(estimate: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(estimate, indent=2))
        return
    from changewise.cli.output import print_tables
    from changewise.reports.annotation import estimate_table

    print_tables([estimate_table(estimate)])
