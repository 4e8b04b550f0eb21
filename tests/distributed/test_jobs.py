"""Real processes on the CPU, each against the same run in one process."""

import json
import math
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

import changewise
from changewise.cli import main
from changewise.distributed import ranks
from changewise.distributed.launch import placement
from changewise.storage.checkpoint import read_checkpoint
from changewise.storage.run_folder import read_history

TWO = ["trainer=ddp", "trainer.devices=2"]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Pairs of two sizes, each with a mask or with text, so that ranks often lack a task."""
    root, rng, entries = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0), []
    for i, split in enumerate(["train"] * 8 + ["val"] * 5 + ["test"] * 5):
        side = 48 if i % 3 == 0 else 32
        entry = {"id": f"pair{i}", "split": split}
        for name in ("before", "after"):
            entry[name] = f"{name}{i}.png"
            Image.fromarray(rng.integers(256, size=(side, side, 3), dtype="u1")).save(
                root / entry[name]
            )
        if i % 2:
            entry["mask"] = f"mask{i}.png"
            Image.fromarray(rng.random((side, side)) > 0.6).save(root / entry["mask"])
        else:
            entry["captions"] = [
                "A road " + "and a house " * n + "appear." for n in range(1 + i % 3)
            ]
            entry["questions"] = [{"text": "Is there a road?", "answer": "Yes" + ", yes" * i}] * (
                1 + i % 4
            )
        entries.append(entry)
    (root / "manifest.jsonl").write_text("\n".join(map(json.dumps, entries)))
    return [
        "model=tiny", "model.caption.dropout=0", "model.caption.max_tokens=12",
        "model.qa.max_tokens=6", "data=folder", f"data.root={root}", "data.num_workers=0",
        "data.eval_batch_size=2", "data.batch_size=1", "trainer.global_batch=3",
        "trainer.accelerator=cpu", "trainer.precision=fp32", "trainer.max_steps=8",
        "trainer.log_every_n_steps=1", "trainer.val_every_n_steps=4", "evaluation.resamples=0",
        "evaluation.meteor=false", "data.augment.crop_steps=0", "data.text.masks=0",
        "data.text.denials=0",
        # With the weights held still, Adam's moments record every step's gradient.
        "optimizer.lr={heads:0,adapters:0,backbones:0,llm:0,reader:0}",
    ]  # fmt: skip


@pytest.fixture(scope="module")
def alone(mixed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "alone"
    assert main(["train", *mixed, f"run_dir={folder}"]) == 0
    return folder


def last(folder):
    return read_checkpoint(folder / "checkpoints" / "last.ckpt")


def assert_same_training(folder, other):
    moments = [last(run)["optimizer_states"][0]["state"] for run in (folder, other)]
    assert float(torch.nn.utils.get_total_norm(x["exp_avg"] for x in moments[0].values())) > 0.05
    torch.testing.assert_close(*moments, atol=1e-6, rtol=1e-3)
    for row, expected in zip(
        *(read_history(run / "log.csv") for run in (folder, other)), strict=True
    ):
        assert {**row, "seconds": 0} == pytest.approx({**expected, "seconds": 0}, rel=1e-4)
    scores = [json.loads((run / "metrics.json").read_text())["metrics"] for run in (folder, other)]
    assert scores[0] == scores[1]


def job(*words, status=0):
    """Lightning starts the other ranks by running this process's command line again."""
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-m", "changewise", *map(str, words)]
    environment = {**os.environ, "PYTHONPATH": path}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done.stderr if status else done.stdout


def probe(name, /, **arguments):
    given = "".join(f",{key}:{value}" for key, value in arguments.items())
    return f"+callbacks.{name.lower()}={{_target_:probes.{name}{given}}}"


def recorded(folder):
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.slow
def test_two_ranks_have_the_gradients_and_scores_of_one(mixed, alone, tmp_path):
    job("train", *mixed, *TWO, probe("Record", out=tmp_path), f"run_dir={tmp_path / 'run'}")
    assert_same_training(tmp_path / "run", alone)
    passes = zip(*(rank["passes"] for rank in recorded(tmp_path)), strict=True)
    uneven = [(bool(a[1]) != bool(b[1]), a[2] != b[2]) for a, b in passes]
    assert any(questions for questions, _ in uneven), "one rank lacked a task that the other had"
    assert any(batches for _, batches in uneven), "one rank had an empty pass"


