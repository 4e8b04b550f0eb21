"""Taking many pairs through a pipeline at once, and saving each as it is finished."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import takewhile
from typing import Protocol

from changewise.console import console, progress_bar
from changewise.errors import ChangewiseError
from changewise.records import Pair
from changewise.tools.annotation.calls import Call, OutOfCalls, Speakers, Unanswered
from changewise.tools.annotation.texts import Outcome
from changewise.tools.annotation.views import View, Viewer

#: A pair whose call failed all its attempts is tried again once the others are done.
_ROUNDS = 2


class Pipeline(Protocol):
    def annotate(self, view: View, speakers: Speakers) -> Outcome:
        """Its result depends on the view and the replies alone. Several threads call it."""

    def plan(self, view: View) -> list[Call]:
        """The most calls that `annotate` could make."""


def work_through(
    pairs: Sequence[Pair],
    view: Viewer,
    annotate: Callable[[View], Outcome],
    save: Callable[[str, Outcome], None],
    workers: int,
) -> str | None:
    """Gives the reason why any pairs are left unfinished."""
    with progress_bar("Annotating", len(pairs)) as advance:
        work = _Work(save, len(pairs), advance)
        pool = ThreadPoolExecutor(workers, "annotate")
        try:
            for _ in range(_ROUNDS):
                for pair in takewhile(lambda _: not work.cap, pairs):
                    # Files are read in this thread, and only as far ahead as there are workers.
                    try:
                        seen = view(pair)
                    except ChangewiseError as error:  # One damaged file must not hold up the rest.
                        work.failed[pair.id] = error
                        continue
                    task = partial(annotate, seen) if seen else partial(Outcome, skipped=True)
                    work.running[pool.submit(task)] = pair.id
                    work.collect(leaving=workers if workers > 1 else 0)
                work.collect(leaving=0)
                pairs = [pair for pair in pairs if pair.id in work.failed]
        finally:
            # Closing the chat clients is what ends the calls under way.
            pool.shutdown(wait=False, cancel_futures=True)
    reason = work.cap or next(iter(work.failed.values()), None)
    return str(reason) if reason else None


class _Work:
    """The pairs under way and those that failed, by id. `cap` is set once the calls run out."""

    def __init__(
        self, save: Callable[[str, Outcome], None], total: int, advance: Callable[[int], None]
    ) -> None:
        self._save, self._total, self._advance, self._finished = save, total, advance, 0
        self.running: dict[Future[Outcome], str] = {}
        self.failed: dict[str, Exception] = {}
        self.cap: OutOfCalls | None = None

    def collect(self, leaving: int) -> None:
        """Save pairs as they finish, until at most `leaving` are under way."""
        while len(self.running) > leaving:
            for future in wait(self.running, return_when=FIRST_COMPLETED).done:
                pair = self.running.pop(future)
                try:
                    self._save(pair, future.result())
                except OutOfCalls as error:
                    self.cap = error
                except Unanswered as error:
                    self.failed[pair] = error
                else:
                    self.failed.pop(pair, None)
                    self._count()

    def _count(self) -> None:
        self._finished += 1
        self._advance(1)
        # A log file gets no bar, and such a job can run for hours.
        if not console.shows_bars and self._finished % max(1, self._total // 20) == 0:
            console.print(f"Annotated {self._finished:,} of {self._total:,} pairs")
