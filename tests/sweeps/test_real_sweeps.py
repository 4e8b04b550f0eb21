"""Whole sweeps that really train, on tiny models."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
import yaml

pytestmark = pytest.mark.slow


def second_is_halfway(folder):
    """Whether one trial has finished, and the next has saved after its first validation."""
    saved = [
        weights.parents[1]
        for weights in folder.glob("*/model/*.safetensors")
        if (weights.parents[1] / "checkpoints/last.ckpt").stat().st_mtime > weights.stat().st_mtime
    ]
    return len(saved) == 2


def scores_in(folder):
    """The Markdown tables, but for the timed one."""
    parts = (folder / "comparison.md").read_text(encoding="utf-8").split("### ")[1:]
    return [part for part in parts if not part.startswith("Cost")]


def test_a_killed_sweep_ends_in_the_table_of_an_undisturbed_one(cli, quick, tmp_path, when):
    words = ["train", "-m", *quick, "trainer.max_steps=9", "evaluation.meteor=false"]
    words += ["loss.weights.caption=0", "loss.weights.qa=0,1"]
    killed, calm = tmp_path / "killed", tmp_path / "calm"
    command = [sys.executable, "-m", "changewise", *words, f"run_dir={killed}"]
    with subprocess.Popen(command, start_new_session=True) as process:
        when(lambda: second_is_halfway(killed), os.killpg, process.pid, signal.SIGKILL)
    finished = {path: path.stat().st_mtime_ns for path in killed.glob("*/metrics.json")}
    assert len(finished) == 1

    result = json.loads(cli(*words, f"run_dir={killed}", "--json"))
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert any("resuming at step" in log.read_text() for log in killed.glob("logs/*.log"))
    assert result["failed"] == []

    cli(*words, f"run_dir={calm}")
    assert "weights 1:0:1 | random weights | 1 |" in scores_in(calm)[0]
    assert scores_in(killed) == scores_in(calm)

    # The overrides on offer are those of the winner's own config.
    pasted = yaml.safe_load(
        cli("train", *shlex.split(result["winner"]["overrides"]), "--cfg", "job")
    )
    assert pasted["loss"]["weights"] == {"mask": 1, "caption": 0, "qa": 1}

    tested = json.loads(cli("compare", killed, "--split", "test", "--json"))
    assert {run["split"] for run in tested["runs"]} == {"test"}
    for before, after in zip(result["settings"], tested["settings"], strict=True):
        assert after["metrics"] != before["metrics"]
        assert after["objective"] == before["objective"]
    assert any(setting["objective"] for setting in tested["settings"])
    assert (killed / "test" / "comparison.tex").exists()


def test_every_baseline_ends_in_the_table_and_wandb_has_a_run_a_trial(
    cli, quick, tmp_path, no_plots
):
    from wandb.proto.wandb_internal_pb2 import RunRecord

    words = [word for word in quick if not word.startswith("model")]
    words += ["sweep=baselines_tiny", "seed=0", "trainer.max_steps=1", f"run_dir={tmp_path}"]
    words += ["sweep.settings=['model.caption.max_tokens=4 model.qa.max_tokens=2']"]
    words += ["evaluation.meteor=false", "evaluation.resamples=0"]
    # wandb takes seconds to start, so only two trials log to it. The next command keeps them.
    cli(
        "train", *words, "model=tiny,fc_siam_diff_tiny", "logger=wandb", "logger.wandb.mode=offline"
    )
    result = json.loads(cli("train", *words, "--json"))
    assert result["failed"] == []
    assert [run["steps"] for run in result["runs"]] == [1] * 7
    assert all(run["parameters"] and run["gmacs"] for run in result["runs"])
    runs = list(tmp_path.glob("*/wandb/offline-run-*/run-*.wandb"))
    assert (
        len({run.name for run in runs}) == len({run.parents[2] for run in runs}) == len(runs) == 2
    )
    group = RunRecord(run_group=tmp_path.name).SerializeToString()
    assert all(group in run.read_bytes() for run in runs)


def test_a_search_on_two_ranks_stops_and_continues(cli, quick, tmp_path, when, no_plots):
    words = ["train", *quick, "trainer=ddp", "trainer.devices=2", "trainer.max_steps=12"]
    words += ["loss.weights.caption=0", "loss.weights.qa=0", f"run_dir={tmp_path}"]
    words += ["sweep.search=2", "optimizer.lr.heads=tag(log,interval(1e-4,1e-2))"]
    when(lambda: second_is_halfway(tmp_path), os.kill, os.getpid(), signal.SIGTERM)
    cli(*words, status=143)
    proposed = json.loads((tmp_path / "sweep.json").read_text())["proposals"]

    # Ranks that were given different configs would refuse to train.
    result = json.loads(cli(*words, "--json"))
    assert [(run["steps"], run["devices"]) for run in result["runs"]] == [(12, 2)] * 2
    assert len(list(tmp_path.glob("*/metrics.json"))) == 2
    assert json.loads((tmp_path / "sweep.json").read_text())["proposals"] == proposed
    assert sum("resuming at step" in log.read_text() for log in tmp_path.glob("logs/*.log")) == 1