@pytest.mark.slow
def test_ranks_fed_only_masks_and_only_captions_end_with_equal_weights(quick, tmp_path):
    words = ["trainer.max_steps=5", "trainer.log_every_n_steps=1", "trainer.val_every_n_steps=5"]
    words += [probe("Lopsided"), probe("Record", out=tmp_path), "loss.log_gradients=true"]
    job("train", *quick, *TWO, *words, f"run_dir={tmp_path / 'run'}")
    rows = read_history(tmp_path / "run" / "log.csv")
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5]
    assert all(0 < row[f"train/{task}"] < math.inf for row in rows for task in ("mask", "caption"))
    assert all(row["train/grad_norm/caption"] > 0 for row in rows)
    weights = [rank["weights"] for rank in recorded(tmp_path)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert all(x.any() for name, x in weights[0].items() if "encoder" in name and "lora_B" in name)


@pytest.mark.slow
def test_fsdp_trains_saves_and_resumes_on_any_number(cli, mixed, alone, tmp_path):
    probes = [probe("CheckSharding"), probe("Signal", step=3, name="SIGTERM")]
    words = ["train", *mixed, "trainer=fsdp", "trainer.devices=2", "data.batch_size=2", *probes]
    run = tmp_path / "run"
    words += ["trainer.gradient_checkpointing=true", f"run_dir={run}"]
    assert job(*words, status=143).count("Stopped by SIGTERM") == 1
    assert last(run)["global_step"] == 3
    copy = shutil.copytree(run, tmp_path / "copy")
    job(*words, f"resume={run}")
    assert_same_training(run, alone)
    cli("train", f"resume={copy}", "trainer=auto", "~callbacks.signal", "~callbacks.checksharding")
    assert_same_training(copy, alone)


@pytest.mark.slow
def test_fsdp_lets_the_language_model_write_captions_too(cli, mixed, tmp_path):
    words = ["train", *mixed, "model.caption.writer=llm", "trainer.max_steps=4"]
    cli(*words, f"run_dir={tmp_path / 'one'}")
    job(*words, "trainer=fsdp", "trainer.devices=2", f"run_dir={tmp_path / 'two'}")
    assert_same_training(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_a_plain_trainer_on_two_ranks_has_the_gradients_of_one(mixed, alone, tmp_path):
    (tmp_path / "fit.py").write_text(f"""
import changewise, pytorch_lightning
config = changewise.compose({mixed!r})
data = changewise.DataModule(config)
trainer = pytorch_lightning.Trainer(accelerator="cpu", devices=2, logger=False)
trainer.fit(changewise.TrainingModule(config, data), datamodule=data)
trainer.save_checkpoint("checkpoints/last.ckpt")
""")
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, "fit.py"], cwd=tmp_path, env=environment, check=True)
    moments = [last(run)["optimizer_states"][0]["state"] for run in (tmp_path, alone)]
    torch.testing.assert_close(*moments, atol=1e-6, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sends SIGKILL")
def test_a_dead_rank_ends_the_job_with_a_message(mixed, tmp_path):
    words = [*mixed, *TWO, probe("Signal", step=6, name="SIGKILL"), f"run_dir={tmp_path}"]
    assert "no contact with another rank" in job("train", *words, status=1)
    assert last(tmp_path)["global_step"] == 4


def test_a_rank_with_other_pairs_is_refused(configure, quick, monkeypatch):
    data = changewise.DataModule(configure(*quick))
    monkeypatch.setattr(ranks, "count", lambda: 2)
    monkeypatch.setattr(ranks, "gather", lambda value: [value, b"a partial copy"])
    with pytest.raises(changewise.ChangewiseError, match="Rank 1 has other pairs"):
        data.setup("fit")


@pytest.mark.parametrize(("pairs", "is_even"), [(2, True), (4, True), (3, False), (6, True)])
def test_batch_norm_is_synchronised_only_where_all_passes_are_alike(
    configure, quick, monkeypatch, pairs, is_even
):
    data = changewise.DataModule(configure(*quick, f"trainer.global_batch={pairs}"))
    monkeypatch.setattr(ranks, "count", lambda: 2)
    assert data.is_even == is_even


def test_srun_s_tasks_are_ranks_and_a_bare_batch_script_is_not(configure, monkeypatch):
    config = configure("trainer=ddp", "trainer.accelerator=cpu").trainer
    batch = {"NTASKS": "8", "PROCID": "5", "LOCALID": "1", "JOB_ID": "70"}
    step = {"STEP_NUM_TASKS": "8", "STEP_NODELIST": "gpu[07-08]"}

    def placed(**found):
        variables = {
            f"SLURM_{k}": v for k, v in {**batch, "NODELIST": "gpu[01-08]", **found}.items()
        }
        monkeypatch.setattr(os, "environ", variables)
        where = placement(config)
        return where["devices"], where["num_nodes"], where["plugins"][0]

    assert placed()[:2] == (1, 1)
    *size, first = placed(**step, STEP_ID="0")
    assert (math.prod(size), first.global_rank(), first.main_address) == (8, 5, "gpu07")
    port = first.main_port
    assert placed(**step, STEP_ID="1")[2].main_port != port
    monkeypatch.setattr(type(config), "hardware", lambda _: Mock(device=torch.device("cuda")))
    for visible, expected in ((4, (4, 2, 1)), (1, (1, 8, 0))):
        monkeypatch.setattr(torch.cuda, "device_count", lambda count=visible: count)
        *size, found = placed(**step, STEP_ID="0")
        assert (*size, found.local_rank()) == expected


@pytest.mark.slow
def test_two_ranks_score_each_pair_of_an_odd_split_once(cli, alone, tmp_path):
    words = ["evaluate", alone, "split=test", "evaluation.threshold=tune", "--json"]
    one = json.loads(cli(*words, f"out={tmp_path / 'one'}"))
    two = json.loads(job(*words, f"out={tmp_path / 'two'}", "trainer=fsdp", "trainer.devices=2"))
    assert (two["pairs"], two["threshold"], two["metrics"]) == (5, one["threshold"], one["metrics"])
    assert {key.partition("/")[0] for key in two["metrics"]} >= {"mask", "caption", "qa"}
    assert len({(tmp_path / x / "predictions.jsonl").read_text() for x in ("one", "two")}) == 1


@pytest.mark.slow
def test_both_ranks_of_a_baseline_hold_the_weights_that_are_saved(cli, quick, tmp_path):
    """Validation during training uses each rank's own weights, and the last scoring rank 0's."""
    data = [word for word in quick if not word.startswith("model")] + ["data.eval_batch_size=1"]
    words = ["model=siamese_resnet_tiny", "trainer.max_steps=30", "trainer.val_every_n_steps=30"]
    words += ["evaluation.views=1"]  # as validation during training has
    saved = json.loads(job("train", *data, *words, *TWO, f"run_dir={tmp_path}", "--json"))
    logged = read_history(tmp_path / "log.csv")[-1]["val/mask/miou"]
    assert logged == pytest.approx(saved["metrics"]["mask/miou"], rel=1e-6)
    assert saved["metrics"]["mask/recall"] > 0
    cli("train", f"resume={tmp_path}", "trainer=auto")
    assert "devices: 2" in cli("train", f"resume={tmp_path}", "trainer.devices=2", "--cfg", "job")


@pytest.mark.slow
def test_two_nodes_under_torchrun(mixed, alone, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    train = ["-m", "changewise", "train", *mixed, "trainer=ddp", "--json"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={node}", *train], cwd=tmp_path, env=environment,
            stdout=subprocess.PIPE, text=True,
        )
        for node in range(2)
    ]  # fmt: skip
    try:
        printed = [node.communicate(timeout=300)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    assert (json.loads(printed[0])["devices"], printed[1]) == (2, "")
    (folder,) = (tmp_path / "runs").iterdir()
    assert_same_training(folder, alone)


@pytest.mark.parametrize(
    ("overrides", "environment", "expected"),
    [
        (["trainer.num_nodes=2"], {}, "needs torchrun or srun"),
        (["trainer.devices=[0,1]"], {}, "CUDA_VISIBLE_DEVICES"),
        (
            ["trainer.devices=4"],
            {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0"},
            "started 2 processes",
        ),
        (["trainer=fsdp", "loss.log_gradients=true"], {}, "Turn one of them off"),
    ],
)
def test_an_impossible_job_is_refused(cli, quick, monkeypatch, overrides, environment, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert expected in cli("train", *quick, *overrides, status=2)


def test_a_global_batch_means_the_same_on_any_number_of_devices(configure):
    recipe, plain = configure("trainer.global_batch=32"), configure("data.batch_size=4")
    assert [recipe.on_devices(n).pairs_per_step for n in (1, 4, 8)] == [32, 32, 32]
    assert plain.on_devices(4).on_devices(2).pairs_per_step == 16


@pytest.mark.parametrize("name", ["jl1", "levir_cd", "levir_cc", "cdvqa"])
def test_a_recipe_fixes_its_batch_and_leaves_a_baseline_its_optimiser(configure, name):
    config = configure(f"experiment={name}", "trainer=fsdp", "model=large")
    assert config.data.name == name
    assert config.on_devices(1).pairs_per_step == config.on_devices(8).pairs_per_step >= 32
    rival = "change3d_caption" if name == "levir_cc" else "changeformer"
    assert configure(f"experiment={name}", f"model={rival}").optimizer.lr.heads == 1e-4
