"""Whether the pairs are what their labels say."""

import json
import shutil
from itertools import islice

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
from changewise.tools.synthesis.material import Square
from changewise.tools.synthesis.objects import cut_out, find_spot
from changewise.tools.synthesis.plan import draw_plans

HALF, RANDOM = "data.real_fraction=0.5", "data.synthetic.method=random"


def is_water(images):
    return images[..., 2].astype(int) - images[..., 0] > 60


def iou(one, other):
    return (one & other).sum() / (one | other).sum()


def test_masks_match_the_pixels_that_changed(made):
    before, after = (is_water(made.images(date)) for date in "AB")
    assert iou(made.images("label") > 0, after & ~before) > 0.9


def test_what_was_removed_shows_on_the_first_date(make, world, tmp_path):
    for source, folder in (("B", "A"), ("A", "B"), ("label", "label")):
        shutil.copytree(world / source, tmp_path / folder)
    made = make(8, f"data.root={tmp_path}")
    before, after = (is_water(made.images(date)) for date in "AB")
    assert made.summary["quality"]["change_ratio"] > 0.12, "more than the backgrounds' own"
    assert iou(made.images("label") > 0, before & ~after) > 0.9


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


def test_change_goes_where_real_change_went_unless_placed_at_random(made, make, world):
    def share_on_dark_land(made):
        added = made.images("label") > made.backgrounds(world, "label")
        return (made.backgrounds(world, "A")[..., 0] < 130)[added].mean()

    assert share_on_dark_land(made) > 0.8
    assert share_on_dark_land(make(24, HALF, RANDOM)) < 0.6


def test_ground_with_nothing_pasted_keeps_both_real_dates(made, world):
    after = made.images("B")
    far = np.array([cv2.dilate(np.uint8(x), np.ones((11, 11))) == 0 for x in is_water(after)])
    assert far.mean() > 0.2
    for date in "AB":
        assert np.array_equal(made.images(date)[far], made.backgrounds(world, date)[far])


def test_the_control_has_hard_edges_and_otherwise_identical_dates(make):
    control = make(4, "data.synthetic.method=copy_paste")
    before, after, masks = map(control.images, ("A", "B", "label"))
    assert np.array_equal(before[masks == 0], after[masks == 0])
    assert iou(is_water(after), masks > 0) > 0.97


def test_an_object_at_both_dates_is_no_change(made):
    before, after = (made.images(date) for date in "AB")
    both = is_water(before) & is_water(after)
    assert both.mean() > 0.01
    assert (made.images("label")[both] > 0).mean() < 0.02
    assert (before[both] != after[both]).any(axis=-1).mean() > 0.9


