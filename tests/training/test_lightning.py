"""What a user of Lightning, Hydra and peft would try, each with a sign that it took effect."""

import json
import re
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader

import changewise
from changewise.metrics import change_scores
from changewise.storage.checkpoint import read_checkpoint
from changewise.storage.run_folder import read_history

BLUR = "data.augment.extra=[{_target_:albumentations.GaussianBlur,p:0.5}]"
MONITOR = "+callbacks.rates._target_=pytorch_lightning.callbacks.LearningRateMonitor"
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


def last(run):
    return read_checkpoint(run / "checkpoints" / "last.ckpt")


@pytest.fixture
def train(cli, quick, tmp_path):
    def train(*words, **options):
        return cli("train", *quick, "trainer.max_steps=6", f"run_dir={tmp_path}", *words, **options)

    return train


@pytest.fixture
def parts(quick):
    def parts(*words):
        config = changewise.compose([*quick, *words])
        data = changewise.DataModule(config)
        return changewise.TrainingModule(config, data), data

    return parts


def test_a_callback_and_two_loggers_join_the_run(train, tmp_path):
    plain = "+logger.plain={_target_:pytorch_lightning.loggers.CSVLogger,name:'',version:''}"
    words = [MONITOR, "logger=tensorboard", plain, f"+logger.plain.save_dir={tmp_path / 'plain'}"]
    train(*words, "trainer.log_every_n_steps=1")
    rows = read_history(tmp_path / "log.csv")
    # The monitor numbers steps from 0.
    monitored = [row["lr-AdamWithMuon/heads/muon"] for row in rows[:-1]]
    assert monitored == pytest.approx([row["train/lr"] for row in rows[1:]])
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for key in ("train/caption", "val/mask/iou"):
        expected = {row["step"]: pytest.approx(row[key]) for row in rows if key in row}
        assert {event.step: event.value for event in events.Scalars(key)} == expected != {}
    assert "val/score" in (tmp_path / "plain" / "metrics.csv").read_text()


@pytest.mark.parametrize(
    "option",
    [
        "model.encoder.lora.dropout=0.1", "model.qa.lora.dropout=0.1", "model.qa.lora.dora=true",
        "model.encoder.lora.dora=true", "optimizer.muon=[heads]", BLUR,
        "data.augment.extra=[{_target_:albumentations.Rotate,p:0.5}]",
        "+trainer.gradient_clip_algorithm=value", "+trainer.overfit_batches=1",
    ],
)  # fmt: skip
def test_an_option_changes_the_weights(train, finished_run, tmp_path, option):
    train(option)
    changed, plain = (last(run)["state_dict"] for run in (tmp_path, finished_run))
    part = "qa_head" if "qa" in option or "muon" in option else "encoder"
    name = next(name for name in plain if name.startswith(part) and "lora_B" in name)
    assert not torch.allclose(changed[name], plain[name], rtol=1e-3, atol=1e-7)
    assert changewise.load(tmp_path).tasks == ("mask", "caption", "qa")


def test_options_that_only_watch_leave_the_weights_alone(train, finished_run, tmp_path, caplog):
    words = ["+trainer.profiler=simple", "+trainer.num_sanity_val_steps=1"]
    words += ["+callbacks.keep._target_=pytorch_lightning.callbacks.ModelCheckpoint"]
    train(
        *words,
        "+callbacks.keep.monitor=val/score",
        "+callbacks.keep.mode=max",
        "+trainer.enable_progress_bar=true",
    )
    assert "training_step" in caplog.text
    torch.testing.assert_close(
        *(last(x)["state_dict"] for x in (tmp_path, finished_run)), rtol=0, atol=0
    )
    (kept,) = (tmp_path / "checkpoints").glob("epoch=*.ckpt")
    best = load_file(tmp_path / "model" / "model.safetensors")
    torch.testing.assert_close(read_checkpoint(kept)["state_dict"], best, rtol=0, atol=0)


def test_the_manual_s_early_stopping_counts_validations(train, cli, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    (stop,) = re.findall(r"'(\+callbacks\.stop=.*)'", page)
    monkeypatch.setattr(change_scores, "selection_score", lambda _: 1.0)
    words = ["+callbacks.stop.patience=1", "trainer.val_every_n_steps=7", "trainer.max_steps=40"]
    assert json.loads(train(stop, *words, "--json"))["steps"] == 14
    assert "Stopped early at step 14" in cli.printed.err


def test_the_logged_total_is_the_weighted_sum_of_the_logged_losses(train, tmp_path):
    train("data.augment.crop_steps=2", "loss.weights.qa=3")
    row = read_history(tmp_path / "log.csv")[-1]
    total = row["train/mask"] + row["train/caption"] + 3 * row["train/qa"]
    assert row["train/loss"] == pytest.approx(total)


def test_a_fast_dev_run_takes_one_step_and_keeps_nothing(train, cli, tmp_path, monkeypatch):
    calls = []
    for hook in ("on_before_zero_grad", "on_validation_batch_end"):
        monkeypatch.setattr(changewise.TrainingModule, hook, lambda *_, x=hook: calls.append(x))
    train("+trainer.fast_dev_run=true", MONITOR)
    assert calls == ["on_before_zero_grad", "on_validation_batch_end"]
    assert "passed" in cli.printed.err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("option", "steps"),
    [
        ("+trainer.val_check_interval=4", [4, 6]),
        ("+trainer.check_val_every_n_epoch=5", [6]),
        ("+trainer.limit_val_batches=0", []),
    ],
)
def test_lightning_s_own_keys_decide_when_to_validate(train, tmp_path, option, steps):
    best_step = json.loads(train(option, "--json"))["best_step"]
    assert [r["step"] for r in read_history(tmp_path / "log.csv") if "val/score" in r] == steps
    assert best_step in (steps or [6])


