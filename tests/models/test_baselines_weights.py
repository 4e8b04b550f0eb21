"""Published weight files, and their download, against plain reference networks."""

import argparse
import io
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from reference_networks import (
    LATER_STAGES,
    Tensors,
    plain_change3d,
    plain_changeformer,
    plain_x3d,
    plain_x3d_stage,
)
from safetensors.torch import load_file
from torch.nn import functional as F
from transformers import SegformerConfig, SegformerForSemanticSegmentation

from changewise.errors import ChangewiseError
from changewise.models.base import Normalisation
from changewise.models.baselines.downloads import PublishedBackbone
from changewise.models.blueprint import Blueprint
from changewise.models.configs.baselines import Change3DConfig
from changewise.models.precision import Hardware
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import Legend


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


@pytest.fixture(scope="module")
def fresh(configure):
    x3d = "model.encoder.widths=[24,48,96]", "model.encoder.depths=[3,2,1]"
    configs = {
        "changeformer": configure("model=changeformer_tiny", "model.encoder.depths=[1,1,2,1]"),
        "change3d": configure("model=change3d", *x3d, "model.encoder.frame_size=32"),
        "captioner": configure("model=change3d_caption", *x3d, "model.encoder.frame_size=32"),
    }

    def fresh(name, path, bands=3, legend=None):
        config = configs[name].model.model_copy(update={"weights": str(path)})
        normalisation = Normalisation(mean=[0.1] * bands, std=[0.1] * bands)
        vocabulary = Vocabulary.learn(["a road"] * 2, 260) if config.needs_vocabulary else None
        plan = Blueprint(config, normalisation, vocabulary, legend)
        return plan.build(Hardware.choose("cpu", "fp32")).eval()

    return fresh


@pytest.fixture(scope="module")
def published():
    """ChangeFormer's tensors, two dates, and the five logit maps that they give."""
    torch.manual_seed(0)
    tensors, dates = Tensors(), torch.rand(2, 2, 3, 64, 96)
    logits = plain_changeformer(tensors, *dates)
    return dict(tensors), dates, logits


@pytest.mark.parametrize("zipped", [True, False])
def test_a_changeformer_checkpoint_gives_the_reference_s_logits(fresh, published, tmp_path, zipped):
    tensors, dates, logits = published
    state = {f"module.{name}": tensor for name, tensor in tensors.items()}
    stored = {"epoch_id": 9, "best_val_acc": np.float64(0.9), "model_G_state_dict": state}
    torch.save(stored, tmp_path / "best_ckpt.pt", _use_new_zipfile_serialization=zipped)
    model = fresh("changeformer", tmp_path / "best_ckpt.pt")
    model.load_starting_weights()
    outputs = model(*dates)
    expected = [each[:, 1] - each[:, 0] for each in logits]
    found = [*outputs.side_logits, outputs.mask_logits]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


class ConfigNode(dict):
    pass


@torch.no_grad()
def test_an_x3d_file_gives_the_reference_s_features(fresh, tmp_path):
    torch.manual_seed(0)
    tensors, clip = Tensors(), torch.rand(1, 3, 3, 24, 32)
    model = fresh("change3d", tmp_path / "X3D_L.pyth")
    expected = plain_x3d(tensors, clip)
    others = {"cfg": ConfigNode(a=argparse.Namespace(b=Path("c"))), "history": np.arange(3)}
    torch.save({"model_state": {**tensors, **LATER_STAGES}, **others}, tmp_path / "X3D_L.pyth")
    model.load_starting_weights()
    found = torch.nn.Sequential(*model.encoder.stages)(clip)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)

    grey = fresh("change3d", tmp_path / "X3D_L.pyth", bands=1)
    grey.load_starting_weights()
    clip = torch.rand(1, 1, 3, 8, 8)
    as_colour = plain_x3d_stage(tensors, 0, clip.repeat(1, 3, 1, 1, 1))
    torch.testing.assert_close(grey.encoder.stages[0](clip), as_colour)


