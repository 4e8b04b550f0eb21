"""The errors that commands print without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class ChangewiseError(Exception):
    """Bad input or usage. The message names the file or key, the cause and the fix."""

    exit_status = 2


class MissingLabels(ChangewiseError):
    """A task has no labels. The data may be sound for the other tasks."""


class SharedError(ChangewiseError):
    """Raised on every rank at once, so that only rank zero needs to report it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Name the choice that a mistyped word most resembles, or else all of them."""
    options = sorted(choices)
    if close := options if len(options) == 1 else get_close_matches(word, options, 1, 0.7):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(options)}."


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise ChangewiseError(
            f'This needs {missing[0]}. In the changewise clone, run: pip install ".[{extra}]"'
        )


def check_format_version(found: object, newest: int, source: object) -> None:
    """Refuse a stored file that a later release wrote, or that has no version."""
    if not isinstance(found, int):
        raise ChangewiseError(f"{source} has no format_version, so changewise did not write it.")
    if found > newest:
        raise ChangewiseError(
            f"{source} has format version {found}, and this release reads up to {newest}. "
            "Upgrade changewise to open it."
        )
