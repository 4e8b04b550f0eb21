import json
import os

import pytest
import torch

from changewise.models.encoder import Encoder
from changewise.storage.run_folder import read_history
from changewise.training.feature_cache import FeatureCache

FROZEN = ["model.encoder.tune=frozen", "data.augment.colour=0"]
IMAGES = torch.rand(3, 3, 32, 48, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def make(configure, tmp_path):
    def make(*overrides, seed=0, max_bytes=1e9, precision="fp32"):
        torch.manual_seed(seed)
        encoder = Encoder(configure("model=tiny", *FROZEN, *overrides).model.encoder, 3, True)
        encoder.cache = FeatureCache(encoder, tmp_path, max_bytes, precision)
        return encoder

    return make


@pytest.fixture
def encoded(monkeypatch):
    """How many images each call of the real encoder was given."""
    counts, compute = [], Encoder.compute
    monkeypatch.setattr(Encoder, "compute", lambda *a: counts.append(len(a[1])) or compute(*a))
    return counts


def looked_up(encoder, images):
    shared, deep = encoder(images, for_text=True)
    return [*shared, *deep]


def assert_is_the_encoder_s(encoder, images):
    torch.testing.assert_close(
        looked_up(encoder, images), encoder.compute(images), rtol=1e-3, atol=1e-4
    )


def entries(root):
    return sorted(root.rglob("*.safetensors"))


def test_another_run_reads_the_same_features_without_encoding(make, encoded):
    first = looked_up(make(), IMAGES[[0, 1, 0]])
    assert sum(encoded) == 2
    again = looked_up(make(), IMAGES[[1, 2, 0]])
    assert sum(encoded) == 3
    assert all(torch.equal(a[:2], b[[2, 0]]) for a, b in zip(first, again, strict=True))


def test_no_entry_is_stale(make, tmp_path):
    touched = IMAGES.clone()
    touched[:, 2, 31, 47] += 0.5
    for images in (IMAGES, touched, IMAGES.flip(-1), IMAGES.reshape(3, 3, 48, 32)):
        assert_is_the_encoder_s(make(), images)
    others = [
        "model.encoder.stride=8",
        "model.encoder.depths=2",
        "model.encoder.options.num_heads=4",
    ]
    for encoder in (make(seed=1), make(precision="bf16"), *map(make, others)):
        assert_is_the_encoder_s(encoder, IMAGES)
    assert len(entries(tmp_path)) == 3 * (4 + 5)


def test_what_an_interruption_leaves_is_replaced(make, tmp_path):
    make()(IMAGES)
    cut, empty, _ = entries(tmp_path)
    whole = cut.read_bytes()
    cut.write_bytes(whole[:-10])
    empty.write_bytes(b"")
    scraps = cut.with_name(f".{cut.name}.1.partial")
    scraps.write_bytes(b"half")
    os.utime(scraps, (0, 0))
    assert_is_the_encoder_s(make(), IMAGES)
    assert (cut.read_bytes(), scraps.exists()) == (whole, False)


def test_a_full_cache_stops_growing_and_stays_right(make, tmp_path):
    make()(IMAGES[:1])
    size = entries(tmp_path)[0].stat().st_size
    assert_is_the_encoder_s(make(seed=1, max_bytes=2.5 * size), IMAGES)
    assert len(entries(tmp_path)) == 2


def test_the_cache_works_in_bf16(make):
    encoder = make(precision="bf16")
    with torch.autocast("cpu", torch.bfloat16):
        cold, warm = looked_up(encoder, IMAGES), looked_up(encoder, IMAGES)
        plain = encoder.compute(IMAGES)
    torch.testing.assert_close(cold, warm, rtol=0, atol=0)
    torch.testing.assert_close(cold, plain, rtol=0.02, atol=0.02, check_dtype=False)


def test_features_beyond_float16_survive(make):
    encoder = make()
    encoder.backbone.network.pos_embed.data += 1e5
    torch.testing.assert_close(
        looked_up(encoder, IMAGES), encoder.compute(IMAGES), rtol=1e-2, atol=0
    )


def test_a_cached_run_trains_as_an_uncached_one(cli, quick, tmp_path, encoded):
    words = [*quick, *FROZEN, "loss.weights={caption:0,qa:0}", f"cache.root={tmp_path / 'cache'}"]
    words += ["trainer.max_steps=3", "trainer.log_every_n_steps=1", "--json"]
    runs, images = {}, {}
    for name, enabled in {"off": "false", "cold": "auto", "warm": "true"}.items():
        encoded.clear()
        printed = cli("train", *words, f"cache.enabled={enabled}", f"run_dir={tmp_path / name}")
        losses = [row["train/mask"] for row in read_history(tmp_path / name / "log.csv")]
        runs[name], images[name] = (losses, json.loads(printed)["gmacs"]), sum(encoded)
    assert runs["warm"] == runs["cold"]
    assert runs["warm"][0] == pytest.approx(runs["off"][0], rel=1e-3)
    assert runs["warm"][1] == runs["off"][1], "the model's cost is measured without the cache"
    assert images["cold"] - images["warm"] == len(entries(tmp_path / "cache")) > 0
    assert "GB for every view" in cli.printed.err


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [([], "tune=frozen"), (["model.encoder.tune=frozen"], "data.augment.colour=0")],
)
def test_a_cache_that_cannot_work_is_refused(cli, quick, overrides, expected):
    assert expected in cli("train", *quick, *overrides, "cache.enabled=true", status=2)


def test_a_resumed_run_finds_the_features_of_its_own_encoder(cli, quick, tmp_path):
    words = [*quick, *FROZEN, "loss.weights={caption:0,qa:0}", f"cache.root={tmp_path / 'cache'}"]
    first, second = tmp_path / "first", tmp_path / "second"
    cli("train", *words, "trainer.max_steps=0", "seed=1", f"run_dir={first}")
    cli("train", *words, "trainer.max_steps=1", f"init_from={first}", f"run_dir={second}")
    cli("train", f"resume={second}", "trainer.max_steps=2")
    assert len(list((tmp_path / "cache").iterdir())) == 1