def test_unlabelled_change_does_not_reach_a_background(make, world, tmp_path):
    root = shutil.copytree(world, tmp_path / "world")
    for path in root.glob("label/p1?.png"):
        Image.fromarray(np.asarray(Image.open(path)) // 2).save(path)
    made = make(16, f"data.root={root}", "data.labels.ignore=[127]")
    before, after = (is_water(made.images(date)) for date in "AB")
    assert (made.backgrounds(root, "label") == 127).any()
    assert iou(made.images("label") > 0, after & ~before) > 0.9


def test_an_object_in_a_wide_unlabelled_border_stays_visible(make, world, tmp_path):
    root = shutil.copytree(world, tmp_path / "world")
    for path in root.glob("label/*"):
        mask = np.asarray(Image.open(path))
        Image.fromarray(np.maximum(mask, cv2.dilate(mask, np.ones((7, 7))) // 2)).save(path)
    made = make(8, f"data.root={root}", "data.labels.ignore=[127]")
    assert is_water(made.images("B"))[made.images("label") > 0].mean() > 0.9


def test_new_things_show_even_where_the_first_date_has_more_contrast(make, world, tmp_path):
    root, rng = shutil.copytree(world, tmp_path / "world"), np.random.default_rng(0)
    for path in root.glob("A/*"):
        flooded = np.asarray(Image.open(root / "label" / path.name))[..., None] > 0
        Image.fromarray(np.uint8(rng.integers(20, size=(48, 48, 3)) + 230 * flooded)).save(path)
    made = make(8, f"data.root={root}")
    assert is_water(made.images("B"))[made.images("label") > 0].mean() > 0.9


def test_no_pair_only_repeats_a_real_one(made, world):
    assert (made.images("B") != made.backgrounds(world, "B")).any(axis=(1, 2, 3)).all()


def test_a_square_that_is_mostly_nodata_is_no_background(make, world, tmp_path):
    root = shutil.copytree(world, tmp_path / "world")
    for path in root.glob("A/p1?.png"):
        Image.fromarray(np.asarray(Image.open(path)) * (np.arange(48) > 30)[:, None]).save(path)
    lines = make(16, f"data.root={root}", "data.nodata=0").lines("provenance")
    assert all(line["background"]["pair"][-2] == "p" for line in lines)


def test_the_report_gives_both_proportions(made, data):
    tiles = load_mixture(data(HALF), {}, ["mask"]).split("train")
    real, own = np.mean([tile.read().mask for tile in tiles]), (made.images("label") > 0).mean()
    quality = made.summary["quality"]
    assert (quality["real_change_ratio"], quality["change_ratio"]) == pytest.approx((real, own))


@given(st.integers(1, 30), st.integers(0, 9))
def test_every_background_has_its_turn(donors, seed):
    plans = list(islice(draw_plans(donors, seed, ""), 2 * donors))
    assert sorted(plan.background for plan in plans) == sorted(2 * list(range(donors)))


def only_object(top, left, height, width, bands=1):
    kinds = np.zeros((96, 96), np.int32)
    kinds[top : top + height, left : left + width] = 3
    after = np.float32(kinds[..., None] > 0).repeat(bands, axis=-1)
    (cutout,) = cut_out(Square(0 * after, after, kinds))
    return cutout, kinds > 0


@given(*[st.integers(0, 90)] * 2, *[st.integers(6, 96)] * 2, st.integers(0, 99))
def test_a_moved_object_keeps_its_label_and_its_cut_edges_hidden(top, left, height, width, seed):
    cutout, real = only_object(top, left, height, width)
    posed = cutout.posed(96, rng := np.random.default_rng(seed))
    _, box = find_spot(posed, np.zeros((96, 96), bool), None, None, rng)
    placed = np.zeros((96, 96), bool)
    placed[box] = posed.kinds == 3
    assert iou(posed.kinds == 3, posed.dates[1, ..., 0] > 0.5) > 0.7

    def edges(mask):
        return sum(edge.any() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))

    assert edges(placed) >= edges(real)


def test_a_speck_of_many_bands_keeps_its_label():
    cutout, rng = only_object(40, 40, 1, 1, bands=200)[0], np.random.default_rng(0)
    assert all((cutout.posed(96, rng).kinds == 3).sum() == 1 for _ in range(10))


@pytest.mark.parametrize("place", PLACES)
def test_an_object_goes_to_the_planned_place(place):
    cutout, placed = only_object(40, 40, 8, 8)[0], np.zeros((96, 96), bool)
    rng = np.random.default_rng(0)
    spots = [find_spot(cutout, placed, None, place, rng) for _ in range(3)]
    placed[min(spots, key=lambda spot: spot[0])[1]] = cutout.kinds > 0
    assert mask_facts(placed).place == place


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
        is_built = (pixels.classes[changed][:, 1] == 2).mean() > 0.5
        was, now = ("Tree.", "New roof.") if is_built else ("Water.", "Tree.")
        assert tile.captions[0].text.endswith(f"change is from {was[:-1]} to {now}".lower())
        assert [question.answer for question in tile.questions[-2:]] == [was, now]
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
def test_texture_gives_change_away_in_the_control_far_more(cli, real_data, tmp_path):
    def probe(method):
        flags = "--out", tmp_path / method, "--count", 30, "--method", method, "--json"
        words = real_data / "levir-text", "data.real_fraction=0.05"
        return json.loads(cli("synthesize", *words, *flags))["quality"]["shortcut_auc"]

    assert probe("knowledge") < 0.8
    assert probe("copy_paste") > 0.95
