"""On one machine, each trial runs in a fresh process, with GPUs or cores of its own.

Each of `sweep.parallel` trials gets the next `trainer.devices` of the visible GPUs, so that key
must be a number. With too few GPUs, or with trials of different sizes, trials share them. That
distorts their measured speeds, and is refused under `trainer.max_time`. On Linux with no GPU,
trials are forked from one process that has imported torch.
"""

import logging
import multiprocessing
import os
import runpy
import shutil
import signal
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from changewise.distributed import gpus as driver
from changewise.errors import ChangewiseError
from changewise.storage.run_folder import RunFolder
from changewise.sweeps.scheduler import Task, ending

log = logging.getLogger(__name__)

PROGRAM = "changewise"
#: Imported once, by the process that all trials are forked from.
_PRELOAD = [
    "changewise.training.run", "changewise.models.architectures.joint", "timm", "peft",
    "transformers.modeling_utils", "matplotlib.figure", "torch._dynamo",
]  # fmt: skip


def _context() -> Any:
    """Forking saves each trial its imports. GPU drivers do not survive it, so they get spawn."""
    if sys.platform != "linux" or any(map(shutil.which, ("nvidia-smi", "rocm-smi"))):
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(_PRELOAD)
    # The server inherits this, or Ctrl-C during its imports would print a traceback.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, handler)
    return multiprocessing.get_context("forkserver")


def visible_gpus() -> list[str]:
    import torch

    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def check_gpus(trainers: Sequence[Mapping[str, Any]], parallel: int) -> None:
    """Refuse trials side by side that each take every GPU, and warn of those that share some."""
    counts = {t["devices"] for t in trainers if t["accelerator"] != "cpu"}
    if counts and driver.cards():  # Here, since a trial's own warning would go to its log.
        driver.check("auto", wants_several=parallel > 1 or counts != {1})
    if parallel == 1 or not counts or not (gpus := len(visible_gpus())):
        return
    if "auto" in counts:
        raise ChangewiseError(
            f"trainer.devices=auto gives each of sweep.parallel={parallel} trials every GPU. "
            f"Set trainer.devices={max(1, gpus // parallel)}."
        )
    if len(counts) > 1 or parallel * max(counts) > gpus:
        listed = ",".join(map(str, sorted(counts)))
        shared = (
            f"With sweep.parallel={parallel}, trainer.devices={listed} and {gpus} visible, "
            "trials share GPUs"
        )
        if any(trainer.get("max_time") for trainer in trainers):
            raise ChangewiseError(
                f"{shared}, so trainer.max_time would give them unequal work. Lower "
                "sweep.parallel, or limit them with trainer.max_steps."
            )
        log.warning("%s. That skews their measured speeds, and leaves their scores alone.", shared)


def share_of_machine(trainer: Mapping[str, Any], slot: int, parallel: int) -> dict[str, str]:
    """The variables that keep one of `parallel` tasks out of the others' way."""
    if parallel == 1:
        return {}
    gpus = [] if trainer["accelerator"] == "cpu" else visible_gpus()
    devices = (len(gpus) or 1) if trainer["devices"] == "auto" else trainer["devices"]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = str(max(1, cores // (parallel * devices)))
    share = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", threads)}
    if gpus:
        own = dict.fromkeys(gpus[(slot * devices + i) % len(gpus)] for i in range(devices))
        share["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    return share


class LocalJob:
    def __init__(self, task: Task, slot: int, parallel: int = 1) -> None:
        environment = {**os.environ, **share_of_machine(task.trainer, slot, parallel)}
        work = PROGRAM, task, environment
        self.process = _context().Process(target=_run, name=task.name, args=work)
        self.process.start()

    def poll(self) -> str | None:
        return None if self.process.exitcode is None else ending(self.process.exitcode)

    def stop(self) -> None:
        log.info("Stopping %s", self.process.name)
        self.process.terminate()

    def wait(self) -> None:
        self.process.join()


def _run(program: str, task: Task, environment: dict[str, str]) -> None:
    """Become `python -m changewise WORDS >> LOG`, which is how Lightning starts further ranks."""
    with task.log.open("ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.stdout = sys.stderr = os.fdopen(2, "w", 1, "utf-8", closefd=False)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    multiprocessing.set_start_method(None, force=True)
    # A preloaded torch has read that variable already.
    if "torch" in sys.modules and environment.get("OMP_NUM_THREADS", "").isdigit():
        sys.modules["torch"].set_num_threads(int(environment["OMP_NUM_THREADS"]))
    threading.Thread(target=_end_with_sweep, daemon=True).start()
    if task.words[0] == "train":
        _wait_until_free(RunFolder(task.folder))
    sys.argv = [program, *task.words]
    runpy.run_module(program, run_name="__main__", alter_sys=True)


def _end_with_sweep() -> None:
    """Save and stop if the sweep is killed outright."""
    if sweep := multiprocessing.parent_process():
        sweep.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _wait_until_free(run: RunFolder) -> None:
    """The trial of a killed sweep may still be saving."""
    while True:
        with suppress(ChangewiseError), run.exclusively():
            return
        print(f"Waiting for another process to leave {run.path}.")
        time.sleep(2)
