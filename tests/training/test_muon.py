import pytest
import torch

from changewise.training.muon import AdamWithMuon


def descend(make_optimizer, shape, steps=4):
    torch.manual_seed(0)
    weight, target = torch.nn.Parameter(torch.randn(shape)), torch.randn(shape)
    start, optimizer = weight.detach().clone(), make_optimizer(weight)
    for _ in range(steps):
        optimizer.zero_grad()
        (weight - target).pow(4).sum().backward()
        optimizer.step()
    return (weight.detach() - start).flatten(1)


def ours(muon, dtype=torch.float32):
    options = {"lr": 0.05, "weight_decay": 0.1, "decoupled_weight_decay": True}

    def make(weight):
        optimizer = AdamWithMuon([{"params": [weight], "muon": muon}], **options)
        optimizer.dtype = dtype
        return optimizer

    return make


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(16, 36), (40, 16), (16, 4, 3, 3)])
@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon of its own")
def test_a_marked_group_follows_torch_s_muon(shape, dtype):
    options = {"lr": 0.05, "weight_decay": 0.1, "momentum": 0.9, "adjust_lr_fn": "match_rms_adamw"}
    flat = (shape[0], torch.Size(shape[1:]).numel())
    expected = descend(lambda weight: torch.optim.Muon([weight], **options), flat)
    # torch's rounds to bf16.
    assert (descend(ours(True, dtype), shape) - expected).norm() < 0.03 * expected.norm()


def test_any_other_group_follows_adamw():
    expected = descend(lambda weight: torch.optim.AdamW([weight], 0.05, weight_decay=0.1), (16, 36))
    assert torch.equal(descend(ours(muon=False), (16, 36)), expected)


def test_matrices_of_one_shape_move_as_each_would_alone():
    torch.manual_seed(0)
    starts, gradients = torch.randn(3, 16, 20), torch.randn(3, 16, 20) * torch.rand(3, 1, 1)

    def moved(*indices):
        weights = [torch.nn.Parameter(starts[i].clone()) for i in indices]
        for weight, i in zip(weights, indices, strict=True):
            weight.grad = gradients[i].clone()
        AdamWithMuon([{"params": weights, "muon": True}], lr=0.05).step()
        return weights

    torch.testing.assert_close(moved(0, 1, 2), [*moved(0), *moved(1), *moved(2)])
