"""`changewise data download`."""

import argparse
import re
import shlex
from pathlib import Path

from changewise.cli.command import Command
from changewise.cli.output import say
from changewise.config.catalogue import CONF, choices
from changewise.config.composition import compose
from changewise.errors import ChangewiseError, suggest

_EXAMPLES = "changewise data download jl1 --out data/jl1"
_NOTES = "To resume, repeat the command. HF_ENDPOINT chooses a mirror."


def register(commands: Command) -> None:
    summary = "download a dataset from the Hugging Face hub, and unpack it"
    parser = commands.add_command("download", summary, run, _EXAMPLES, _NOTES)
    parser.add_argument("name", metavar="NAME", help=f"one of: {', '.join(_on_the_hub())}")
    parser.add_out("(default: $CHANGEWISE_DATA/NAME, where data=NAME looks)")


def run(arguments: argparse.Namespace) -> None:
    from changewise.data_modules.config import DownloadConfig
    from changewise.data_modules.files.download import download

    name = arguments.name.lower().replace("-", "_")
    if name not in choices("data"):
        raise ChangewiseError(f"{arguments.name} is unknown. {suggest(name, choices('data'))}")
    # A config whose root has no default, such as data=folder, must compose too.
    data = compose({"data": name} | ({} if name in _on_the_hub() else {"data.root": "."}))["data"]
    if name not in _on_the_hub():
        raise _elsewhere(name, data["homepage"] if data["name"] == name else None)
    out = arguments.out or Path(data["root"]).expanduser()
    download(DownloadConfig.parse(data["download"], "data.download"), out.resolve())
    say(f"Check it with: changewise data check {shlex.quote(str(out))}")


def _on_the_hub() -> list[str]:
    """Read off the files' text: composing every config would slow the start of every command."""
    texts = {name: (CONF / "data" / f"{name}.yaml").read_text("utf-8") for name in choices("data")}
    return [name for name, text in texts.items() if re.search(r"(?m)^download:(?! *null)", text)]


def _elsewhere(name: str, homepage: str | None) -> ChangewiseError:
    if homepage:
        return ChangewiseError(
            f"{name} is not on the Hugging Face hub. Get it from {homepage}, "
            f"and train with data={name} data.root=DIR."
        )
    return ChangewiseError(f"{name} has nothing to download. These do: {', '.join(_on_the_hub())}.")
