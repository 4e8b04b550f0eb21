import json
import random
import subprocess
import sys
import time
from collections import Counter

import pytest

PAIRS, WORKERS = 500, 64
FAULTS = (500, "broken"), (503, "busy"), (429, "slow down"), (200, "<html>"), "hang up"


@pytest.mark.slow
def test_a_killed_job_on_a_failing_server_ends_like_an_undisturbed_one(
    model, draw_pairs, tmp_path, monkeypatch
):
    root, rng = draw_pairs(tmp_path / "pairs", PAIRS, side=32), random.Random(0)
    answered, faults = Counter(), []

    def start(name):
        monkeypatch.setenv("CHANGEWISE_CACHE", str(tmp_path / f"{name}-cache"))
        words = [root, "--out", tmp_path / name, "--pipeline=jl1", f"--concurrency={WORKERS}"]
        command = [sys.executable, "-m", "changewise", "annotate", *words, *model.flags]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def fail_a_fifth(body):
        if rng.random() < 0.2:
            faults.append(fault := rng.choice(FAULTS))
            return fault
        answered[json.dumps(body)] += 1
        return model.reply_to(body)

    assert start("calm").wait(300) == 0
    needed, model.answer = len(model.bodies), fail_a_fifth
    with start("rough") as process:
        while process.poll() is None and len(answered) < needed / 2:
            time.sleep(0.05)
        process.kill()
    finished = len(list((tmp_path / "rough" / "work" / "finished").glob("*.json")))
    assert 0.3 * PAIRS < finished < 0.7 * PAIRS
    assert start("rough").wait(300) == 0
    for name in ("manifest.jsonl", "texts.jsonl", "rejected.jsonl"):
        assert (tmp_path / "rough" / name).read_bytes() == (tmp_path / "calm" / name).read_bytes()
    assert len((tmp_path / "rough/manifest.jsonl").read_bytes().splitlines()) == PAIRS
    # Only a reply that was on its way at the kill can have been lost.
    repeated = answered.total() - needed
    assert 0 <= repeated <= WORKERS
    print(f"{needed} calls, {len(faults)} faults, killed at {finished} pairs, {repeated} repeated")
