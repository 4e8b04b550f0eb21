"""Balancing the tasks, training in stages, and the ways to try a job out."""

import copy
import json
import math
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from changewise.storage.checkpoint import read_checkpoint
from changewise.storage.run_folder import read_history
from changewise.training.balance import DynamicAverage, Uncertainty
from changewise.training.gradient_conflict import GradientConflict
from changewise.training.recompute import recompute


def best(run):
    return load_file(run / "model" / "model.safetensors")


def test_uncertainty_settles_at_each_loss_s_inverse():
    balance, losses = Uncertainty({"mask": 1.0, "qa": 3.0}), {"mask": 0.5, "qa": 4.0}
    optimizer = torch.optim.SGD(balance.parameters(), lr=0.2)
    for _ in range(100):
        optimizer.zero_grad()
        (sum(balance.weight(t) * x for t, x in losses.items()) + balance.penalty(losses)).backward()
        optimizer.step()
    assert [balance.weight(t).item() for t in losses] == pytest.approx([2, 0.75], rel=1e-3)


def test_dynamic_weight_averaging_of_a_worked_example():
    balance = DynamicAverage({"mask": 1.0, "qa": 2.0})
    for progress, mask, qa in [(0, 1.5, 4), (0.01, 0.5, 4), (0.05, 1, 2)]:
        balance.observe({"mask": mask, "qa": qa}, progress)
    assert float(balance.weight("mask")) == 1
    balance.observe({"mask": 9}, 0.1)
    slow, fast = math.exp(1 / 2), math.exp(0.5 / 2)
    expected = [2 * slow / (slow + fast), 2 * 2 * fast / (slow + fast)]
    assert [float(balance.weight(task)) for task in ("mask", "qa")] == pytest.approx(expected)


def test_task_gradients_add_up_over_passes(configure):
    weight = nn.Parameter(torch.zeros(2))
    model = SimpleNamespace(shared_parameters=lambda: [weight], tasks=("mask", "qa"))
    gradients = GradientConflict(model, configure("loss.log_gradients=true"))
    gradients.begin_step(10, model.tasks)
    gradients.add({"mask": 3 * weight[0], "qa": -weight[0]})
    gradients.add({"mask": 4 * weight[1]})
    expected = {"grad_norm/mask": 5, "grad_norm/qa": 1, "grad_cosine/mask_qa": -0.6}
    assert gradients.report() == pytest.approx(expected)
    assert weight.grad is None


def test_recomputing_changes_neither_gradients_nor_batch_statistics():
    plain = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Tanh())
    twice, calls = copy.deepcopy(plain), []
    twice[0].register_forward_hook(lambda *_: calls.append(1))
    recompute([twice])
    for block in (plain, twice):
        torch.manual_seed(0)
        block(torch.rand(2, 1, 5, 5)).square().sum().backward()
    assert len(calls) == 2
    torch.testing.assert_close(twice[0].weight.grad, plain[0].weight.grad)
    torch.testing.assert_close(twice[1].running_mean, plain[1].running_mean)


def test_a_balanced_run_warms_the_mask_up_logs_conflict_and_resumes(cli, quick, tmp_path):
    words = ["loss.balance=uncertainty", "loss.mask_warmup=0.5", "loss.log_gradients=true"]
    words += ["model.encoder.tune=frozen", "trainer.log_every_n_steps=1", "trainer.max_steps=4"]
    cli("train", *quick, *words, f"run_dir={tmp_path}")
    rows = read_history(tmp_path / "log.csv")
    assert ["train/caption" in row for row in rows] == [False, False, True, True]
    assert all(rows[3][f"train/grad_norm/{task}"] > 0 for task in ("mask", "caption", "qa"))
    assert -1 < rows[3]["train/grad_cosine/mask_qa"] < 1
    learned = read_checkpoint(tmp_path / "checkpoints" / "last.ckpt")["balance"]["log_variance.qa"]
    assert learned > 0, "a loss above 1 is weighed down"
    cli("train", f"resume={tmp_path}", "trainer.max_steps=5")
    resumed = read_history(tmp_path / "log.csv")[4]["train/weight/qa"]
    assert resumed == pytest.approx(math.exp(-learned))


def test_a_run_starts_from_another_s_weights_and_remembers_its_pairs(
    cli, quick, finished_run, tmp_path
):
    words = [f"init_from={finished_run}", "data.seed=1", "seed=1", "loss.weights.qa=0"]
    cli("train", *quick, *words, "trainer.max_steps=0", f"run_dir={tmp_path}")
    kept = {name: x for name, x in best(finished_run).items() if not name.startswith("qa_head")}
    torch.testing.assert_close(best(tmp_path), kept, rtol=0, atol=0)
    earlier = json.loads(cli("evaluate", tmp_path, "data.seed=0", "split=train", "--json"))
    assert earlier["overlap"]["train"] == earlier["pairs"]


def test_a_tuned_encoder_is_not_dropped_silently(cli, quick, finished_run):
    words = [f"init_from={finished_run}", "model.encoder.tune=frozen"]
    assert "optimizer.lr.adapters=0" in cli("train", *quick, *words, status=2)


def test_heads_are_not_put_on_other_blocks_silently(cli, quick, tmp_path):
    words = [*quick, "loss.weights={caption:0,qa:0}", "model.encoder.tune=frozen"]
    words += ["model.encoder.depths=2", "trainer.max_steps=0"]
    cli("train", *words, f"run_dir={tmp_path}")
    other = [f"init_from={tmp_path}", "model.encoder.reach=0.5", "model.encoder.depths=1"]
    refusal = cli("train", *words, *other, status=2)
    assert "settings: model.encoder.reach=1.0 model.encoder.depths=2. " in refusal


def test_task_gradients_wait_for_a_step_with_text(cli, quick, tmp_path):
    words = ["data.size=144", "data.train=5", "data.test=1", "data.augment.crop_steps=1"]
    words += ["loss.log_gradients=true", "trainer.log_every_n_steps=2", "trainer.max_steps=4"]
    cli("train", *quick, *words, "trainer.val_every_n_steps=4", f"run_dir={tmp_path}")
    assert "train/grad_cosine/mask_qa" in read_history(tmp_path / "log.csv")[-1]


def test_a_refit_trains_on_validation_and_keeps_its_last_weights(cli, quick, tmp_path):
    words = ["refit=true", "loss.weights={caption:0,qa:0}", "trainer.max_steps=3", "--json"]
    result = json.loads(cli("train", *quick, *words, f"run_dir={tmp_path}"))
    assert (result["best_step"], result["overlap"]["train"]) == (3, result["pairs"])
    assert "NOT HELD OUT" in result["notes"][0]


def test_a_trial_run_measures_and_keeps_nothing(cli, quick, tmp_path):
    words = ["trainer.max_epochs=500", f"run_dir={tmp_path / 'run'}", "--trial-run", "--json"]
    measured = json.loads(cli("train", *quick, *words))
    assert measured["steps"] <= 3
    assert measured["training_pairs_per_second"] > 0
    assert not any(tmp_path.iterdir())
    (tmp_path / "file").touch()
    blocked = f"run_dir={tmp_path / 'file' / 'run'}"
    assert "Not a directory" in cli("train", *quick, blocked, "--trial-run", status=2)
