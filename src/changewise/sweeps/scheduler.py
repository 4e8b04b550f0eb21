"""Running changewise commands a few at a time, so that one's failure does not end the rest."""

import logging
import shlex
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any, Protocol

from rich.live import Live
from rich.text import Text

from changewise.console import console
from changewise.errors import ChangewiseError
from changewise.evaluation.saving import METRICS

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_TAIL_BYTES = 8000
_PROMPT = "$ changewise "


class Stopped(ChangewiseError):
    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. The same command continues.")
        self.exit_status = 128 + number


@dataclass(frozen=True)
class Task:
    """`changewise WORDS`, which has succeeded once it has left its scores in `folder`."""

    name: str
    words: list[str]
    folder: Path
    log: Path
    trainer: Mapping[str, Any] = field(default_factory=dict)

    def tail(self) -> list[str]:
        """The last lines that its latest attempt has printed."""
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - _TAIL_BYTES))
            text = file.read().decode(errors="replace").rpartition(_PROMPT)[2]
        return [line.strip() for line in text.splitlines()[1:] if line.strip()]


class Job(Protocol):
    def poll(self) -> str | None:
        """None while it runs, and then how it ended, in words."""

    def stop(self) -> None:
        """Ask it to save and end."""

    def wait(self) -> None:
        """Return once `stop` has taken effect."""


#: Starts a task in one of the numbered places that run side by side.
Launcher = Callable[[Task, int], Job]


def ending(status: int) -> str:
    return f"It was killed by signal {-status}." if status < 0 else f"Its exit status was {status}."


def run_tasks(
    tasks: Sequence[Task], launch: Launcher, parallel: int
) -> Iterator[tuple[Task, str | None]]:
    """Yield each task as it ends, with the cause of its failure or None."""
    waiting = list(enumerate(tasks, 1))
    running: dict[int, tuple[Task, Job]] = {}
    with _stopping(running), Live(console=console, transient=True) as live:
        while waiting or running:
            while waiting and len(running) < parallel:
                number, task = waiting.pop(0)
                log.info("[%d/%d] %s", number, len(tasks), task.name)
                slot = min(set(range(parallel)) - running.keys())
                task.log.parent.mkdir(parents=True, exist_ok=True)
                with task.log.open("a", encoding="utf-8") as file:
                    print(f"{_PROMPT}{shlex.join(task.words)}", file=file)
                running[slot] = task, launch(task, slot)
            for slot, (task, job) in list(running.items()):
                if ended := job.poll():
                    del running[slot]
                    yield task, _failure(task, ended)
            if console.is_terminal:
                lines = ("".join(task.tail()[-1:]) for task, _ in list(running.values())[:8])
                live.update(Text("\n".join(lines), "dim", overflow="ellipsis", no_wrap=True))
            time.sleep(_POLL_SECONDS)


def _failure(task: Task, ended: str) -> str | None:
    if (task.folder / METRICS).exists() and ended == ending(0):
        return None
    lines = task.tail()
    if not (said := list(dropwhile(lambda line: not line.startswith("Error: "), lines))):
        return " ".join([ended, *(f"Last words: {x}" for x in lines[-1:])])
    listed = takewhile(lambda line: line.startswith("- "), said[1:])
    return " ".join([said[0].removeprefix("Error: "), *(x.removeprefix("- ") for x in listed)])


@contextmanager
def _stopping(running: Mapping[int, tuple[Task, Job]]) -> Iterator[None]:
    """Whatever ends the block, the jobs that are running get the chance to save."""

    def stop(number: int, _: object) -> None:
        raise Stopped(number)

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for _, job in running.values():
            job.stop()
        for _, job in running.values():
            job.wait()
