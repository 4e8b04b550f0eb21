"""`changewise synthesize`."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from changewise.cli import chat_options
from changewise.cli.command import Command, count
from changewise.cli.dataset import add_root, data_config, data_overrides, train_command, with_layout
from changewise.cli.output import format_facts, print_json, say
from changewise.errors import ChangewiseError, require_extra

if TYPE_CHECKING:
    from changewise.tools.synthesis.run import Options

_METHODS = ("knowledge", "random", "copy_paste", "self_training")
_EXAMPLES = """
changewise synthesize data/ombria --out synthetic --count 1000 data.real_fraction=0.05
changewise synthesize data/sztaki --out control --count 500 --method copy_paste --fid
changewise synthesize scenes --out planned --count 200 --planner NAME --planner-endpoint URL
"""
_NOTES = f"""It cuts the change out of ROOT's labelled training pairs, and pastes it into
others of them. To continue a set, repeat its command.
{chat_options.MODEL_NOTE}"""


def register(commands: Command) -> None:
    summary = "make pairs with masks, captions and questions from a few real ones"
    parser = commands.add_command("synthesize", summary, run, _EXAMPLES, _NOTES)
    add_root(parser)
    parser.add_out("a new folder, or one to continue", required=True)
    add = parser.add_argument
    add("--count", type=count, metavar="N", help="how many pairs (default: 1000)")
    add("--method", choices=_METHODS, help="the last three are controls (default: knowledge)")
    add("--teacher", metavar="RUN", help="a trained model, to use the unlabelled pairs too")
    add("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    add("--workers", type=count, metavar="N", help="processes (default: by the number of cores)")
    add(
        "--fid",
        nargs="?",
        const="auto",
        metavar="NETWORK",
        help="also measure FID and KID, with this timm model (default: Inception, or a ResNet)",
    )
    add("--inpainter", metavar="MODEL", help="a diffusers inpainting pipeline paints the change")
    chat_options.add_role(add, "planner", "a vision-language model plans the change")
    chat_options.add_request_flags(add)
    parser.add_json()


def run(arguments: argparse.Namespace) -> None:
    from changewise.tools.synthesis.run import synthesize

    root, out = arguments.root.resolve(), arguments.out.resolve()
    options, typed = _options(arguments), data_overrides(arguments.overrides)
    if out.is_relative_to(root):
        raise ChangewiseError(f"--out {arguments.out} lies within the real data. Choose another.")
    overrides = with_layout(root, typed)
    flags = {"data.synthetic.count": arguments.count, "data.synthetic.method": arguments.method}
    given = {key: str(value) for key, value in flags.items() if value}
    summary = synthesize(data_config(overrides | given, arguments.config_dir), out, options)
    mixing = {"data.synthetic.root": out, "data.synthetic.ratio": 0.5}
    summary["train_command"] = train_command(overrides | mixing, arguments.config_dir)
    (print_json if arguments.json else _print_text)(summary)


def _options(arguments: argparse.Namespace) -> "Options":
    from changewise.tools.synthesis.run import Options

    if arguments.seed < 0:
        raise ChangewiseError(f"--seed {arguments.seed} is negative. Give 0 or more.")
    if (arguments.planner_endpoint or arguments.planner_effort) and not arguments.planner:
        raise ChangewiseError("The planner's flags need the model's name. Add --planner MODEL.")
    if "=" in (arguments.fid or ""):
        raise ChangewiseError(f"--fid took {arguments.fid} for a network. Put --fid last.")
    if arguments.inpainter:
        require_extra("inpaint", "diffusers")
    planner = chat_options.chat_config(arguments, "planner") if arguments.planner else None
    plain = ("seed", "inpainter", "fid", "workers", "teacher")
    return Options(planner=planner, **{name: getattr(arguments, name) for name in plain})


def _print_text(summary: Mapping[str, Any]) -> None:
    from changewise.reports.synthesis import details

    facts = details(summary)
    facts.setdefault("Images", "the same command with --fid measures FID and KID")
    notes = (f"Note: {note}" for note in summary["notes"])
    ending = f"Contact sheet: {summary['report']}", f"Train with: {summary['train_command']}"
    say(format_facts(facts), "", *notes, *ending)
