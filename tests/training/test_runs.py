"""Whole runs of the tiny model."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from statistics import fmean

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

from changewise.metrics import change_scores
from changewise.metrics.results import read_results
from changewise.models.architectures.joint import Model
from changewise.storage.checkpoint import read_checkpoint
from changewise.storage.run_folder import RunFolder, read_history
from changewise.training.callbacks.schedule import Schedule
from changewise.training.module import TrainingModule

STEPS = [
    "trainer.max_steps=24", "trainer.accumulate_grad_batches=2", "trainer.val_every_n_steps=8",
    "trainer.log_every_n_steps=4",
]  # fmt: skip


def last(folder):
    return read_checkpoint(folder / "checkpoints" / "last.ckpt")


def summary(folder):
    return json.loads((folder / "metrics.json").read_text())


def assert_same_run(folder, other):
    assert last(folder)["global_step"] == last(other)["global_step"]
    torch.testing.assert_close(
        last(folder)["state_dict"], last(other)["state_dict"], rtol=0, atol=0
    )
    best = [load_file(run / "model" / "model.safetensors") for run in (folder, other)]
    torch.testing.assert_close(*best, rtol=0, atol=0)
    assert summary(folder)["metrics"] == summary(other)["metrics"]
    steps = [
        [r["step"] for r in read_history(run / "log.csv") if "val/score" in r]
        for run in (folder, other)
    ]
    assert steps[0] == steps[1]


def before_step(monkeypatch, step, action):
    original = TrainingModule.training_step

    def training_step(self, batch, batch_idx):
        if batch.is_first and step in (None, self.global_step + 1):
            action(self)
        return original(self, batch, batch_idx)

    monkeypatch.setattr(TrainingModule, "training_step", training_step)


@pytest.fixture(scope="module")
def undisturbed(quick, tmp_path_factory):
    from changewise.cli import main

    folder = tmp_path_factory.mktemp("runs") / "undisturbed"
    assert main(["train", *quick, *STEPS, f"run_dir={folder}"]) == 0
    return folder


def test_a_run_folder_holds_what_the_docs_promise(finished_run):
    files = {str(p.relative_to(finished_run)) for p in finished_run.rglob("[!.]*") if p.is_file()}
    assert files >= {
        "config.yaml", "metrics.json", "report.html", "log.csv", "checkpoints/last.ckpt",
        "model/config.json", "model/model.safetensors", "model/vocabulary.json",
    }  # fmt: skip
    config = yaml.safe_load((finished_run / "config.yaml").read_text())
    assert config["provenance"]["packages"]["torch"].startswith(torch.__version__.partition("+")[0])
    assert config["logger"] == {"wandb": None, "tensorboard": False}
    assert not (finished_run / "wandb").exists()
    assert summary(finished_run)["split"] == "val"
    assert "generated" in " ".join(summary(finished_run)["notes"])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="signals a job and its loader workers")
@pytest.mark.parametrize(("name", "status"), [("SIGKILL", -9), ("SIGTERM", 143)])
def test_a_signalled_process_resumes_to_the_same_weights(
    cli, quick, undisturbed, tmp_path, name, status
):
    run = tmp_path / "run"
    saving = "trainer.checkpoint_minutes=" + ("0" if name == "SIGKILL" else "60")
    words = ["train", *quick, *STEPS, saving, "data.num_workers=2", f"run_dir={run}"]
    command = [sys.executable, "-m", "changewise", *words]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as job:
        while job.poll() is None and not any(r["step"] > 9 for r in read_history(run / "log.csv")):
            time.sleep(0.01)
        os.killpg(job.pid, getattr(signal, name))
        assert job.wait() == status
        assert "Traceback" not in job.stderr.read()
    assert 8 < last(run)["global_step"] < 24
    cli("train", f"resume={run}", "data.num_workers=0")
    assert_same_run(run, undisturbed)


def test_ctrl_c_saves_the_step_in_hand(cli, quick, undisturbed, tmp_path, monkeypatch):
    words = ["train", *quick, *STEPS, f"run_dir={tmp_path}"]
    before_step(monkeypatch, 5, lambda _: signal.raise_signal(signal.SIGINT))
    assert f"resume={tmp_path}" in cli(*words, status=130)
    assert last(tmp_path)["global_step"] == 5
    cli(*words, f"resume={tmp_path}")
    assert_same_run(tmp_path, undisturbed)


@pytest.mark.parametrize("nth", [1, 3])
def test_a_validation_cut_short_is_made_up(cli, quick, undisturbed, tmp_path, monkeypatch, nth):
    calls, predict = [], Model.predict

    def interrupted(*args):
        calls.append(1)
        if len(calls) == nth:
            signal.raise_signal(signal.SIGINT)
        return predict(*args)

    monkeypatch.setattr(Model, "predict", interrupted)
    cli("train", *quick, *STEPS, f"run_dir={tmp_path}", status=130)
    assert last(tmp_path)["global_step"] == 8 * nth
    cli("train", f"resume={tmp_path}")
    assert_same_run(tmp_path, undisturbed)


def test_a_finished_run_trains_no_further_unless_given_more(cli, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "moved")
    cli("train", f"resume={run}")
    assert "budget is spent" in cli.printed.err
    assert_same_run(run, finished_run)
    cli("train", f"resume={run}", "trainer.max_steps=8")
    assert last(run)["global_step"] == 8
    (run / "checkpoints" / "last.ckpt").unlink()
    assert "would replace this run's results" in cli("train", f"resume={run}", status=2)


def test_another_seed_gives_other_weights(cli, quick, finished_run, tmp_path):
    cli("train", *quick, "trainer.max_steps=6", "seed=1", f"run_dir={tmp_path}")
    name = "mask_head.classify.weight"
    assert not torch.equal(*(last(run)["state_dict"][name] for run in (tmp_path, finished_run)))


def test_accumulation_equals_one_large_batch(cli, quick, tmp_path):
    common = [*quick, "trainer.max_steps=1", "model.caption.dropout=0", "data.max_questions=9"]
    cli("train", *common, "data.batch_size=6", f"run_dir={tmp_path / 'whole'}")
    cli("train", *common, "trainer.accumulate_grad_batches=3", f"run_dir={tmp_path / 'parts'}")
    # After one step, Adam's first moment is a tenth of the gradient.
    whole, parts = (
        [
            state["exp_avg"]
            for state in last(tmp_path / name)["optimizer_states"][0]["state"].values()
        ]
        for name in ("whole", "parts")
    )
    torch.testing.assert_close(parts, whole, atol=1e-7, rtol=1e-3)
    assert float(torch.nn.utils.get_total_norm(whole)) == pytest.approx(0.1, rel=1e-3), (
        "clipped to 1"
    )


def test_frozen_weights_stay_and_each_part_has_its_rate(cli, quick, tmp_path, monkeypatch):
    start = {}

    def remember(module):
        state = module.model.state_dict(keep_vars=True)
        start.update({name: (x.detach().clone(), x.requires_grad) for name, x in state.items()})

    before_step(monkeypatch, 1, remember)
    cells = "model.encoder.stride=8"  # or the reader would have just one to attend to
    cli("train", *quick, cells, "trainer.max_steps=3", "optimizer.lr.llm=0", f"run_dir={tmp_path}")
    end = last(tmp_path)["state_dict"]
    moved = {name for name, (value, _) in start.items() if not torch.equal(value, end[name])}
    trainable = {name for name, (_, trains) in start.items() if trains}
    assert moved == {name for name in trainable if not name.startswith("qa_head.network.")}


def test_the_best_weights_are_kept_and_patience_stops_the_run(cli, quick, tmp_path, monkeypatch):
    scores, weights = iter([1.0, 5.0, 4.0, 5.0]), []
    monkeypatch.setattr(change_scores, "selection_score", lambda _: next(scores))
    before_step(monkeypatch, 3, lambda m: weights.append(m.model.mask_head.classify.weight.clone()))
    limits = ["trainer.max_steps=50", "trainer.val_every_n_steps=1", "trainer.patience=2"]
    cli("train", *quick, *limits, f"run_dir={tmp_path}")
    assert (summary(tmp_path)["steps"], summary(tmp_path)["best_step"]) == (4, 2)
    best = load_file(tmp_path / "model" / "model.safetensors")
    assert torch.equal(best["mask_head.classify.weight"], weights[0])


def test_a_time_budget_decays_the_rate_and_ends_the_run(cli, quick, tmp_path, monkeypatch):
    steps = []
    before_step(monkeypatch, None, steps.append)
    monkeypatch.setattr(Schedule, "elapsed", property(lambda _: 60.0 * len(steps)))
    limits = ["trainer.max_time=00:00:10:00", "trainer.log_every_n_steps=1"]
    cli("train", *quick, *limits, f"run_dir={tmp_path}")
    rates = [row["train/lr"] for row in read_history(tmp_path / "log.csv")]
    assert len(rates) == 10
    assert rates[0] < rates[1]
    assert rates[1:] == sorted(rates[1:], reverse=True)
    assert rates[-1] < rates[1] / 10


def test_a_non_finite_loss_names_its_cause_and_keeps_the_checkpoint(
    cli, quick, tmp_path, monkeypatch
):
    before_step(monkeypatch, 4, lambda m: m.model.caption_head.norm.bias.data.fill_(torch.nan))
    limits = ["trainer.max_steps=9", "trainer.checkpoint_minutes=0"]
    message = cli("train", *quick, *limits, f"run_dir={tmp_path}", status=1)
    assert "caption loss is not finite at step 4, on the pairs train/image_" in message
    assert last(tmp_path)["global_step"] == 3
    assert all(value.isfinite().all() for value in last(tmp_path)["state_dict"].values())


def test_a_failed_save_leaves_the_last_checkpoint(cli, finished_run, tmp_path, monkeypatch):
    def fill_the_disk(_, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    run = shutil.copytree(finished_run, tmp_path / "run")
    monkeypatch.setattr(torch, "save", fill_the_disk)
    message = cli("train", f"resume={run}", "trainer.max_steps=7", status=2)
    assert "No space left" in message
    assert "last.ckpt" in message
    assert last(run)["global_step"] == 6
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["last.ckpt"]


def test_a_run_is_never_overwritten(cli, quick, finished_run, tmp_path):
    assert f"resume={finished_run}" in cli("train", *quick, f"run_dir={finished_run}", status=2)
    (tmp_path / "thesis.tex").touch()
    assert "not empty" in cli("train", *quick, f"run_dir={tmp_path}", status=2)
    with RunFolder(finished_run).exclusively():
        assert "Another process" in cli("train", f"resume={finished_run}", status=2)
    assert "with seed=0" in cli("train", f"resume={finished_run}", "seed=1", status=2)


def test_wandb_logs_offline_with_no_account(cli, quick, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    cli("train", *quick, "trainer.max_steps=1", "logger=wandb", f"run_dir={tmp_path / 'run'}")
    (offline,) = (tmp_path / "run" / "wandb").glob("offline-run-*")
    records = next(offline.glob("*.wandb")).read_bytes()
    assert all(key in records for key in (b"train/caption", b"val/mask/iou", b"val/qa/accuracy"))
    table = json.loads(next(offline.rglob("*.table.json")).read_text())
    assert table["columns"][:5] == ["pair", "before", "after", "mask", "caption"]
    assert len(table["data"]) == 3
    assert read_history(tmp_path / "run" / "log.csv")[0]["train/qa"] > 0


def test_the_tiny_model_overfits_four_pairs_with_two_per_cent_change(cli, tmp_path):
    rng = np.random.default_rng(0)
    for i, split in enumerate(["train"] * 4 + ["val", "test"]):
        before = rng.integers(160, size=(8, 8, 3)).repeat(8, 0).repeat(8, 1)
        mask, (top, left) = np.zeros((64, 64, 1), bool), rng.integers(55, size=2)
        mask[top : top + 9, left : left + 9] = True
        after = np.where(mask, rng.integers(160, 220, size=3), before) + rng.integers(30)
        for name, image in {"A": before, "B": after, "label": 255 * mask[..., 0]}.items():
            (folder := tmp_path / "pairs" / split / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.astype(np.uint8)).save(folder / f"{i}.png")
    words = ["model=tiny", "data=folder", f"data.root={tmp_path / 'pairs'}", "data.num_workers=0"]
    words += ["data.augment={flips:false,colour:0}", "loss.weights={caption:0,qa:0}"]
    words += ["trainer.max_steps=80", "optimizer.lr.heads=0.01", "trainer.precision=fp32"]
    words += ["trainer.accelerator=cpu", "trainer.val_every_n_steps=80"]
    cli("train", *words, f"run_dir={tmp_path / 'run'}")
    scored = cli("evaluate", tmp_path / "run/checkpoints/last.ckpt", "split=train", "--json")
    result = json.loads(scored)
    assert result["pairs"] == 4
    assert result["metrics"]["mask/f1"] > 90


@pytest.mark.real_data
def test_the_default_model_learns_floods(cli, real_data, tmp_path):
    data = ["data=ombria", f"data.root={real_data / 'ombria'}"]
    data += ["data.val_apart=false", "data.val_fraction=0.03"]
    limits = [
        "trainer.max_steps=100",
        "trainer.val_every_n_steps=100",
        "trainer.log_every_n_steps=1",
    ]
    limits += ["data.max_questions=1", "data.augment.crop_steps=7"]  # text takes most of the time
    limits += ["model.qa.max_tokens=16", "trainer.val_pairs=2"]
    result = json.loads(cli("train", *data, *limits, f"run_dir={tmp_path}", "--json"))
    counts = sum(item.confusion for item in read_results(tmp_path).items)
    marking_everything = 100 * counts[1].sum() / counts.sum()
    assert result["metrics"]["mask/iou"] > marking_everything + 15
    for key in ("train/caption", "train/qa"):
        losses = [row[key] for row in read_history(tmp_path / "log.csv") if key in row]
        assert fmean(losses[-5:]) < 0.8 * fmean(losses[:5])
    assert "rule-generated" in " ".join(result["notes"])


def test_selection_takes_one_score_a_task():
    scores = {"mask/iou": 60, "mask/f1": 75, "qa/accuracy": None, "qa/rouge_l": 30}
    assert change_scores.selection_score(scores) == 45
    assert change_scores.selection_score({**scores, "qa/accuracy": 0, "caption/rouge_l": 30}) == 30
    assert change_scores.selection_score({**scores, "qa/accuracy": 90, "qa/combined": 40}) == 50


def test_validation_without_a_tasks_labels_is_reported_before_training(cli, quick, tmp_path):
    rows = []
    for number, split in enumerate(("train", "train", "val")):
        pixels = np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / (name := f"{number}.png"))
        rows.append({"split": split, "before": name, "after": name, "captions": ["A road."]})
    rows[0]["questions"] = [{"text": "Is there a road?", "answer": "yes"}]
    manifest = tmp_path / "manifest.jsonl"
    manifest.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    words = [word for word in quick if not word.startswith("data")]
    words += ["data=folder", f"data.root={manifest}", "loss.weights.mask=0", "trainer.max_steps=1"]
    words += ["data.test_fraction=0"]
    refusal = cli("train", *words, "loss.weights.caption=0", f"run_dir={tmp_path}/a", status=2)
    assert "No validation pair" in refusal
    assert not (tmp_path / "a").exists()
    cli("train", *words, f"run_dir={tmp_path}/b")
    assert "has qa labels, so that task has no say" in cli.printed.err
    assert "has no questions, so answers are not scored" in cli.printed.out


def test_a_run_does_not_resume_on_other_pairs(cli, finished_run, data_home, tmp_path):
    root = shutil.copytree(data_home / "generated", tmp_path / "generated")
    train = next(root.glob("32px-14+5-seed0-*")) / "train"
    shutil.copy(train / "A" / "image_1.png", train / "B" / "image_1.png")
    assert "are not those" in cli("train", f"resume={finished_run}", f"data.root={root}", status=2)


def test_a_run_does_not_resume_on_another_synthetic_set(cli, quick, tmp_path):
    rng, run = np.random.default_rng(0), tmp_path / "run"

    def write_pair(name):
        for folder, shape in {"A": (32, 32, 3), "B": (32, 32, 3), "label": (32, 32)}.items():
            (tmp_path / "set" / folder).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(255 * rng.integers(2, size=shape, dtype=np.uint8))
            image.save(tmp_path / "set" / folder / f"{name}.png")

    write_pair("first")
    words = [f"data.synthetic.root={tmp_path / 'set'}", "loss.weights={caption:0,qa:0}"]
    cli("train", *quick, *words, "trainer.max_steps=1", f"run_dir={run}")
    moved = shutil.copytree(tmp_path / "set", tmp_path / "moved")
    write_pair("second")
    assert "set data.synthetic.root to the same" in cli("train", f"resume={run}", status=2)
    cli("train", f"resume={run}", f"data.synthetic.root={moved}")
