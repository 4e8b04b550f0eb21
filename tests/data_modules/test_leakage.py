import shutil
from itertools import chain

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from changewise.data_modules.checks import leakage, overview
from changewise.data_modules.checks.leakage import find_copies, leak_problems
from changewise.data_modules.checks.near_duplicates import NearDuplicates
from changewise.data_modules.checks.overview import read_overview
from changewise.data_modules.checks.scan import Scan
from changewise.data_modules.files.images import Decoder
from changewise.data_modules.files.mask_encoding import MaskEncoding
from changewise.data_modules.files.rasters import read_header
from changewise.data_modules.generated.scene import make_scene
from changewise.records import Pair, Window

SIDE = 64


@pytest.fixture(scope="module")
def scenes():
    return [make_scene(0, "train", number, SIDE).images() for number in range(4)]


@pytest.fixture
def save(tmp_path):
    def save(name, before, after, suffix=".png", window=None):
        paths = [tmp_path / f"{name}_{date}{suffix}" for date in "ab"]
        for path, image in zip(paths, (before, after), strict=True):
            Image.fromarray(np.asarray(image)).save(path, quality=75)
        return Pair(name, name, *paths, window=window)

    return save


def scanned(splits):
    headers = {p.id: read_header(p.before) for pairs in splits.values() for p in pairs}
    return Scan(headers, Decoder(3, MaskEncoding({0: 0, 255: 1})), ())


def copies(**splits):
    return leak_problems(find_copies(splits, scanned(splits)))


def near(**splits):
    scan, duplicates = scanned(splits), NearDuplicates()
    for pair in chain(*splits.values()):
        duplicates.add(pair, read_overview(pair, scan))
    return [(x.seen.pair.id, x.held_out.pair.id) for x in duplicates.find(splits, scan)]


@pytest.mark.parametrize("suffix", [".png", ".bmp"])
def test_a_renamed_copy_blames_the_training_pair(scenes, save, suffix):
    train = [save(f"t{n}", *scenes[n], suffix) for n in range(2)]
    [problem] = copies(train=train, test=[save("copy", scenes[2][0], scenes[1][0], suffix)])
    assert (problem.kind, problem.serious, problem.pairs) == ("leakage", True, ("t1",))
    assert f"t1_a{suffix}" in problem.message
    assert f"copy_b{suffix}" in problem.message


def test_validation_gives_way_to_test(scenes, save):
    [problem] = copies(test=[save("late", *scenes[0])], val=[save("early", *scenes[0])])
    assert problem.pairs == ("early",)


def test_extra_test_splits_repeat_test_but_not_train(scenes, save):
    train, test = [save("train", *scenes[0])], [save("test", *scenes[1])]
    assert not copies(train=train, test=test, test2=[save("again", *scenes[1])], test_site=test)
    assert copies(train=train, test=test, test2=[save("copy", *scenes[0])])


def test_windows_of_one_file_leak_only_where_they_overlap(scenes, save):
    left = save("left", *scenes[0], window=Window(0, 0, SIDE, 32))

    def right(start):
        return Pair("right", "s", left.before, left.after, window=Window(0, start, SIDE, 32))

    assert not copies(train=[left], test=[right(32)])
    assert "overlaps" in copies(train=[left], test=[right(20)])[0].message


def test_files_that_cheaper_tests_tell_apart_are_not_hashed(scenes, save, monkeypatch):
    monkeypatch.setattr(leakage, "hash_raster", pytest.fail)
    assert not copies(train=[save("a", *scenes[0], ".bmp")], test=[save("b", *scenes[1], ".bmp")])


def test_a_copied_folder_of_bands_is_found(scenes, tmp_path):
    (tmp_path / "a").mkdir()
    for band in range(3):
        Image.fromarray(scenes[0][0][..., band]).save(tmp_path / f"a/B{band}.png")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    one, other = (Pair(name, name, tmp_path / name, tmp_path / name) for name in "ab")
    assert copies(train=[one], test=[other])


EDITS = {
    "saved again": lambda image: image,
    "enlarged": lambda image: image.resize((100, 100)),
    "shrunk": lambda image: image.resize((48, 48)),
    "relit": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    **{turn.name: lambda image, turn=turn: image.transpose(turn) for turn in Image.Transpose},
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_jpeg_of_one_date_is_found(scenes, save, edit):
    train = [save(f"t{n}", *scenes[n]) for n in range(3)]
    dates = (EDITS[edit](Image.fromarray(image)) for image in (scenes[3][0], scenes[1][1]))
    assert near(train=train, test=[save("copy", *dates, ".jpg")]) == [("t1", "copy")]


def look_alike(kind, rng):
    noise = rng.normal(0, 3, (SIDE, SIDE, 1))
    across = np.linspace(0, 1, SIDE)[:, None]
    grey = {
        "black": 0 * noise,
        "grey": 0 * noise + 128,
        "water": 40 + noise,
        "haze": 100 + 80 * across + noise,
        "border": (120 + noise) * (across > 0.4),
        "clean border": (120 + 0 * noise) * (across > 0.4),
    }[kind]
    return grey.repeat(3, axis=-1).round().astype(np.uint8)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("kind", ["black", "grey", "water", "haze", "border", "clean border"])
def test_tiles_that_merely_look_alike_are_not_leaks(save, kind, suffix):
    rng = np.random.default_rng(0)
    train, test = (
        [save(name, look_alike(kind, rng), look_alike(kind, rng), suffix)] for name in "ab"
    )
    assert not near(train=train, test=test)
    assert not copies(train=train, test=test)


def test_a_scene_read_in_blocks_gives_the_same_overview(scenes, save, tmp_path, monkeypatch):
    mask = np.zeros((SIDE, SIDE), np.uint8)
    mask[10:40, 5:50] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    dates = save("a", *scenes[0])
    pair = Pair("a", "a", dates.before, dates.after, tmp_path / "mask.png")
    whole = read_overview(pair, scanned({"train": [pair]}))
    monkeypatch.setattr(overview, "_BLOCK", 25)
    parts = read_overview(pair, scanned({"train": [pair]}))
    assert (parts.changed, parts.labelled) == (30 * 45, SIDE**2)
    np.testing.assert_array_equal(parts.dates["after"], whole.dates["after"])
    np.testing.assert_array_equal(parts.mask, whole.mask)


def test_a_block_smaller_than_a_pixel_of_the_overview_is_still_read(scenes, save, monkeypatch):
    monkeypatch.setattr(overview, "_SIDE", 2)
    monkeypatch.setattr(overview, "_BLOCK", 16)
    pair = save("a", *scenes[0])
    assert read_overview(pair, scanned({"train": [pair]})).dates["after"].all()
