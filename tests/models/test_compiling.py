"""`trainer.compile`, with whole graphs demanded, and run as traced in place of Inductor."""

import copy
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from torch import nn

from changewise.errors import ChangewiseError
from changewise.storage.checkpoint import read_checkpoint
from changewise.storage.run_folder import read_history
from changewise.training.compiling import compile_parts
from changewise.training.recompute import recompute

DINOV2 = [
    "model.encoder.backend=transformers", "model.encoder.name=dinov2", "~model.encoder.options",
    "model.encoder.options={hidden_size:32,num_hidden_layers:4,num_attention_heads:2}",
]  # fmt: skip


@pytest.fixture
def compile_with(monkeypatch):
    whole = partial(torch.compile, fullgraph=True)
    with torch._dynamo.config.patch(recompile_limit=8, optimize_ddp=True):
        yield lambda backend: monkeypatch.setattr(torch, "compile", partial(whole, backend=backend))
    torch.compiler.reset()


@pytest.fixture
def graphs(compile_with):
    """Each graph that is compiled, which counts its calls."""
    found = []

    def backend(graph, _):
        spy = Mock(side_effect=graph.forward)
        found.append(spy)
        return lambda *inputs: spy(*inputs)

    compile_with(backend)
    return found


def calls(graphs):
    return sum(graph.call_count for graph in graphs)


def step(model, side, **labels):
    dates = torch.rand(2, 2, 3, side, side, generator=torch.Generator().manual_seed(side))
    losses = model.train()(*dates, masks=(dates[0, :, 0] > 0.8).byte(), **labels).losses
    model.zero_grad()
    sum(loss.sum() for loss in losses.values()).backward()
    return losses, {name: x.grad for name, x in model.named_parameters() if x.requires_grad}


def test_recomputed_joint_and_crop_steps_have_no_break_and_the_eager_gradients(build, graphs):
    plain, compiled = (build(*DINOV2, "model.encoder.lora_blocks=4") for _ in range(2))
    recompute(compiled.blocks())
    compile_parts(compiled, is_recomputed=True)
    texts = {"captions": [["A road."]] * 2, "questions": [[("Where?", "In the upper left.")]] * 2}
    torch.testing.assert_close(step(compiled, 64, **texts), step(plain, 64, **texts))
    # The ViT's blocks with and without adapters, the neck, detail and mask head, the LLM's blocks.
    assert calls(graphs) == 2 * 4 + 3 + 2
    torch.testing.assert_close(step(compiled, 32), step(plain, 32))
    known = len(graphs)
    torch.testing.assert_close(step(compiled, 64, **texts), step(plain, 64, **texts))
    assert len(graphs) == known


def test_a_run_compiles_only_its_training_and_stores_what_a_plain_one_does(
    cli, quick, graphs, tmp_path
):
    words = [*quick, "loss.weights={caption:0,qa:0}", "model.encoder.lora_blocks=1"]
    words += ["trainer.max_steps=2", "trainer.val_every_n_steps=1", "trainer.log_every_n_steps=1"]
    runs = [tmp_path / "false", tmp_path / "true"]
    for run in runs:
        cli("train", *words, f"trainer.compile={run.name}", f"run_dir={run}")
    assert calls(graphs) == 2 * (4 + 3)
    stored = [read_checkpoint(run / "checkpoints" / "last.ckpt")["state_dict"] for run in runs]
    torch.testing.assert_close(*stored)
    for plain, compiled in zip(*(read_history(run / "log.csv") for run in runs), strict=True):
        assert compiled | {"seconds": 0} == pytest.approx(plain | {"seconds": 0}, rel=1e-4)


class OneBlock(nn.Sequential):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Tanh()))

    def blocks(self):
        return [self[0]]


def test_a_copy_runs_on_its_own_weights(graphs):
    compile_parts(model := OneBlock())
    other, images = copy.deepcopy(model), torch.rand(2, 1, 5, 5)
    nn.init.zeros_(other[0][1].weight)
    assert (model(images).any(), other(images).any()) == (True, False)


def test_a_compiler_s_failure_names_the_cause_and_the_key(compile_with):
    def backend(*_):
        raise FileNotFoundError("There is no g++.")

    compile_with(backend)
    compile_parts(model := OneBlock())
    with pytest.raises(ChangewiseError, match=r"no g\+\+\.\n.*trainer\.compile=false"):
        model(torch.rand(2, 1, 5, 5))


def test_what_cannot_be_compiled_is_refused_by_name(configure):
    with pytest.raises(ChangewiseError, match=r"loss\.log_gradients=true .* trainer\.compile=true"):
        configure("data=generated", "trainer.compile=true", "loss.log_gradients=true")
    with pytest.raises(ChangewiseError, match=r"gradient_checkpointing=true .* batch statistics"):
        compile_parts(OneBlock(), is_recomputed=True)
    with pytest.raises(ChangewiseError, match=r"blocks\(\) lists"):
        compile_parts(Mock(blocks=list))
