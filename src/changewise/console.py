"""Messages and progress, on standard error so that standard output stays machine-readable."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import length_hint
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

T = TypeVar("T")

_SEQUENCES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
#: Control codes but the newline, and the lone surrogates that no stream can encode.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class PlainConsole(Console):
    """Every string is shown as text, in a message and in a table's cell alike."""

    #: Set on every rank but zero, whose bars would draw over each other.
    is_silent = False

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)

    @property
    def shows_bars(self) -> bool:
        return self.is_terminal and not self.is_silent


console = PlainConsole(stderr=True, soft_wrap=True)


def printable(text: str) -> str:
    """Without the codes that a terminal would act on. Data and models can hold any bytes."""
    return _UNPRINTABLE.sub(" ", _SEQUENCES.sub("", text))


def counted(number: int, noun: str) -> str:
    """As in "1 pair" and "2,000 pairs"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


class ConsoleHandler(logging.Handler):
    """Prints log records above any live progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            console.print(f"Warning: {record.getMessage()}", style="yellow")
        else:
            console.print(record.getMessage())


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal while the block runs. Yields the function that advances it."""
    with Progress(console=console, transient=True, disable=not console.shows_bars) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate under a progress bar."""
    with progress_bar(description, total or length_hint(items) or None) as advance:
        for item in items:
            yield item
            advance(1)
