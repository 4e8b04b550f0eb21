"""Starting a job's other ranks on this machine, and ending the job when one of them dies."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from changewise.console import console
from changewise.errors import ChangewiseError

RENDEZVOUS = "CHANGEWISE_RENDEZVOUS"
ADVICE = "Any message of its own is above. A run continues from its last checkpoint with resume=."
#: After one rank has ended, the others get this many seconds to notice by themselves.
_GRACE = 10

Others = dict[int, subprocess.Popen[bytes]]


class RankLost(ChangewiseError):
    exit_status = 1


@contextmanager
def start_others(command: Sequence[str], size: int) -> Iterator[str]:
    """Become rank zero of `size`. Yields where the ranks meet."""
    threads, done = torch.get_num_threads(), threading.Event()
    share = max(1, threads // size)
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        meeting = (Path(folder) / "ranks").as_uri()
        shared = {RENDEZVOUS: meeting, "WORLD_SIZE": str(size), "OMP_NUM_THREADS": str(share)}
        others = {
            rank: subprocess.Popen(
                [sys.executable, "-m", "changewise", *command],
                env={**os.environ, **shared, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                stdout=subprocess.DEVNULL,
            )
            for rank in range(1, size)
        }
        threading.Thread(target=_watch, args=(others, done), daemon=True).start()
        torch.set_num_threads(share)
        try:
            yield meeting
        except RankLost as error:
            done.set()
            _wait_for(others)  # a process closes its connections some time before it ends
            raise (_first_loss(others) or error) from None
        finally:
            done.set()
            torch.set_num_threads(threads)
            _wait_for(others)
            _kill(others)


def _watch(others: Others, done: threading.Event) -> None:
    """End the job if a rank dies while this one waits where no closed connection can wake it."""
    while not done.wait(0.5):
        if (loss := _first_loss(others)) and not done.wait(_GRACE):
            console.print(f"Error: {loss}", style="red")
            _kill(others)
            os._exit(loss.exit_status)


def _first_loss(others: Others) -> RankLost | None:
    """A rank that only followed another out has status 0."""
    for rank, other in others.items():
        if status := other.poll():
            how = f"was killed by {signal.Signals(-status).name}" if status < 0 else "failed"
            hint = ", which often means too little memory" if status == -9 else ""
            loss = RankLost(f"Rank {rank} {how}{hint}. {ADVICE}")
            loss.exit_status = max(1, status)
            return loss
    return None


def _wait_for(others: Others) -> None:
    deadline = time.monotonic() + _GRACE
    for other in others.values():
        with suppress(subprocess.TimeoutExpired):
            other.wait(max(0, deadline - time.monotonic()))


def _kill(others: Others) -> None:
    for other in others.values():
        other.kill()
        other.wait()
