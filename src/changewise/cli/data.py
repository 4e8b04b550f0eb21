"""`changewise data`."""

import argparse
from pathlib import Path
from typing import Any

from changewise.cli import data_check, data_download


def register(commands: Any) -> None:
    data = commands.add_parser("data", help="work with datasets")
    actions = data.add_subparsers(title="commands", metavar="COMMAND", required=True)
    data_check.register(actions)
    data_download.register(actions)
    parser = actions.add_parser(
        "generate",
        help="write generated scenes in JL1's layout",
        description="Write generated scenes, with masks, captions and questions, in JL1's layout.",
        epilog="example: changewise data generate --out scenes --size 512 --train 200 --test 50",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--train", type=int, default=400, metavar="N", help="pairs (400)")
    parser.add_argument("--test", type=int, default=100, metavar="N", help="pairs (100)")
    parser.add_argument("--size", type=int, default=512, metavar="PX", help="a side (512)")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.set_defaults(run=generate)


def generate(arguments: argparse.Namespace) -> None:
    from changewise.data_modules.generated import write_scenes

    options = {name: getattr(arguments, name) for name in ("train", "test", "size", "seed")}
    write_scenes(arguments.out.expanduser(), **options)
    print(f"Train on them with: changewise train data=jl1 data.root={arguments.out}")