@torch.no_grad()
@pytest.mark.parametrize("semantic", [False, True])
def test_a_whole_change3d_checkpoint_gives_the_reference_s_logits(fresh, tmp_path, semantic):
    torch.manual_seed(0)
    x3d, own, dates = Tensors(), Tensors(), torch.rand(2, 2, 3, 24, 32)
    three = {"decoder_pre": 4, "decoder_change": 1, "decoder_post": 4}
    logits = list(plain_change3d(x3d, own, *dates, three if semantic else {"decoder": 1}))
    state = prefixed("encoder.x3d.", x3d | LATER_STAGES) | dict(own)
    # Their scripts save the best tensors bare, and the last ones beside other things.
    torch.save({"state_dict": state, "lr": np.float64(1)} if semantic else state, tmp_path / "w")
    legend = Legend(("unchanged", "a", "b", "c"), per_date=True)
    model = fresh("change3d", tmp_path / "w", legend=legend if semantic else None)
    model.load_starting_weights()
    outputs = model(*dates)
    torch.testing.assert_close(outputs.mask_logits, logits[semantic][:, 0], rtol=1e-4, atol=1e-3)
    if semantic:
        expected = torch.stack(logits[::2], 2)[:, 1:]
        torch.testing.assert_close(outputs.class_logits, expected, rtol=1e-4, atol=1e-3)
    other = fresh("change3d", tmp_path / "w", legend=None if semantic else legend)
    with pytest.raises(ChangewiseError, match="a Change3D checkpoint for these labels"):
        other.load_starting_weights()


@torch.no_grad()
def test_a_captioner_s_checkpoint_gives_its_encoder(fresh, tmp_path):
    torch.manual_seed(0)
    x3d, frame, dates = Tensors(), torch.randn(1, 3, 1, 32, 32), torch.rand(2, 1, 3, 32, 32)
    model = fresh("captioner", tmp_path / "w")
    before, after = model.stack_dates(*dates)[:, None, :, None]
    expected = plain_x3d(x3d, torch.cat([before, frame, after], 2))[:, :, 1].flatten(2).mT
    state = prefixed("x3d.", x3d | LATER_STAGES) | {"perception_frames": frame, "fc.0.0": frame}
    # Their script pickles whole optimisers.
    optimizer = torch.optim.Adam([weight := torch.nn.Parameter(torch.ones(2))])
    weight.grad = torch.ones(2)
    optimizer.step()
    torch.save({"encoder_image": state, "decoder_optimizer": optimizer}, tmp_path / "w")
    model.load_starting_weights()
    torch.testing.assert_close(model.encode(*dates)[1].change, expected, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_segformer_from_the_hub_gives_the_features_of_transformers_own(fresh, tmp_path):
    torch.manual_seed(0)
    shape = {"hidden_sizes": [8, 16, 16, 16], "num_attention_heads": [1, 2, 2, 2]}
    config = SegformerConfig(depths=[1, 2, 3, 1], decoder_hidden_size=8, **shape)
    theirs, images = SegformerForSemanticSegmentation(config).eval(), torch.randn(1, 3, 64, 96)
    for parameter in theirs.parameters():
        parameter.add_(torch.randn_like(parameter) / 5)
    theirs.save_pretrained(tmp_path)
    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    for stage in theirs.segformer.stages[1:3]:
        del stage.blocks[-1]
    expected = theirs(images, output_hidden_states=True).hidden_states
    model = fresh("changeformer", tmp_path / "pytorch_model.bin")
    model.load_starting_weights()
    found = [features.permute(0, 3, 1, 2) for features in model.encoder(images)]
    torch.testing.assert_close(found, list(expected), rtol=1e-3, atol=1e-3)


@torch.no_grad()
def test_segformer_s_original_file_fills_the_encoder(fresh, published, tmp_path):
    tensors = {k.replace("Tenc_x2", "backbone"): x for k, x in published[0].items() if "Tenc" in k}
    name = "backbone.patch_embed2.proj.weight"
    tensors |= {name: tensors[name][..., :3, :3], "decode_head.conv_seg.bias": torch.ones(150)}
    torch.save({"meta": {"iter": 1}, "state_dict": tensors}, tmp_path / "segformer.pth")
    model, x = fresh("changeformer", tmp_path / "segformer.pth"), torch.randn(1, 8, 9, 12)
    model.load_starting_weights()
    expected = F.conv2d(x, tensors[name], tensors[name.replace("weight", "bias")], 2, 1)
    torch.testing.assert_close(model.encoder.stages[1].embed(x), expected)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda path, state: None, "is not a file"),
        (lambda path, state: path.write_text("<html>Not found</html>"), "cannot be read"),
        (lambda path, state: path.touch(), "cannot be read"),
        (lambda path, state: torch.save([1, 2], path), "has no tensor Tenc_x2.patch_embed1"),
        (lambda path, state: torch.save({"model_state": state}, path), "Give ChangeFormer V6's"),
        (
            lambda path, state: torch.save({**state, "Tenc_x2.norm4.bias": torch.ones(3)}, path),
            r"norm4.bias has the shape \(3,\), not \(16,\)",
        ),
        (
            lambda path, state: torch.save({**state, "Tenc_x2.block1.1.x": torch.ones(8)}, path),
            "1 of its tensors would be left out, such as Tenc_x2.block1.1.x",
        ),
    ],
)
def test_a_wrong_file_is_refused_and_changes_nothing(fresh, published, tmp_path, write, expected):
    write(tmp_path / "w.pt", published[0])
    model = fresh("changeformer", tmp_path / "w.pt")
    first = next(model.parameters()).clone()
    with pytest.raises(ChangewiseError, match=expected):
        model.load_starting_weights()
    assert torch.equal(next(model.parameters()), first)


