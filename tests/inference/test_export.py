import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from peft import AutoPeftModelForCausalLM, PeftModel
from transformers import AutoModel

import changewise
from changewise.records import Legend


@pytest.fixture
def on_bases(store, pretrained, tmp_path):
    """A model folder, and the folder of its base models, which a test may remove."""
    root = pretrained[-1].partition("=")[2].removesuffix("/llm")
    bases = shutil.copytree(root, tmp_path / "bases")
    overrides = [word.replace(root, str(bases)) for word in pretrained]
    return store(
        "model=tiny", "model.caption.max_tokens=4", "model.qa.max_tokens=4", *overrides
    ), bases


def test_peft_loads_the_adapters(cli, on_bases, tmp_path):
    folder, bases = on_bases
    cli("export", folder, "--out", tmp_path, "--format", "peft")
    ours = changewise.load(folder, "cpu", "fp32").network
    ids, images = torch.arange(12)[None], torch.rand(1, 3, 28, 28)
    llm = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapters/qa", dtype=torch.float32)
    torch.testing.assert_close(llm(ids).logits, ours.qa_head.network(ids).logits)
    with llm.disable_adapter():
        assert not torch.allclose(llm(ids).logits, ours.qa_head.network(ids).logits, atol=1e-4)
    vit = PeftModel.from_pretrained(
        AutoModel.from_pretrained(bases / "vit"), tmp_path / "adapters/encoder"
    )
    torch.testing.assert_close(vit(images)[0], ours.encoder.backbone.network(images)[0])


def test_a_bundle_can_move_and_needs_no_base_models(cli, on_bases, noise, tmp_path):
    (folder, bases), dates = on_bases, noise(32, 32)
    expected = changewise.load(folder).predict(*dates, "Where?", probabilities=True)
    cli("export", folder, "--out", tmp_path / "out", "--format", "bundle")
    moved = (tmp_path / "out" / "model").rename(tmp_path / "moved")
    shutil.rmtree(bases)
    found = changewise.load(moved).predict(*dates, "Where?", probabilities=True)
    assert np.array_equal(found.probability, expected.probability)
    assert found.answers == expected.answers
    with pytest.raises(changewise.ChangewiseError, match="does not exist"):
        changewise.load(folder)


def test_an_adapter_on_random_weights_is_not_exported(cli, folder, tmp_path):
    message = cli("export", folder, "--out", tmp_path, "--format", "peft", status=2)
    assert "no LoRA adapter on a pretrained base" in message


def test_what_cannot_be_exported_is_named(cli, folder, store, tmp_path, monkeypatch):
    out = "--out", tmp_path
    baseline = store("model=fc_siam_diff_tiny", legend=None)
    assert "no LoRA adapter" in cli("export", baseline, *out, "--format", "peft", status=2)
    monkeypatch.setattr("changewise.errors.find_spec", lambda name: None)
    assert 'pip install ".[onnx]"' in cli("export", folder, *out, status=2)
    assert 'pip install ".[serve]"' in cli("serve", folder, status=2)
    assert "32 to 2,048" in cli("export", folder, *out, "--tile", 8, status=2)
    assert "goes with" in cli("export", folder, *out, "--format", "peft", "--tile", 64, status=2)
    (tmp_path / "mask.onnx").touch()
    assert "exists" in cli("export", folder, *out, status=2)


@pytest.mark.slow
def test_onnx_runtime_gives_torch_s_mask_and_classes(cli, store, pretrained, noise, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    legend = Legend(("unchanged", "field", "road"), per_date=True)
    folder = store("model=tiny", *pretrained, "data.nodata=0", legend=legend)
    cli("export", folder, "--out", tmp_path, "--format", "onnx", "--tile", 64)
    session = onnxruntime.InferenceSession(tmp_path / "mask.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["changewise"])
    assert (about["classes"], about["nodata"]) == (list(legend.names), 0)
    dates = noise(64, 64).transpose(0, 3, 1, 2) / np.float32(255)
    dates[:, :, :8] = np.nan
    (chances,), (classes,) = session.run(None, {"before": dates[:1], "after": dates[1:]})
    result = changewise.load(folder, "cpu", "fp32").predict(*dates, value_range=(0, 1))
    mask = (chances > about["threshold"]) & result.valid
    assert 0.1 < result.mask.mean() < 0.9
    assert (mask == result.mask).mean() >= 0.999
    assert (classes * mask == result.classes).mean() >= 0.999
    assert (
        str(Path(changewise.__file__).parent).encode() not in (tmp_path / "mask.onnx").read_bytes()
    )
