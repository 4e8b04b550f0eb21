"""The models of docs/extending.md, followed to the letter from a folder outside the package."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import yaml
from safetensors.torch import load_file
from timm.models._hub import save_for_hf
from transformers import AutoConfig, AutoModel

import changewise
from changewise.errors import ChangewiseError
from changewise.models.pretrained import NetworkConfig
from changewise.storage.run_folder import read_history

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (.+?)\n(.*?)(?=^## |\Z)", PAGE, re.M | re.S))
FILES = r"`(mine/\S+)`:\n\n```\w+\n(.*?)```"
TEXT_HEADS = """
import torch
from torch import nn

from changewise.models.architectures import joint
from changewise.settings import Settings


class Says(Settings):
    word: str


class Head(nn.Module):
    def __init__(self, config, tokens, vocabulary):
        super().__init__()
        self.word = vocabulary.decode(vocabulary.encode(config.word))
        self.score = nn.Linear(tokens.width, 1)

    def forward(self, visual, texts):
        losses = self.score(visual.change).square().mean((1, 2))
        return losses.repeat_interleave(torch.tensor([len(row) for row in texts]))

    def describe(self, visual, beams):
        return [self.word] * len(visual.change)

    def answer(self, visual, questions, beams):
        return [[self.word] * len(row) for row in questions]


class Config(joint.Config):
    caption: Says | None
    qa: Says | None


class Model(joint.Model):
    make_caption_head = make_qa_head = Head