def test_nothing_in_a_file_is_called(fresh, published, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "made"),)

    torch.save({**published[0], "extra": MakesAFolder()}, tmp_path / "w.pt")
    with pytest.raises(ChangewiseError, match="without running code"):
        fresh("changeformer", tmp_path / "w.pt").load_starting_weights()
    assert not (tmp_path / "made").exists()


@pytest.fixture
def host(monkeypatch, tmp_path):
    """Stands in for X3D's host, with an empty cache. Each request takes the next of `replies`."""
    replies = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, content, missing = replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(len(content) + missing))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_): ...

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/X3D_L.pyth"
        monkeypatch.setattr(Change3DConfig, "backbone", PublishedBackbone("X3D-L", url))
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield replies
        server.shutdown()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((404, b"", 0), "404"),
        ((200, b"<html>Log in</html>", 0), "not a weight file"),
        ((200, b"PK", 9), "complete message body"),
        (None, "offline mode"),
    ],
)
def test_a_failed_download_says_what_to_do_and_is_not_kept(
    configure, host, monkeypatch, tmp_path, reply, cause
):
    host.append(reply)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", reply is None)
    ways = "X3D_L.pyth and add model.weights=FILE, or add model.encoder.pretrained=false"
    with pytest.raises(ChangewiseError, match=f"{cause}.*{ways}"):
        configure("model=change3d").model.starting_file()
    assert not list(tmp_path.rglob("*X3D_L*"))


def test_a_run_starts_from_the_download_or_stops_and_its_results_say_which(
    cli, quick, host, tmp_path
):
    tensors, file = Tensors(), io.BytesIO()
    plain_x3d(tensors, torch.rand(1, 3, 3, 8, 8))
    torch.save({"model_state": dict(tensors)}, file)
    host += [(503, b"", 0), (200, file.getvalue(), 0)]
    words = ["train", "model=change3d", "model.encoder.depths=[3,2,1]", "trainer.max_steps=0"]
    words += [word for word in quick if not word.startswith("model")]
    assert "Cannot download X3D-L" in cli(*words, f"run_dir={tmp_path / 'a'}", status=2)
    assert not (tmp_path / "a").exists()
    assert str(tmp_path / "cache") in cli(*words, "--fetch")
    cli(*words, f"run_dir={tmp_path / 'a'}")
    stored = load_file(tmp_path / "a/model/model.safetensors")
    assert stored["encoder.stages.0.0.weight"].equal(tensors["blocks.0.conv.conv_t.weight"])
    assert "| Started from | X3D-L |" in (tmp_path / "a/model/README.md").read_text()
    assert "random" not in (tmp_path / "a/scores.md").read_text()

    cli(*words, "model.encoder.pretrained=false", f"run_dir={tmp_path / 'b'}")
    for name in ("model/README.md", "scores.md", "scores.tex", "scores.csv", "report.html"):
        assert "started from random weights" in (tmp_path / "b" / name).read_text()
    scored = json.loads(cli("evaluate", tmp_path / "b/model", f"out={tmp_path / 'c'}", "--json"))
    assert scored["start"] == "random weights"


@pytest.mark.parametrize("preset", ["changeformer", "change3d", "change3d_caption"])
def test_only_a_full_size_preset_downloads(configure, monkeypatch, preset):
    monkeypatch.setattr(PublishedBackbone, "fetch", lambda backbone: backbone.name)
    full, tiny = (configure(f"model={name}").model for name in (preset, f"{preset}_tiny"))
    assert full.starting_file() == ("SegFormer-B2" if preset == "changeformer" else "X3D-L")
    assert tiny.starting_file() is None
    released = full.model_dump(exclude={"encoder": {"pretrained"}})
    assert type(full).parse(released).starting_file() is None
