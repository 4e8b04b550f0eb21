"""Whether the pairs are what their labels say."""

import json
import shutil
from itertools import islice
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from changewise.data_modules.mixture import load_mixture
from changewise.errors import ChangewiseError
from changewise.language.facts import PLACES, mask_facts
from changewise.language.generation.answers import answer
from changewise.metrics.text_tallies import agrees, is_correct
from changewise.records import TASKS
from changewise.tools.synthesis.layout import lay_out
from changewise.tools.synthesis.plan import Change, plan_by_statistics


def is_water(images):
    return images[..., 2].astype(int) - images[..., 0] > 60


def share_on_dark_land(made):
    return (made.images("A")[..., 0] < 130)[made.images("label") > 0].mean()


def test_masks_match_the_pixels_that_changed(made):
    masks, water = made.images("label") > 0, is_water(made.images("B"))
    assert (masks & water).sum() / (masks | water).sum() > 0.85
    assert not is_water(made.images("A")).any()


def test_what_was_removed_shows_on_the_first_date(make, world, tmp_path):
    for source, folder in (("B", "A"), ("A", "B"), ("label", "label")):
        shutil.copytree(world / source, tmp_path / folder)
    made = make(4, f"data.root={tmp_path}")
    masks, water = made.images("label") > 0, is_water(made.images("A"))
    assert water[masks].mean() > 0.85


def test_text_is_true_of_the_masks(made, data):
    config = data("data.real_fraction=0.5", f"data.synthetic.root={made.root}")
    tiles = load_mixture(config, {}, TASKS).sources(TASKS)[-1].tiles
    assert len(tiles) == 24
    verdicts = []
    for tile in tiles:
        facts = mask_facts(tile.read().mask == 1)
        assert tile.captions
        assert all(agrees(c.text, facts) and c.origin == "rule" for c in tile.captions)
        verdicts += [is_correct(q, answer(q.text, facts, "flooding")) for q in tile.questions]
    assert verdicts.count(True) > 24
    assert False not in verdicts


def test_change_goes_where_real_change_went_unless_placed_at_random(made, make):
    assert share_on_dark_land(made) > 0.9
    assert 0.25 < share_on_dark_land(make(24, "data.synthetic.method=random")) < 0.75


def test_unchanged_ground_differs_between_the_dates_except_in_the_control(made, make):
    def dates(made):
        far = [cv2.dilate(mask, np.ones((7, 7))) == 0 for mask in made.images("label")]
        return [made.images(date)[np.array(far)].astype(float) for date in "AB"]

    before, after = dates(made)
    assert after.mean() / before.mean() == pytest.approx(0.8, abs=0.05)
    control = make(4, "data.synthetic.method=copy_paste")
    assert np.array_equal(*dates(control))
    assert np.array_equal(is_water(control.images("B")), control.images("label") > 0)


def test_seams_appear_on_unchanged_ground_too(make, monkeypatch):
    with_seams = make(4)
    monkeypatch.setattr("changewise.tools.synthesis.render._SEAM_SHIFT", 0)
    without = make(4)
    masks = with_seams.images("label")
    assert np.array_equal(masks, without.images("label"))
    for date in "AB":
        gaps = np.abs(with_seams.images(date).astype(int) - without.images(date)).max(axis=-1)
        assert 0.02 < (gaps > 4)[masks == 0].mean() < 0.3


def test_the_proportion_is_that_of_the_labelled_pairs(made, data):
    tiles = load_mixture(data("data.real_fraction=0.5"), {}, ["mask"]).split("train")
    real, own = np.mean([tile.read().mask for tile in tiles]), (made.images("label") > 0).mean()
    quality = made.summary["quality"]
    assert (quality["real_change_ratio"], quality["change_ratio"]) == pytest.approx((real, own))
    assert own == pytest.approx(real, abs=0.002)


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=30), st.integers(0, 9))
def test_every_donor_has_its_turn_and_the_mean_area_holds(shares, seed):
    donors = [SimpleNamespace(share=share, shares={1: share}) for share in shares]
    knowledge = SimpleNamespace(donors=donors, share=np.mean(shares))
    plans = list(islice(plan_by_statistics(knowledge, seed, ""), 100))
    assert sorted(plan.exemplar for plan in plans[: len(shares)]) == list(range(len(shares)))
    assert np.mean([p.changes[0].share for p in plans]) == pytest.approx(np.mean(shares), abs=0.02)


