"""The scheduler and the search, with real processes that stand in for training."""

import json
import os
import signal
import subprocess
import sys
import threading

import pytest
from filelock import FileLock

from changewise.errors import ChangewiseError
from changewise.sweeps import local, run, search
from changewise.sweeps.axes import Interval

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def test_a_failed_trial_is_named_and_only_it_runs_again(sweep, cli):
    result = sweep("seed=0,13,1")
    (failed,) = result["failed"]
    assert "seed_13" in failed["path"]
    assert failed["error"] == "There are problems: 13 is unlucky."
    assert [setting["seeds"] for setting in result["settings"]] == [[0, 1]]
    assert "13 is unlucky." in (sweep.folder / "comparison.md").read_text()
    assert json.loads(cli("compare", sweep.folder, "--json"))["failed"] == [failed]

    assert sweep("seed=0,13,1") == result
    assert [event["trial"][:7] for event in sweep.events("started")[3:]] == ["seed_13"]


def test_trials_of_an_earlier_command_are_not_hidden(sweep, cli):
    sweep("seed=0")
    (note,) = sweep("seed=1")["notes"]
    assert note.endswith(f"(1). To include them, run: changewise compare {sweep.folder}/*-*/")
    assert json.loads(cli("compare", sweep.folder, "--json"))["notes"] == [note]
    assert len(json.loads(cli("compare", *sweep.folder.glob("*-*/"), "--json"))["runs"]) == 2


def test_a_sweep_with_no_result_is_an_error(sweep):
    assert "Every trial failed" in sweep("seed=13", status=2)


def test_sigterm_lets_running_trials_save_and_the_same_command_resumes_them(sweep, when):
    sweep.folder.mkdir()
    (sweep.folder / "hold").touch()
    when(lambda: len(sweep.events("started")) == 2, os.kill, os.getpid(), signal.SIGTERM)
    assert "same command continues" in sweep("seed=0,1,2", "sweep.parallel=2", status=143)
    assert len(sweep.events("saved")) == 2

    (sweep.folder / "hold").unlink()
    assert len(sweep("seed=0,1,2")["runs"]) == 3
    assert len(sweep.events("resumed")) == 2


@pytest.mark.slow
def test_the_trial_of_a_sweep_that_is_killed_outright_saves_and_ends(sweep, when):
    """The trial is spawned here, as on a machine with GPUs."""
    program = (
        "import sys; from changewise import cli; from changewise.sweeps import local;"
        "local.PROGRAM, local.shutil.which = 'stand_in', lambda _: 'true'; cli.main(sys.argv[1:])"
    )
    sweep.folder.mkdir()
    (sweep.folder / "hold").touch()
    words = ["train", "-m", "data=generated", f"run_dir={sweep.folder}"]
    process = subprocess.Popen([sys.executable, "-c", program, *words])
    when(lambda: sweep.events("started"), process.kill)
    assert process.wait() == -signal.SIGKILL
    saved = threading.Event()
    when(lambda: sweep.events("saved"), saved.set)
    assert saved.wait(30)


def test_trials_side_by_side_get_gpus_of_their_own(sweep, monkeypatch):
    monkeypatch.setattr(local, "visible_gpus", lambda: ["4", "5", "6", "7"])
    sweep("seed=0,1", "sweep.parallel=2", "trainer.devices=2")
    assert sorted(event["gpus"] for event in sweep.events("started")) == ["4,5", "6,7"]


def test_trials_do_not_share_gpus_unawares(monkeypatch, caplog):
    def warns(*counts):
        caplog.clear()
        local.check_gpus([{"accelerator": "auto", "devices": count} for count in counts], 2)
        return "share GPUs" in caplog.text

    monkeypatch.setattr(local, "visible_gpus", lambda: list("0123"))
    assert [warns(2), warns(3), warns(1, 2)] == [False, True, True]
    with pytest.raises(ChangewiseError, match=r"Set trainer\.devices=2"):
        warns("auto")
    with pytest.raises(ChangewiseError, match="would give them unequal work"):
        local.check_gpus([{"accelerator": "auto", "devices": 3, "max_time": "0:0:9:0"}], 2)


def test_a_folder_holds_one_sweep_at_a_time_and_is_no_run(sweep):
    with FileLock(sweep.folder / ".sweep.lock"):
        assert "Another sweep" in sweep("seed=0", status=2)
    (sweep.folder / "config.yaml").touch()
    assert "a run's own folder" in sweep("seed=0", status=2)


def test_a_search_in_two_sittings_is_the_search_in_one(sweep, tmp_path):
    words = ["sweep=loss_search", "seed=0", "loss.weights.qa=0"]
    whole = sweep(*words, "sweep.search=7")
    assert [setting["setting"] for setting in whole["settings"][:2]] == [
        "mask only",
        "caption only",
    ]
    sweep.folder = tmp_path / "in parts"
    sweep(*words, "sweep.search=3")
    assert sweep(*words, "sweep.search=7")["settings"] == whole["settings"]
    assert len(sweep.events("started")) == len(whole["runs"]) == 2 + 7


def test_a_search_tries_each_setting_once_and_a_failed_seed_fails_it(sweep, monkeypatch):
    told = []

    def listen(space, taken, results):
        told[:] = results
        return search.propose(space, taken, results)

    monkeypatch.setattr(run, "propose", listen)
    sweep("sweep.search=9", "seed=0,13", "model.width=int(interval(32,33))")
    assert sorted((s["model.width"], objective) for s, objective in told) == [("32", 0), ("33", 0)]


def test_a_search_passes_over_an_invalid_proposal(sweep):
    words = (
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=5",
        "loss.mask_warmup=int(interval(0,1))",
    )
    assert len(sweep(*words)["runs"]) == 1
    (proposals,) = json.loads((sweep.folder / "sweep.json").read_text())["proposals"].values()
    assert len(proposals) == 2


@pytest.mark.parametrize(
    "edit", [{"+callbacks.x._target_": "pytorch_lightning.callbacks.Timer"}, {"loss.dice": "9"}]
)
def test_a_search_takes_no_other_overrides_from_its_record(sweep, edit):
    words = "sweep.search=1", "loss.dice=interval(0,2)"
    sweep(*words)
    record = json.loads((path := sweep.folder / "sweep.json").read_text())
    ((proposal,),) = record["proposals"].values()
    proposal |= edit
    path.write_text(json.dumps(record))
    assert "cannot have made" in sweep(*words, status=2)


def test_a_search_climbs():
    space, results = {"x": Interval(0.0, 10.0, False), "kind": ["good", "bad"]}, []
    for _ in range(30):
        setting = search.propose(space, [setting for setting, _ in results], results)
        results.append((setting, -abs(float(setting["x"]) - 8) - 5 * (setting["kind"] == "bad")))
    # Random proposals average -5.9.
    assert sum(value for _, value in results[-15:]) / 15 > -3.5


def test_a_missing_extra_gives_its_install_command(sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.setitem(sys.modules, "hydra_plugins.hydra_submitit_launcher", None)
    assert 'pip install ".[search]"' in sweep("sweep=loss_search", status=2)
    assert 'pip install ".[slurm]"' in sweep("hydra/launcher=submitit_slurm", status=2)
