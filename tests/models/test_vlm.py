import json

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer

import changewise
from changewise.errors import ChangewiseError


@pytest.fixture(scope="module")
def vlm(pretrained, tmp_path_factory):
    """A miniature of SmolVLM, and the overrides that use it."""
    folder = tmp_path_factory.mktemp("vlm")
    tokenizer = AutoTokenizer.from_pretrained(pretrained[-1].partition("=")[2])
    tokenizer.save_pretrained(folder)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        "idefics3",
        vision_config={**small, "num_hidden_layers": 4, "image_size": 64, "patch_size": 16},
        text_config={**small, "num_hidden_layers": 2, "vocab_size": len(tokenizer)},
        scale_factor=2,
        pad_token_id=0,
    )
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    colours = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(colours))
    offline = ["model.detail=null", f"model.qa.reader.name={pretrained[-1].partition('=')[2]}"]
    return folder, ["model=vlm", f"model.encoder.name={folder}", "model.width=16", *offline]


@torch.no_grad()
def test_the_language_model_gets_each_date_as_the_pretrained_model_would_give_it(build, vlm):
    model, images = build(*vlm[1]), torch.rand(2, 1, 3, 64, 64)
    whole = AutoModelForImageTextToText.from_pretrained(vlm[0])
    expected = whole.get_image_features((images - 0.5) / 0.5, return_dict=True).pooler_output
    outputs, visual = model.encode(*images)
    tokens = model.qa_head.scene_tokens(outputs.with_layout(visual))
    torch.testing.assert_close(tokens[0, :8], torch.cat(list(expected)), atol=1e-5, rtol=1e-4)


def test_it_trains_evaluates_predicts_and_reloads(cli, quick, vlm, tmp_path):
    words = [*quick, *vlm[1], "model.caption.writer=llm", "trainer.max_steps=2"]
    trained = json.loads(cli("train", *words, f"run_dir={tmp_path / 'run'}", "--json"))
    again = cli("evaluate", tmp_path / "run", "split=val", "trainer.precision=fp32", "--json")
    assert json.loads(again)["metrics"] == trained["metrics"]
    cli("export", tmp_path / "run", "--format", "bundle", "--out", tmp_path / "shared")
    dates = np.random.default_rng(0).integers(256, size=(2, 30, 50, 3), dtype=np.uint8)
    one, other = (
        changewise.load(path).predict(*dates, "Where is the change?")
        for path in (tmp_path / "run", tmp_path / "shared" / "model")
    )
    assert one.mask.shape == (30, 50)
    assert (one.caption, one.answers) == (other.caption, other.answers)
    assert (tmp_path / "shared" / "model" / "bases" / "qa.reader").is_dir()


def test_a_model_with_no_language_part_is_refused(build, vlm, pretrained):
    with pytest.raises(ChangewiseError, match=r"preprocessor_config\.json|vision-language"):
        build(*vlm[1], pretrained[-2])