@pytest.mark.parametrize("place", PLACES)
def test_a_layout_has_the_planned_area_and_place_and_shows_only_real_change(place):
    donor = np.zeros((96, 96), np.int32)
    donor[20:40, 30:50], donor[60:70, 60:80] = 3, 5
    taken = np.eye(96, dtype=bool)
    change, flat = Change(0, (3,), 0.04, place), lambda _: np.zeros((96, 96), np.float32)
    patch = lay_out(change, donor, flat, 0, taken, np.random.default_rng(0))
    region = patch.kinds == 3
    assert region.sum() == np.count_nonzero(patch.kinds) == round(0.04 * 96**2)
    assert mask_facts(region).place == place
    assert not (region & taken).any()
    columns, rows = np.rint(patch.source[region]).astype(int).T
    assert (donor[rows, columns] == 3).all()


def test_land_cover_pairs_show_each_class_on_its_date(make, data, tmp_path):
    colours = np.array([(120, 120, 120), (0, 200, 0), (220, 0, 0), (0, 0, 220)])
    rng = np.random.default_rng(0)
    for number in range(12):
        covers = np.zeros((2, 48, 48), np.uint8)
        covers[:, 5:20, 5:20], covers[:, 30:38, 30:38] = [[[1]], [[2]]], [[[3]], [[1]]]
        dates = (colours[covers] + rng.integers(20, size=(2, 48, 48, 3))).astype(np.uint8)
        for folder, values in zip(("A", "B", "label1", "label2"), [*dates, *covers], strict=True):
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(values).save(tmp_path / folder / f"p{number}.png")
    words = f"data.root={tmp_path}", "data.labels.classes={same:0,tree:1,new_roof:2,water:3}"
    made = make(4, *words)
    mixture = load_mixture(data(*words, f"data.synthetic.root={made.root}"), {}, TASKS)
    for tile in mixture.sources(TASKS)[-1].tiles:
        pixels = tile.read()
        changed = pixels.mask == 1
        assert set(map(tuple, pixels.classes[changed])) <= {(1, 2), (3, 1)}
        for date, classes in zip((pixels.before, pixels.after), pixels.classes.T, strict=True):
            assert (date.argmax(-1) == colours[classes.T].argmax(-1))[changed].mean() > 0.95
        assert tile.captions[0].text.endswith("The main change is from tree to new roof.")
        assert [question.answer for question in tile.questions[-2:]] == ["Tree.", "New roof."]
    assert made.summary["quality"]["class_js_distance"] < 0.2
    page = (made.root / "report.html").read_text(encoding="utf-8")
    assert page.count("Largest classes: tree to new roof 9.8%, water to tree 2.8%.") >= 6


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(("dtype", "scale", "bands"), [("uint16", 30, 5), ("uint8", 1, 4)])
def test_other_bands_and_nodata_come_out_whole_and_on_the_same_scale(
    make, data, world, tmp_path, dtype, scale, bands
):
    for path in world.glob("*/p?.png"):
        values = np.atleast_3d(Image.open(path)).astype(dtype)
        if path.parent.name != "label":
            values = values[..., [0, 1, 2, 0, 1][:bands]] * scale
            values[0, :5] = 0
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        profile = {"count": values.shape[-1], "dtype": dtype, "photometric": "MINISBLACK"}
        name = tmp_path / path.parent.name / f"{path.stem}.tif"
        with rasterio.open(name, "w", "GTiff", 48, 48, **profile) as file:
            file.write(values.transpose(2, 0, 1))
    words = f"data.root={tmp_path}", "data.nodata=0"
    made = make(6, *words)
    for path in made.root.glob("B/*"):
        with rasterio.open(path) as file:
            assert file.read().min() >= 0
    with pytest.raises(ChangewiseError, match=r"made with bands=None, not \[1, 2\]"):
        make(6, *words, "data.bands=[1,2]", out=made.root)
    config = data(*words, f"data.synthetic.root={made.root}")
    real, own = (
        np.stack([tile.read().before for tile in source.tiles])
        for source in load_mixture(config, {}, ["mask"]).sources(["mask"])
    )
    assert own.mean(axis=(0, 1, 2)) == pytest.approx(np.nanmean(real, axis=(0, 1, 2)), rel=0.15)


@pytest.mark.real_data
@pytest.mark.parametrize("words", [["ombria", "data.real_fraction=0.05"], ["sztaki"]])
def test_real_sets_keep_their_proportion(cli, real_data, tmp_path, words):
    flags = "--out", tmp_path, "--count", 30, "--json"
    quality = json.loads(cli("synthesize", real_data / words[0], *words[1:], *flags))["quality"]
    own = np.mean([np.asarray(Image.open(path)) > 0 for path in tmp_path.glob("label/*")])
    assert own == pytest.approx(quality["real_change_ratio"], abs=0.02)
