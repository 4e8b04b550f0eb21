"""submitit itself, against the mock Slurm commands in programs/slurm."""

import os
import signal
from pathlib import Path

import pytest

pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
SLURM = "hydra/launcher=submitit_slurm"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(__file__).parent / "programs/slurm"), prepend=os.pathsep)
    monkeypatch.setenv("CLUSTER", str(folder := tmp_path / "cluster"))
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
    result = sweep(SLURM, "seed=0,13", "trainer=ddp", "trainer.devices=2", "trainer.num_nodes=3")
    assert len(result["runs"]) == 1
    assert result["failed"][0]["error"] == "13 is unlucky."
    for line in ("--nodes=3", "--ntasks-per-node=2", "--gpus-per-node=2"):
        assert f"#SBATCH {line}\n" in (cluster / "1.sh").read_text()


@pytest.mark.slow
def test_submitit_local_runs_the_trials(sweep):
    result = sweep("hydra/launcher=submitit_local", "seed=0,13", "sweep.parallel=2")
    assert [len(result[key]) for key in ("runs", "failed")] == [1, 1]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("hydra.launcher.partiton=a", "Did you mean partition?"),
        ("hydra.launcher.timeout_min=long", "timeout_min=long is not valid"),
        ("trainer=ddp", "Set trainer.devices"),
        ("seed=0", "can run sbatch"),
    ],
)
def test_a_mistake_gets_one_clear_message(sweep, monkeypatch, tmp_path, word, expected):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert expected in sweep(SLURM, word, status=2)
