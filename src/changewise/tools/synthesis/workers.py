"""Making pairs on several cores, with results that do not depend on how many."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import cv2

from changewise.errors import ChangewiseError
from changewise.tools.parallel import lazy_map
from changewise.tools.synthesis.generator import Generator
from changewise.tools.synthesis.plan import Plan
from changewise.tools.synthesis.store import Line, Store

#: Starting a process costs about as much as this many pairs.
_PAIRS_A_WORKER = 40
_MAX_WORKERS = 16
_AHEAD = 4

_own: tuple[Generator, Store]


def default_workers(pairs: int) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores, _MAX_WORKERS, pairs // _PAIRS_A_WORKER))


def make_pairs(
    plans: Iterable[Plan], generator: Generator, store: Store, workers: int
) -> Iterator[Line]:
    """Write each plan's pair, and yield their lines in order. `plans` is read lazily."""
    if workers == 1:
        yield from (store.write_pair(generator.make(plan)) for plan in plans)
        return
    # The chat client has threads, which a fork would leave half-copied.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, _start, (generator, store))
    try:
        yield from lazy_map(pool, _make, plans, _AHEAD * workers)
    except BrokenExecutor as error:
        raise ChangewiseError(
            "A worker was killed, perhaps for lack of memory. The same command continues; "
            "try it with fewer --workers."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(generator: Generator, store: Store) -> None:
    global _own
    _own = generator, store
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _make(plan: Plan) -> Line:
    generator, store = _own
    return store.write_pair(generator.make(plan))
