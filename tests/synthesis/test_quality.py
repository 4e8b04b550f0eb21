import numpy as np
import pytest
import torch
from scipy import linalg

from changewise.errors import ChangewiseError
from changewise.records import Legend
from changewise.reports.synthesis import details
from changewise.tools.synthesis import quality
from changewise.tools.synthesis.material import Material, Square
from changewise.tools.synthesis.shortcuts import shortcut_auc


def material(legend):
    return Material(32, None, legend, "change", True, [], [], [], None)


def test_the_class_distance_of_worked_examples():
    found = quality.label_quality({0: 50, 1: 50}, {0: 100}, material(None))
    divergence = (0.5 * np.log2(0.5 / 0.75) + 0.5 * np.log2(0.5 / 0.25) + np.log2(1 / 0.75)) / 2
    assert found["class_js_distance"] == pytest.approx(divergence**0.5)
    classes = material(Legend(("same", "a", "b"), per_date=False))
    assert quality.label_quality({0: 9, 1: 1}, {0: 9, 2: 1}, classes)["class_js_distance"] == 1
    assert quality.label_quality({0: 9, 1: 1}, {0: 9}, classes)["class_js_distance"] is None


def test_the_probe_finds_a_cue_of_texture_and_is_blind_to_brightness():
    rng, kinds = np.random.default_rng(0), np.zeros((128, 128), np.int32)
    kinds[:64] = 1

    def squares(later):
        for before, other in rng.normal(0.5, 0.1, (8, 2, 128, 128, 1)):
            yield Square(before, later(before, other), kinds)

    changed = kinds[..., None] > 0
    assert shortcut_auc(squares(lambda same, other: np.where(changed, other, same))) > 0.97
    assert shortcut_auc(squares(lambda _, other: other + changed)) == pytest.approx(0.5, abs=0.06)
    assert shortcut_auc([Square(changed, changed, 0 * kinds)] * 2) is None


@pytest.mark.slow
def test_one_image_is_said_to_be_too_few(made):
    found = made.summary["quality"] | quality.distances(torch.ones(5, 4), torch.ones(1, 4))
    assert "need two" in details(made.summary | {"quality": found})["Images"]


@pytest.mark.slow
def test_fid_and_kid_follow_their_formulas():
    rng = np.random.default_rng(0)
    x, y = rng.normal(0, 1, (200, 4)), rng.normal(1, 1.5, (200, 4))
    a, b = np.cov(x.T), np.cov(y.T)
    fid = ((x.mean(0) - y.mean(0)) ** 2).sum() + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    xx, yy, xy = ((u @ v.T / 4 + 1) ** 3 for u, v in ((x, x), (y, y), (x, y)))
    kid = sum(k.sum() - k.trace() for k in (xx, yy)) / (200 * 199) - 2 * xy.mean()
    found = quality.distances(torch.from_numpy(x), torch.from_numpy(y))
    assert found["fid"] == pytest.approx(fid)
    assert found["kid"] == pytest.approx(kid, rel=0.1)


@pytest.mark.slow
def test_without_the_fid_extra_another_network_is_used_and_named(make, monkeypatch):
    def colours(pictures):
        return torch.tensor(np.mean(pictures, axis=(1, 2)))

    monkeypatch.setattr(quality, "find_spec", lambda _: None)
    monkeypatch.setattr(quality, "_timm_network", lambda _: colours)
    own, control = (
        make(12, f"data.synthetic.method={method}", fid="auto")
        for method in ("knowledge", "copy_paste")
    )
    found = own.summary["quality"]
    assert found["feature_network"] == quality.FALLBACK
    assert (found["real_images"], found["synthetic_images"]) == (16, 12)
    assert found["fid"] < control.summary["quality"]["fid"]
    assert make(12, out=own.root).summary["quality"] == found
    assert "fid" not in make(13, out=own.root).summary["quality"]


def test_a_lost_connection_does_not_change_the_scale_of_fid(monkeypatch):
    def offline():
        raise OSError("no network")

    monkeypatch.setattr(quality, "find_spec", lambda _: True)
    monkeypatch.setattr(quality, "_inception", offline)
    with pytest.raises(ChangewiseError, match=f"no network\n.*--fid {quality.FALLBACK}"):
        quality.image_quality([], [], "auto")


@pytest.mark.slow
def test_a_network_that_does_not_load_loses_no_pairs(make, tmp_path):
    with pytest.raises(ChangewiseError, match="The pairs are made"):
        make(2, out=tmp_path, fid=str(tmp_path / "missing"))
    assert (tmp_path / "report.html").exists()


@pytest.mark.real_data
def test_the_fallback_network_tells_a_set_from_noise():
    rng = np.random.default_rng(0)
    noise = list(rng.integers(256, size=(6, 64, 64, 3), dtype=np.uint8))
    flat = [np.full((64, 64, 3), level, np.uint8) for level in (90, 100, 110)]
    near, far = (quality.image_quality(noise[:3], x, quality.FALLBACK) for x in (noise[3:], flat))
    assert near["fid"] < far["fid"]
