"""The parser that every command is made of, and the arguments that several of them take."""

import argparse
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

from changewise.config.catalogue import choices
from changewise.errors import ChangewiseError

_WIDTH = 79


class Command(argparse.ArgumentParser):
    """`examples` has a command a line. `groups` are the config groups that it takes choices of."""

    def __init__(self, *, examples: str = "", notes: str = "", **options: Any) -> None:
        # An abbreviation would stop working on the day that a like flag is added.
        super().__init__(
            formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options
        )
        # Before Python 3.14, argparse takes -3.4e38, the usual float nodata, for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")
        self._examples, self._notes = examples, notes
        self.commands: dict[str, Command] = {}
        self.groups: Sequence[str] = ()

    def add_command(
        self,
        name: str,
        summary: str,
        run: Callable[[argparse.Namespace], None] | None = None,
        examples: str = "",
        notes: str = "",
    ) -> "Command":
        """One with no `run` holds further commands, and shows an example of each."""
        about = textwrap.fill(f"{summary[0].upper()}{summary[1:]}.", _WIDTH)
        self.commands[name] = command = self._subparsers_action.add_parser(
            name, help=summary, description=about, examples=examples, notes=notes
        )
        command.set_defaults(run=run)
        return command

    def add_overrides(self, groups: Sequence[str], help: str, metavar: str = "KEY=VALUE") -> None:
        self.groups = groups
        self.add_argument("overrides", nargs="*", default=[], metavar=metavar, help=help)
        self.add_argument(
            "--config-dir", type=path, metavar="DIR", help="a folder with more config choices"
        )

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print the result as JSON")

    def add_out(self, help: str, required: bool = False) -> None:
        self.add_argument("--out", type=path, required=required, metavar="DIR", help=help)

    def add_port(self, default: int) -> None:
        help = f"on 127.0.0.1 only; 0 takes a free one (default: {default})"
        self.add_argument("--port", type=_port, default=default, metavar="N", help=help)

    @property
    def examples(self) -> list[str]:
        own = [line.strip() for line in self._examples.strip().splitlines()]
        return own or [command.examples[0] for command in self.commands.values()]

    def format_help(self) -> str:
        wrap = textwrap.TextWrapper(_WIDTH, subsequent_indent="  ").fill
        groups = [wrap(f"{group}={' | '.join(choices(group))}") for group in self.groups]
        lists = {"examples": self.examples, "config choices": groups}
        parts = [self._notes.strip()] if self._notes else []
        parts += (
            f"{title}:\n" + textwrap.indent("\n".join(lines), "  ")
            for title, lines in lists.items()
            if lines
        )
        return "\n".join([super().format_help(), "\n\n".join(parts), ""])

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Leaves nothing over, so that a mistake is shown with its own command's usage."""
        found, rest = super().parse_known_args(args, namespace)
        # argparse stops collecting overrides at the first flag.
        if unknown := [word for word in rest if word.startswith("-") or not self.groups]:
            self.error(f"{unknown[0]} is not an argument of this command. {self._hint(unknown[0])}")
        if self.groups:
            found.overrides = [*found.overrides, *rest]
        return found, []

    def _hint(self, word: str) -> str:
        name, flags = (
            word.lstrip("-").partition("=")[0],
            re.findall(r"--\S+\b", self.format_usage()),
        )
        if close := get_close_matches(f"--{name}", flags, 1, 0.75):
            return f"Did you mean {close[0]}?"
        return f"If it is a config key, write {name}=VALUE." if self.groups else "See --help."

    @cached_property
    def _subparsers_action(self) -> Any:
        return self.add_subparsers(title="commands", metavar="COMMAND", required=True)


def path(text: str) -> Path:
    """A shell leaves the ~ of --out=~/x alone. Path.expanduser would raise on ~name.tif."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**16:
        raise argparse.ArgumentTypeError(f"{text} is not a port. Give 0 to 65535")
    return int(text)


def config_dir_flag(config_dir: Path | None) -> list[str]:
    """For a command that must compose the same config."""
    return [f"--config-dir={config_dir}"] if config_dir else []


def refuse_flags(arguments: argparse.Namespace, names: Iterable[str], partner: str) -> None:
    """For flags that would do nothing, since their `partner` is not there."""
    for name in names:
        if getattr(arguments, name):
            raise ChangewiseError(f"--{name.replace('_', '-')} goes with {partner}. Remove it.")