def test_the_parameter_groups_are_printed(train, cli, tmp_path):
    train("trainer.max_steps=0")
    adapters = (
        x for k, x in last(tmp_path)["state_dict"].items() if "qa_head" in k and "lora" in k
    )
    size = sum(x.numel() for x in adapters)
    assert f"optimizer.lr.llm=0.0025: {size:,} by muon\n" in cli.printed.err


def test_cfg_job_prints_what_runs(train, tmp_path):
    printed = yaml.safe_load(train("loss.weights.qa=0", "--cfg", "job"))
    train("loss.weights.qa=0")
    recorded = yaml.safe_load((tmp_path / "config.yaml").read_text())
    assert printed["model"]["qa"] is None
    printed["trainer"]["global_batch"] = 2  # It depends on the devices that are found.
    assert printed == {
        key: recorded[key] for key in recorded.keys() - {"format_version", "provenance"}
    }


@pytest.mark.parametrize(
    "key",
    ["callbacks.mine", "logger.mine", "trainer.profiler", "trainer.strategy", "data.augment.extra"],
)
def test_a_stored_target_is_never_instantiated(cli, finished_run, tmp_path, key):
    run, mark = shutil.copytree(finished_run, tmp_path / "run"), tmp_path / "ran"
    config = section = yaml.safe_load((run / "config.yaml").read_text())
    *parents, name = key.split(".")
    for parent in parents:
        section = section[parent]
    target = {"_target_": "os.mkdir", "_args_": [str(mark)]}
    section[name] = [target] if name == "extra" else target
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    assert f"has a _target_ under {key}" in cli("train", f"resume={run}", status=2)
    cli("evaluate", run)
    assert not mark.exists()


@pytest.mark.parametrize("file", ["config.yaml", "model/config.json"])
def test_a_stored_file_cannot_steer_hydra(cli, finished_run, tmp_path, monkeypatch, file):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (tmp_path / "payload").mkdir()
    (tmp_path / "payload" / "__init__.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PRIVATE", "hunter2")
    config = yaml.safe_load((run / file).read_text())
    section = config.get("trained_on", config)
    section["hydra"] = {"searchpath": ["pkg://payload"]}
    section["defaults"] = [{"data": "${oc.env:PRIVATE}"}]
    section["data"] |= {"notice": "${oc.env:PRIVATE} ${"}
    (run / file).write_text((json.dumps if file.endswith("json") else yaml.safe_dump)(config))
    model = run if file == "config.yaml" else shutil.move(run / "model", tmp_path / "alone")
    printed = cli("evaluate", model, "data.eval_batch_size=3", f"out={tmp_path / 'out'}", "--json")
    assert "${oc.env:PRIVATE} ${" in json.loads(printed)["notes"]
    if file == "config.yaml":
        assert "hydra is not a setting" in cli("train", f"resume={run}", status=2)
    assert "payload" not in sys.modules


@pytest.mark.parametrize(
    "option",
    [
        "+callbacks.ema={_target_:pytorch_lightning.callbacks.EMAWeightAveraging,decay:0.5}",
        "+trainer.limit_train_batches=3",
        "+trainer.val_check_interval=4",
    ],
)
def test_a_run_with_lightning_s_options_resumes_exactly(cli, quick, tmp_path, monkeypatch, option):
    def stop_at_4(module, *_):
        if module.global_step == 3:
            signal.raise_signal(signal.SIGTERM)

    calm, stopped = tmp_path / "calm", tmp_path / "stopped"
    words = ["train", *quick, option, "trainer.max_steps=6"]
    cli(*words, f"run_dir={calm}")
    monkeypatch.setattr(changewise.TrainingModule, "on_train_batch_start", stop_at_4)
    cli(*words, f"run_dir={stopped}", status=143)
    scores = json.loads(cli(*words, f"resume={stopped}", "--json"))["metrics"]
    torch.testing.assert_close(*(last(x)["state_dict"] for x in (calm, stopped)), rtol=0, atol=0)
    logged = [
        {
            row["step"]: row["val/score"]
            for row in read_history(run / "log.csv")
            if "val/score" in row
        }
        for run in (calm, stopped)
    ]
    assert logged[0] == logged[1]
    assert change_scores.selection_score(scores) == pytest.approx(max(logged[0].values()))


