"""fp16 with loss scaling, on the CPU, against the same steps in fp32."""

import math
from functools import partial

import pytest
import torch

from changewise.storage.checkpoint import read_checkpoint
from changewise.storage.run_folder import read_history
from changewise.training.module import TrainingModule

STEPS = ["trainer.max_steps=2", "trainer.log_every_n_steps=1", "trainer.val_every_n_steps=9"]


@pytest.fixture
def train(cli, quick, tmp_path, monkeypatch):
    scaler = torch.amp.GradScaler

    def train(*words, precision="fp16", scale=256, status=0):
        monkeypatch.setattr(torch.amp, "GradScaler", partial(scaler, init_scale=scale))
        run = tmp_path / precision
        words = [*quick, *STEPS, f"trainer.precision={precision}", *words, f"run_dir={run}"]
        printed = cli("train", *words, status=status)
        checkpoint = read_checkpoint(run / "checkpoints" / "last.ckpt")
        return printed if status else (read_history(run / "log.csv"), checkpoint)

    return train


def test_muon_adam_clipping_and_the_logs_get_unscaled_gradients(train):
    # With the weights held still, the moments record every step's clipped gradient.
    words = ["optimizer.lr={heads:0,adapters:0,backbones:0,llm:0,reader:0}"]
    words += ["model.caption.dropout=0", "loss.log_gradients=true", "trainer.global_batch=4"]
    (rows, half), (exact_rows, exact) = train(*words), train(*words, precision="fp32")
    for row, expected in zip(rows, exact_rows, strict=True):
        assert row["train/loss_scale"] == 256
        assert expected["train/grad_norm"] > 1, "so that the gradient is clipped"
        for key in ("train/loss", "train/grad_norm", "train/grad_norm/mask", "train/grad_norm/qa"):
            assert row[key] == pytest.approx(expected[key], rel=0.02)
    assert rows[0]["train/loss"] != exact_rows[0]["train/loss"]

    def moments(checkpoint, muon):
        (optimizer,) = checkpoint["optimizer_states"]
        own = [i for x in optimizer["param_groups"] if x["muon"] == muon for i in x["params"]]
        return torch.cat(
            [x["exp_avg"].flatten() for i, x in optimizer["state"].items() if i in own]
        )

    for muon in (True, False):
        expected = moments(exact, muon)
        assert (moments(half, muon) - expected).norm() < 0.05 * expected.norm()


def test_a_step_that_overflows_is_skipped_and_a_resumed_run_keeps_the_scale(train, tmp_path):
    words = ["loss.weights={caption:0,qa:0}"]
    train(*words, scale=2**40)
    rows, checkpoint = train(*words, "trainer.max_steps=3", f"resume={tmp_path / 'fp16'}")
    assert [row["train/loss_scale"] for row in rows] == [2**40, 2**39, 2**38]
    assert not any("train/grad_norm" in row for row in rows)
    assert not checkpoint["optimizer_states"][0]["state"]


def test_a_gradient_that_no_scale_mends_stops_the_run(train, monkeypatch):
    def spoil(module):
        next(x for x in module.trained_parameters() if x.grad is not None).grad.fill_(math.nan)

    monkeypatch.setattr(TrainingModule, "on_after_backward", spoil)
    message = train("loss.weights={caption:0,qa:0}", scale=2, status=1)
    assert "The gradient is not finite at step 2" in message


def test_a_crop_step_with_no_mask_head_has_nothing_to_scale(train):
    rows, checkpoint = train("loss.weights={mask:0,qa:0}", "data.augment.crop_steps=1")
    assert (checkpoint["global_step"], rows[0]["train/loss_scale"]) == (2, 256)
