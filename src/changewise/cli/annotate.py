"""`changewise annotate`."""

import argparse
from typing import TYPE_CHECKING, Any

from changewise.cli import chat_options, review
from changewise.cli.command import Command, count, path, refuse_flags
from changewise.cli.dataset import add_root, data_config, data_overrides, with_layout
from changewise.cli.output import print_json, print_tables
from changewise.errors import ChangewiseError

if TYPE_CHECKING:
    from changewise.tools.annotation.job import Options

SCREENER = "google/siglip-base-patch16-224"
_MODEL_FLAGS = (
    "writer", "writer_endpoint", "writer_effort", "judge", "judge_endpoint", "judge_effort",
    "prompts", "dry_run", "max_calls", "max_tokens",
)  # fmt: skip
_EXAMPLES = """
changewise annotate scenes --out text --pipeline rules data.subject=flooding
changewise annotate scenes --out text --pipeline jl1 --writer NAME --writer-endpoint URL --dry-run
changewise annotate xbd --out text --pipeline jl1 --writer HUB_ID --prompts disaster
changewise annotate scenes --out text --pipeline rsrcc --writer HUB_ID --limit 50
"""
_NOTES = f"{chat_options.MODEL_NOTE}\nTo resume or extend a job, repeat its command."


class Unfinished(ChangewiseError):
    exit_status = 1


def register(commands: Command) -> None:
    summary = "write captions and questions for a dataset that has only masks"
    parser = commands.add_command("annotate", summary, run, _EXAMPLES, _NOTES)
    add_root(parser)
    parser.add_out("a new folder, or a job to resume", required=True)
    add = parser.add_argument
    add("--pipeline", required=True, choices=("rules", "jl1", "rsrcc"), help="rules needs no model")
    chat_options.add_limit(add)
    parser.add_json()
    add = parser.add_argument_group("with jl1 or rsrcc").add_argument
    chat_options.add_role(add, "writer", "a vision-language model")
    chat_options.add_role(add, "judge", "(default: the writer, at the writer's endpoint)")
    add("--prompts", metavar="NAME|DIR", help="disaster, small, or a folder of your own templates")
    add("--dry-run", action="store_true", help="estimate calls and tokens, and write nothing")
    add("--max-calls", type=count, metavar="N", help="stop after N uncached calls")
    chat_options.add_request_flags(add)
    add = parser.add_argument_group("with rsrcc").add_argument
    add("--regions", metavar="RUN", help="find changes with a trained model, in place of labels")
    add("--screener", metavar="MODEL", help=f"(default: {SCREENER})")
    add("--examples", type=path, metavar="FILE", help="scored crops to show the judge")


def run(arguments: argparse.Namespace) -> None:
    options, root, out = _options(arguments), arguments.root.resolve(), arguments.out.resolve()
    if out.is_relative_to(root) or root.is_relative_to(out):
        raise ChangewiseError(f"--out {out} and the data overlap. Choose a folder outside it.")
    overrides = with_layout(root, data_overrides(arguments.overrides))
    config = data_config(overrides, arguments.config_dir)

    from changewise.tools.annotation.job import Annotation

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
    if pipeline == "rules":
        refuse_flags(arguments, _MODEL_FLAGS, "--pipeline jl1 or rsrcc")
    if pipeline != "rsrcc":
        refuse_flags(arguments, ["regions", "screener", "examples"], "--pipeline rsrcc")
    if arguments.prompts == "disaster" and pipeline != "jl1":
        raise ChangewiseError("--prompts disaster goes with --pipeline jl1.")
    if pipeline != "rules" and not arguments.writer:
        raise ChangewiseError(
            f"--pipeline {pipeline} needs a vision-language model. Give --writer MODEL, with "
            "--writer-endpoint URL if a server runs it, or use --pipeline rules."
        )

    from changewise.tools.annotation.job import Options

    models = chat_options.annotation_models(arguments) if arguments.writer else {}
    screener = (arguments.screener or SCREENER) if pipeline == "rsrcc" else None
    plain = ("prompts", "regions", "examples", "limit", "max_calls")
    return Options(pipeline, models, screener=screener, **{k: vars(arguments)[k] for k in plain})


def _print_estimate(estimate: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(estimate)
        return
    from changewise.reports.annotation import estimate_table

    print_tables([estimate_table(estimate)])
