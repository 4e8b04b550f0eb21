"""`changewise synthesize`."""

import argparse
import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from changewise.cli.chat_options import chat_config, count
from changewise.cli.overrides import compose, split_overrides
from changewise.cli.trained import require_extra
from changewise.errors import ChangewiseError

if TYPE_CHECKING:
    from changewise.synthesis.run import Options

_METHODS = ("knowledge", "random", "copy_paste")
_EXAMPLES = """examples:
  changewise synthesize data/ombria --out synthetic --count 1000 data.real_fraction=0.05
  changewise synthesize data/sztaki --out control --count 500 --method copy_paste --fid
  changewise synthesize scenes --out planned --count 200 --planner MODEL --planner-endpoint URL"""


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "synthesize",
        help="make labelled pairs from single images",
        description="Learn from a dataset's labelled training pairs, and put new change on its "
        "first dates. Each pair has a mask, captions and questions. Run it again to continue.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("root", type=Path, metavar="ROOT", help="the real dataset: a folder or a manifest")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="data keys, as in training")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder, or one to continue")
    add("--count", type=count, metavar="N", help="how many pairs (default: 1000)")
    add("--method", choices=_METHODS, help="the last two are controls (default: knowledge)")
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
    add("--planner", metavar="MODEL", help="a vision-language model plans the change")
    add("--planner-endpoint", metavar="URL", help="without it, the planner runs here")
    add("--concurrency", type=count, default=4, metavar="N", help="requests at once (default: 4)")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="an attempt (default: 120)")
    add("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from changewise.cli.data_check import with_layout
    from changewise.data_modules.corpus import parse_data_config
    from changewise.synthesis.run import synthesize

    root, out = (path.expanduser().resolve() for path in (arguments.root, arguments.out))
    options, typed = _options(arguments), split_overrides(arguments.overrides)
    for key in (key for key in typed if key.lstrip("+~").partition(".")[0] != "data"):
        raise ChangewiseError(f"{key} is no data key, so it means nothing here. See --help.")
    if out.is_relative_to(root):
        raise ChangewiseError(f"--out {arguments.out} lies within the real data. Choose another.")
    overrides = with_layout(root, typed)
    flags = {"data.synthetic.count": arguments.count, "data.synthetic.method": arguments.method}
    values = compose(overrides | {key: str(value) for key, value in flags.items() if value})
    summary = synthesize(parse_data_config(values["data"]), out, options)
    mixing = {"data.synthetic.root": out, "data.synthetic.ratio": 0.5}
    words = (key if key[0] == "~" else f"{key}={v}" for key, v in (overrides | mixing).items())
    summary["train_command"] = shlex.join(["changewise", "train", *words])
    print(json.dumps(summary, indent=2) if arguments.json else _as_text(summary))


def _options(arguments: argparse.Namespace) -> "Options":
    from changewise.synthesis.run import Options

    model, endpoint = arguments.planner, arguments.planner_endpoint
    if arguments.seed < 0:
        raise ChangewiseError(f"--seed {arguments.seed} is negative. Give 0 or more.")
    if endpoint and not model:
        raise ChangewiseError("--planner-endpoint needs the model's name. Add --planner MODEL.")
    if "=" in (arguments.fid or ""):
        raise ChangewiseError(f"--fid took {arguments.fid} for a network. Put --fid last.")
    if arguments.inpainter:
        require_extra("inpaint", "diffusers")
    planner = chat_config(arguments, "planner", model, endpoint) if model else None
    return Options(arguments.seed, planner, arguments.inpainter, arguments.fid, arguments.workers)


def _as_text(summary: Mapping[str, Any]) -> str:
    from changewise.reports.synthesis import details

    facts = details(summary)
    facts.setdefault("Images", "the same command with --fid measures FID and KID")
    lines = [f"{name + ':':<10}{value}" for name, value in facts.items()]
    lines += ["", *(f"Note: {note}" for note in summary["notes"])]
    lines += [f"Contact sheet: {summary['report']}", f"Train with: {summary['train_command']}"]
    return "\n".join(lines)
