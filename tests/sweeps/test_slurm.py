"""submitit itself, against the mock Slurm commands in programs/slurm."""

import json
import os
import signal
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from changewise.errors import ChangewiseError
from changewise.sweeps import slurm

pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
SLURM = "hydra/launcher=submitit_slurm"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(__file__).parent / "programs/slurm"), prepend=os.pathsep)
    monkeypatch.setenv("CLUSTER", str(folder := tmp_path / "cluster"))
    # Real jobs have ids of their own, and so ports. Those of tests side by side would collide.
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("MASTER_PORT", str(server.getsockname()[1]))
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    folder.mkdir()
    return folder


@pytest.mark.slow
def test_a_job_outlives_its_sweep_and_saves_before_it_is_requeued(sweep, cluster, when):
    sweep.folder.mkdir()
    (sweep.folder / "hold").touch()
    words = [SLURM, "hydra.launcher.partition=a,b", "+hydra.launcher.additional_parameters.nice=5"]
    when(lambda: sweep.events("started"), os.kill, os.getpid(), signal.SIGINT)
    assert "scancel 1" in sweep(*words, status=130)

    (log,), job = sweep.folder.glob("logs/*.log"), int((cluster / "1.0.pid").read_text())
    when(lambda: log.read_text().count("$ changewise") == 2, os.kill, job, signal.SIGUSR2)
    assert len(sweep(*words)["runs"]) == 1
    assert [len(sweep.events(kind)) for kind in ("started", "saved", "resumed")] == [1, 1, 1]
    (script,) = cluster.glob("*.sh")
    for line in ("--partition=a,b", "--nice=5", "--gpus-per-node=1", "--signal=USR2@120"):
        assert f"#SBATCH {line}\n" in script.read_text()


@pytest.mark.slow
def test_a_job_has_a_task_for_each_device_and_its_failure_is_named(sweep, cluster):
    result = sweep(SLURM, "seed=0,13,-1", "trainer=ddp", "trainer.devices=2", "trainer.num_nodes=3")
    assert len(result["runs"]) == 1
    assert result["failed"][0]["error"] == "There are problems: 13 is unlucky."
    assert "seed=-1 is not valid" in result["failed"][1]["error"]
    assert len(list(cluster.glob("*.sh"))) == 2
    for line in ("--nodes=3", "--ntasks-per-node=2", "--gpus-per-node=2", "--cpus-per-task=4"):
        assert f"#SBATCH {line}\n" in (cluster / "1.sh").read_text()


@pytest.mark.slow
def test_the_tasks_of_a_job_train_one_trial_as_its_ranks(cli, quick, cluster, tmp_path, no_plots):
    words = [
        *quick,
        "trainer=ddp",
        "trainer.devices=2",
        "trainer.max_steps=2",
        "callbacks=lr_monitor",
    ]
    words += ["loss.weights.caption=0", "loss.weights.qa=0", f"run_dir={tmp_path / 'sweep'}"]
    (run,) = json.loads(cli("train", "-m", SLURM, *words, "--json"))["runs"]
    assert (run["steps"], run["devices"]) == (2, 2)


@pytest.mark.slow
def test_submitit_local_runs_the_trials(sweep):
    result = sweep("hydra/launcher=submitit_local", "seed=0,13", "sweep.parallel=2")
    assert [len(result[key]) for key in ("runs", "failed")] == [1, 1]


@pytest.mark.parametrize(
    "typed", [{"tasks_per_node": 4}, {"gpus_per_node": 4}, {"gres": "gpu:a100:4"}]
)
def test_the_launcher_and_the_trainer_must_agree_on_the_size(tmp_path, typed):
    resources = slurm.Submitit("submitit_slurm", typed, tmp_path, None).resources
    trainer = {"accelerator": "auto", "num_nodes": 1}
    assert resources(trainer | {"devices": "auto"}) == resources(trainer | {"devices": 4})
    with pytest.raises(ChangewiseError, match=r"set trainer\.devices=4"):
        resources(trainer | {"devices": 1})


@pytest.mark.parametrize(
    ("typed", "memory"),
    [({}, 128), ({"mem_per_gpu": "20G"}, None), ({"additional_parameters": {"mem": 0}}, None)],
)
def test_a_job_asks_for_memory_and_for_its_gpus_together(tmp_path, typed, memory):
    launcher = slurm.Submitit("submitit_slurm", typed | {"gpus_per_task": 1}, tmp_path, None)
    trainer = {"accelerator": "auto", "num_nodes": 1, "devices": 4}
    asked = launcher.values | launcher.resources(trainer)
    assert (asked["mem_gb"], asked["gpus_per_node"], asked["gpus_per_task"]) == (memory, 4, None)


def test_a_job_that_sacct_does_not_know_is_looked_for_in_the_queue(cluster):
    job = SimpleNamespace(job_id="1", state="UNKNOWN", done=lambda force_check: False)
    assert not slurm._is_live(job)
    (cluster / "1.sh").touch()
    assert slurm._is_live(job)


@pytest.mark.parametrize("ending", ["exit 143", "kill $$"])
def test_a_preempted_job_gives_no_result_and_waits_for_slurm(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(signal, "pause", lambda: sys.exit("killed by Slurm"))
    words = ["sh", "-c", ending]
    assert slurm.Command(words, tmp_path / "log", {}, on_slurm=False)() in (143, -15)
    with pytest.raises(SystemExit):
        slurm.Command(words, tmp_path / "log", {}, on_slurm=True)()


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("hydra.launcher.partiton=a", "Did you mean partition?"),
        ("hydra.launcher.timeout_min=long", "timeout_min=long is not valid"),
        ("trainer=ddp", "Set trainer.devices"),
        ("trainer.precision=fp99", "fp99 is not valid"),
        ("seed=-1,-2", "seed=-1 is not valid"),
        ("hydra.launcher.nodes=2", "set trainer.num_nodes=2"),
        ("seed=0", "can run sbatch"),
    ],
)
def test_a_mistake_gets_one_clear_message(sweep, monkeypatch, tmp_path, word, expected):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert expected in sweep(SLURM, word, status=2)