def test_the_weights_that_are_kept_are_the_averaged_ones_that_were_scored(train, tmp_path):
    average = "+callbacks.ema={_target_:pytorch_lightning.callbacks.EMAWeightAveraging,decay:0.5}"
    train(average, "trainer.val_every_n_steps=6")
    best, name = load_file(tmp_path / "model" / "model.safetensors"), "mask_head.classify.weight"
    assert best[name].equal(last(tmp_path)["state_dict"][name])
    assert not best[name].equal(last(tmp_path)["current_model_state"][name])


def test_a_timer_only_shortens_a_run(train):
    timer = "+callbacks.guard={_target_:pytorch_lightning.callbacks.Timer,duration:'00:01:00:00'}"
    words = ["trainer.max_steps=null", "trainer.max_epochs=0.5", "--json"]
    assert json.loads(train(timer, *words))["steps"] == 3


def test_a_callback_s_odd_state_does_not_spoil_the_checkpoint(train, cli, tmp_path, monkeypatch):
    monitor = pl.callbacks.LearningRateMonitor
    monkeypatch.setattr(monitor, "state_dict", lambda _: {"mean": np.float64(1)})
    train(MONITOR, "trainer.max_steps=1")
    assert "The state of LearningRateMonitor" in cli.printed.err
    assert list(last(tmp_path)["callbacks"]) == ["Validation"]


def test_one_large_pair_leaves_the_small_ones_in_whole_batches(write_pairs, tmp_path):
    root = write_pairs(tmp_path, ["train"] * 8 + ["val"])
    for key in ("before", "after", "mask"):
        Image.open(root / key / "p0.png").resize((1024, 1024), 0).save(root / key / "p0.png")
    words = ["data=folder", f"data.root={root}", "data.test_fraction=0", "data.num_workers=0"]
    config = changewise.compose([*words, "data.augment.crop_steps=0"])
    passes = changewise.DataModule(config).train_dataloader()
    assert sorted(len(x.ids) for one in passes for x in one.batches) == [1, 3, 4]
    assert max(len(one.batches) for one in passes) == 1


def test_a_run_with_targets_resumes_by_its_first_command(train, cli, tmp_path):
    train(BLUR, MONITOR, "trainer.max_steps=1")
    assert BLUR in cli("train", f"resume={tmp_path}", status=2)
    train(BLUR, MONITOR, f"resume={tmp_path}", "trainer.max_steps=2")
    assert last(tmp_path)["global_step"] == 2


def test_a_plain_trainer_trains_as_the_command_does(parts, finished_run, tmp_path):
    module, data = parts()
    assert isinstance(data.train_dataloader(), DataLoader)
    trainer = pl.Trainer(max_steps=6, default_root_dir=tmp_path, **QUIET)
    trainer.fit(module, datamodule=data)
    expected = last(finished_run)["state_dict"]
    torch.testing.assert_close(module.state_dict(), expected, rtol=0, atol=0)
    assert trainer.callback_metrics["val/score"] > 0
    (tested,) = trainer.test(module, datamodule=data, verbose=False)
    assert tested["test/mask/accuracy"] > 0
    module.save_model(tmp_path / "model")
    dates = torch.rand(2, 2, 3, 32, 32)
    for path in (tmp_path / "model", trainer.checkpoint_callback.best_model_path):
        outputs = changewise.load(path, "cpu", "fp32").network(*dates)
        torch.testing.assert_close(outputs.mask_logits, module.eval()(*dates).mask_logits)
        assert outputs.embeddings.shape == (2, 32, 2, 2)


@pytest.mark.parametrize(
    ("limits", "words", "steps"),
    [
        ({}, ["trainer.max_steps=3"], 3),
        ({"max_epochs": 1}, ["trainer.max_steps=3"], 6),
        ({"max_epochs": 1, "accumulate_grad_batches": 3, "precision": "bf16-mixed"}, [], 2),
    ],
)
def test_a_plain_trainer_s_limits_come_before_the_config_s(parts, limits, words, steps):
    module, data = parts(*words)
    trainer = pl.Trainer(**limits, logger=False, enable_checkpointing=False, **QUIET)
    trainer.fit(module, datamodule=data)
    assert (trainer.global_step, module.schedule.progress) == (steps, 1)


def test_a_plain_trainer_resumes_within_an_epoch(parts, finished_run, tmp_path):
    each = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=4)
    for options, path in (({"callbacks": each}, None), ({}, tmp_path / "step=4.ckpt")):
        module, data = parts()
        trainer = pl.Trainer(max_steps=6, default_root_dir=tmp_path, **options, **QUIET)
        trainer.fit(module, datamodule=data, ckpt_path=path)
    expected = last(finished_run)["state_dict"]
    torch.testing.assert_close(module.state_dict(), expected, rtol=0, atol=0)
