"""Taking many pairs through a pipeline at once, and saving each as it is finished."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Protocol

from changewise.annotation.calls import Call, OutOfCalls, Speakers, Unanswered
from changewise.annotation.texts import Outcome
from changewise.annotation.views import View, Viewer
from changewise.console import console, progress_bar
from changewise.errors import ChangewiseError
from changewise.records import Pair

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
    pool, total, finished = ThreadPoolExecutor(workers, "annotate"), len(pairs), 0
    running: dict[Future[Outcome], Pair] = {}
    failed: dict[str, Exception] = {}

    def collect(room: int) -> None:
        nonlocal finished
        while len(running) > room:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pair = running.pop(future)
                try:
                    save(pair.id, future.result())
                except Unanswered as error:
                    failed[pair.id] = error
                    continue
                failed.pop(pair.id, None)
                finished += 1
                advance(1)
                # A log file gets no bar, and such a job can run for hours.
                if not console.shows_bars and finished % max(1, total // 20) == 0:
                    console.print(f"Annotated {finished:,} of {total:,} pairs")

    def cap() -> Exception | None:
        return next((error for error in failed.values() if isinstance(error, OutOfCalls)), None)

    try:
        with progress_bar("Annotating", total) as advance:
            for _ in range(_ROUNDS):
                for pair in pairs:
                    if cap():
                        break
                    # Files are read in this thread, and only as far ahead as there are workers.
                    try:
                        seen = view(pair)
                    except ChangewiseError as error:  # One damaged file must not hold up the rest.
                        failed[pair.id] = error
                        continue
                    work = (
                        pool.submit(annotate, seen) if seen else pool.submit(Outcome, skipped=True)
                    )
                    running[work] = pair
                    collect(workers if workers > 1 else 0)
                collect(0)
                pairs = [pair for pair in pairs if pair.id in failed]
    finally:
        # Closing the chat clients is what ends the calls under way.
        pool.shutdown(wait=False, cancel_futures=True)
    reason = cap() or next(iter(failed.values()), None)
    return str(reason) if reason else None
