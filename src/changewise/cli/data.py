"""`changewise data`."""

import argparse

from changewise.cli import data_check, data_download
from changewise.cli.command import Command
from changewise.cli.dataset import train_command
from changewise.cli.output import say

_EXAMPLES = "changewise data generate --out scenes --size 512 --train 200 --test 50"


def register(commands: Command) -> None:
    data = commands.add_command("data", "check, download or generate a dataset")
    data_check.register(data)
    data_download.register(data)
    summary = "draw scenes with masks, captions and questions, in JL1's layout"
    parser = data.add_command("generate", summary, _generate, _EXAMPLES)
    parser.add_out("a new folder", required=True)
    add = parser.add_argument
    add("--train", type=int, default=400, metavar="N", help="training pairs (default: 400)")
    add("--test", type=int, default=100, metavar="N", help="test pairs (default: 100)")
    add("--size", type=int, default=512, metavar="PX", help="an image's side (default: 512)")
    add("--seed", type=int, default=0, metavar="N", help="(default: 0)")


def _generate(arguments: argparse.Namespace) -> None:
    from changewise.data_modules.generated import write_scenes

    options = {name: getattr(arguments, name) for name in ("train", "test", "size", "seed")}
    write_scenes(arguments.out, **options)
    say(f"Train with: {train_command({'data': 'jl1', 'data.root': arguments.out})}")
