import json
import logging
import multiprocessing
import os
import threading
from pathlib import Path

import pytest

from changewise.reports import comparison_files
from changewise.sweeps import local, scheduler


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(comparison_files, "_PLOTS", {})


@pytest.fixture
def caplog(caplog, monkeypatch):
    """The command line keeps its messages from the root logger, where pytest listens."""
    monkeypatch.setattr(logging.getLogger("changewise"), "propagate", True)
    caplog.set_level(logging.INFO, "changewise")
    return caplog


@pytest.fixture
def sweep(cli, monkeypatch, tmp_path, no_plots):
    """`changewise train -m` with real processes, each of which runs programs/stand_in.py."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    programs = str(Path(__file__).parent / "programs")
    monkeypatch.syspath_prepend(programs)
    monkeypatch.setenv("PYTHONPATH", programs, prepend=os.pathsep)
    monkeypatch.setattr(local, "PROGRAM", "stand_in")
    monkeypatch.setattr(local, "_context", lambda: multiprocessing.get_context("fork"))
    monkeypatch.setattr(scheduler, "_POLL_SECONDS", 0.005)

    def sweep(*words, status=0):
        place = f"run_dir={sweep.folder}"
        printed = cli("train", "-m", "data=generated", place, *words, "--json", status=status)
        return printed if status else json.loads(printed)

    def events(kind):
        path = sweep.folder / "events"
        lines = path.read_text().splitlines() if path.exists() else []
        return [found for found in map(json.loads, lines) if found["event"] == kind]

    sweep.folder, sweep.events = tmp_path / "sweep", events
    return sweep


@pytest.fixture
def when():
    """Act once a condition holds, while the test goes on. Nothing happens after its end."""
    over = threading.Event()

    def watch(condition, action, *arguments):
        while not over.wait(0.02):
            if condition():
                action(*arguments)
                return

    yield lambda *what: threading.Thread(target=watch, args=what).start()
    over.set()
