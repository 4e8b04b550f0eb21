import math

import pytest
import torch

from changewise.models.losses import class_losses, mask_losses
from changewise.records import IGNORE
from changewise.training.callbacks.schedule import Budget, rate_factor


def test_mask_loss_of_a_worked_example():
    # Even odds on four labelled pixels, one of them changed, and a confident ignored one.
    logits, mask = torch.tensor([[[0.0, 0, 0, 0, 9]]]), torch.tensor([[[1, 0, 0, 0, IGNORE]]])
    dice = 1 - (2 * 0.5 + 0.02) / (2 + 1 + 0.02)
    assert mask_losses(logits, mask, dice=2).item() == pytest.approx(math.log(2) + 2 * dice)


def test_a_pair_with_no_change_has_no_dice_loss():
    loss = mask_losses(torch.zeros(1, 2, 2), torch.zeros(1, 2, 2), dice=1)
    assert loss.item() == pytest.approx(math.log(2))


def test_a_pair_with_no_mask_costs_nothing():
    logits = torch.randn(1, 4, 4, requires_grad=True)
    loss = mask_losses(logits, torch.full((1, 4, 4), IGNORE), dice=1)
    loss.backward()
    assert loss.item() == 0
    assert not logits.grad.any()


def test_only_changed_pixels_are_asked_their_class():
    odds = torch.tensor([[1.0, 1, 1, 1], [3, 3, 3, 3]]).view(1, 2, 1, 1, 4)
    classes = torch.tensor([0, 1, 2, IGNORE], dtype=torch.uint8).view(1, 1, 1, 4)
    expected = -(math.log(1 / 4) + math.log(3 / 4)) / 2
    assert class_losses(odds.log(), classes).item() == pytest.approx(expected)


def test_the_rate_rises_then_falls_to_its_floor():
    rates = [rate_factor(progress, warmup=0.1) for progress in (0, 0.05, 0.1, 0.55, 1)]
    assert rates == pytest.approx([0.02, 0.51, 1, 0.51, 0.02])


def test_a_time_budget_alone_drives_the_schedule():
    assert Budget(None, 200).progress(step=10**6, elapsed=50) == 0.25


def test_the_clock_steers_only_a_machine_that_falls_behind():
    budget = Budget(steps=100, seconds=100)
    assert [budget.progress(50, elapsed) for elapsed in (1, 50, 55)] == [0.5] * 3
    assert budget.progress(50, 100) == 1


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], Budget(50, 180)),
        (["trainer.max_steps=7"], Budget(7, None)),
        (["trainer.max_time=01:02:03:04"], Budget(None, 93784)),
        (["trainer.max_epochs=1", "trainer.accumulate_grad_batches=2"], Budget(13, None)),
    ],
)
def test_any_trainer_limit_replaces_the_dataset_s_budget(configure, overrides, expected):
    config = configure("data.batch_size=4", "data.budget={epochs:2,minutes:3}", *overrides)
    assert Budget.of(config, train_pairs=100) == expected