"""


@pytest.fixture(scope="module")
def hub(pretrained, tmp_path_factory):
    """Miniatures of the models that the page names."""
    folders = {"HuggingFaceTB/SmolLM2-135M-Instruct": Path(pretrained[-1].partition("=")[2])}
    folders["facebook/dinov2-small"] = Path(pretrained[-2].partition("=")[2])
    folders["google/siglip-base-patch16-224"] = folder = tmp_path_factory.mktemp("siglip")
    tower = {"hidden_size": 24, "intermediate_size": 24, "num_hidden_layers": 4}
    config = AutoConfig.for_model("siglip", vision_config=tower, text_config=tower)
    AutoModel.from_config(config).save_pretrained(folder)
    language_model = folders["HuggingFaceTB/SmolLM2-135M-Instruct"]
    folders["sentence-transformers/all-MiniLM-L6-v2"] = language_model
    for name, architecture, arguments in [
        ("vit_small_patch16_224.dino", "vit_small_patch16_224", {"embed_dim": 24, "depth": 4}),
        ("resnet18.a1_in1k", "test_resnet", {}),
    ]:
        folders[f"timm/{name}"] = folder = tmp_path_factory.mktemp(architecture)
        network = timm.create_model(architecture, **arguments)
        save_for_hf(network, folder, model_args=arguments, safe_serialization=True)
    return folders


@pytest.fixture
def mine(hub, tmp_path, monkeypatch):
    (tmp_path / "mine" / "model").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "mine")
    monkeypatch.setattr(NetworkConfig, "_download", lambda source: hub[source.name])
    yield tmp_path / "mine"
    for module in tmp_path.glob("mine/*.py"):
        sys.modules.pop(module.stem, None)


@pytest.mark.parametrize(
    ("section", "files", "tensor"),
    [
        (
            "An encoder",
            1,
            "encoder.backbone.network.encoder.layers.1.mlp.fc1.lora_B.default.weight",
        ),
        ("An architecture", 2, "layers.6.weight"),
        ("A head", 2, "mask_head.mix.weight"),
        ("A fourth head", 2, "extent.weight"),
    ],
)
def test_each_example_trains_evaluates_and_predicts(cli, quick, mine, section, files, tensor):
    found = re.findall(FILES, SECTIONS[section], re.S)
    assert len(found) == files
    for name, content in found:
        Path(name).write_text(content)
    train, evaluate = map(shlex.split, re.findall(r"^changewise (.+)", SECTIONS[section], re.M))
    is_joint = section != "An architecture"
    small = [word for word in quick if "." in word and (is_joint or not word.startswith("model"))]
    cli(*train, *small)
    for preset in mine.glob("model/*"):
        preset.unlink()

    scores = json.loads(cli(*evaluate, "--json"))["metrics"]
    assert [scores[key] is not None for key in ("mask/iou", "qa/accuracy")] == [True, is_joint]
    assert load_file(Path(evaluate[1], "model", "model.safetensors"))[tensor].any()
    result = changewise.load(evaluate[1]).predict(*np.zeros((2, 30, 50, 3), np.uint8))
    assert result.mask.shape == (30, 50)


@pytest.fixture
def fourth(mine, quick):
    for name, content in re.findall(FILES, SECTIONS["A fourth head"], re.S):
        Path(name).write_text(content)
    tiny = (mine / "model" / "extent.yaml").read_text().replace("small", "tiny")
    (mine / "model" / "extent.yaml").write_text(tiny)
    return ["train", "--config-dir", mine, *quick, "model=extent", "trainer.max_steps=3"]


def test_a_further_loss_is_weighed_logged_and_scored(cli, fourth):
    words = ["+loss.weights.extent=0.5", "trainer.log_every_n_steps=1", "run_dir=run", "--json"]
    result = json.loads(cli(*fourth, *words, "trainer.val_every_n_steps=3"))
    *_, row = read_history(Path("run/log.csv"))
    others = sum(row[f"train/{task}"] for task in ("mask", "caption", "qa"))
    assert row["train/loss"] == pytest.approx(others + 0.5 * row["train/extent"])
    config = changewise.compose(word for word in fourth[3:] if word.startswith("data"))
    (batch,) = next(iter(changewise.DataModule(config).val_dataloader()))
    network = changewise.load("run", "cpu", "fp32").network
    shares = network.extent(network(batch.before, batch.after).embeddings.mean((2, 3))).sigmoid()
    error = 100 * (shares[:, 0] - batch.masks.float().mean((1, 2))).abs().mean().item()
    assert result["metrics"]["extent/error"] == pytest.approx(error, rel=1e-4)
    assert row["val/extent/error"] == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [([], "Add +loss.weights.extent=WEIGHT"), (["extent", "depth"], 'losses["depth"]')],
)
def test_losses_and_weights_must_match(cli, fourth, weights, expected):
    words = [f"+loss.weights.{name}=1" for name in weights]
    assert expected in cli(*fourth, *words, "run_dir=run", status=2)
    assert not Path("run").exists()


def test_text_heads_need_only_the_methods_that_the_page_lists(cli, quick, mine):
    (mine / "changewise_terse.py").write_text(TEXT_HEADS)
    model = yaml.safe_load(cli("train", *quick, "--cfg", "job"))["model"]
    model |= {"architecture": "terse", "caption": {"word": "Roads."}, "qa": {"word": "No."}}
    (mine / "model" / "terse.yaml").write_text(yaml.safe_dump(model))
    words = [word for word in quick if not word.startswith("model")] + ["trainer.max_steps=1"]
    words += ["model=terse", "trainer.gradient_checkpointing=true", "run_dir=run"]
    cli("train", "--config-dir", mine, *words)
    saved = Path("run", "predictions.jsonl").read_text()
    assert '"Roads."' in saved
    assert '"No."' in saved
    dates, model = np.zeros((2, 32, 32, 3), np.uint8), changewise.load("run")
    assert model.predict(*dates).ask("Any change?") == "No."
    with pytest.raises(ChangewiseError, match="takes no context"):
        model.predict(*dates, ["Any change?"], context="Floods")

    (mine / "changewise_terse.py").rename(mine / "unused.py")
    del sys.modules["changewise_terse"]
    assert "changewise_terse.py on PYTHONPATH" in cli("evaluate", "run", status=2)


@pytest.mark.parametrize(
    ("backend", "name", "options", "expected"),
    [
        ("timm", "swin_tiny_patch4_window7_224", "{embed_dim:24}", "not a plain vision"),
        ("transformers", "swin", "{embed_dim:24}", "not a plain vision"),
        ("transformers", "vit_mae", "{hidden_size:12,intermediate_size:8}", "shuffles"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused(build, backend, name, options, expected):
    words = [f"model.encoder.{key}" for key in (f"backend={backend}", f"name={name}")]
    with pytest.raises(ChangewiseError, match=expected):
        build(*words, "~model.encoder.options", f"model.encoder.options={options}")


def test_a_timm_vit_loads_its_weights_and_a_misfit_is_named(build, hub):
    words = "model.encoder.pretrained=true", "~model.encoder.options"
    folder = hub["timm/vit_small_patch16_224.dino"]
    network = build(*words, f"model.encoder.name={folder}").encoder.backbone.network
    assert network.cls_token.equal(load_file(folder / "model.safetensors")["cls_token"])
    with pytest.raises(ChangewiseError, match=r"size mismatch for blocks\.0\.mlp"):
        build(*words, f"model.encoder.name={folder}", "+model.encoder.options.mlp_ratio=2")
