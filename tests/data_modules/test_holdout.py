"""No imagery on both sides of the splits that training really uses."""

import shutil
from itertools import combinations, product

import numpy as np
import pytest
from PIL import Image

from changewise.data_modules.checks.check import check
from changewise.data_modules.corpus import load_dataset
from changewise.data_modules.generated.scene import make_scene
from changewise.data_modules.mixture import load_mixture
from changewise.errors import ChangewiseError

#: Each pixel has a colour of its own, by which it can be traced.
GROUND = np.random.default_rng(0).choice(2**24, (256, 256), replace=False)
PICTURE = np.dstack([GROUND >> 16, GROUND >> 8 & 255, GROUND & 255]).astype(np.uint8)
CORNERS = list(product(range(0, 193, 32), repeat=2))


def save(root, name, before, after):
    for folder, values in (("A", before), ("B", after)):
        (root / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(values)).save(root / folder / name)


def save_distinct(root, numbers):
    for n in numbers:
        save(root, f"x{n}.png", *PICTURE[16 * n : 16 * n + 16, :32].reshape(2, 16, 16, 3))


@pytest.fixture
def config(configure, tmp_path):
    return lambda root=tmp_path: configure("data=folder", f"data.root={root}").data


def assert_apart(config):
    splits = load_dataset(config, ["mask"]).splits
    seen = [
        {colour.tobytes() for tile in splits[name] for colour in tile.read().before.reshape(-1, 3)}
        for name in ("train", "val", "test")
    ]
    assert all(seen)
    assert not any(one & other for one, other in combinations(seen, 2))


def test_copies_stay_together(tmp_path, config):
    save_distinct(tmp_path, range(11))
    for path in list(tmp_path.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem}_copy"))
    assert_apart(config())


def test_a_pair_stays_with_its_reverse(tmp_path, config):
    save_distinct(tmp_path, range(11))
    rows = [f"{a}{n},{a}/x{n}.png,{b}/x{n}.png" for n in range(11) for a, b in ("AB", "BA")]
    (tmp_path / "manifest.csv").write_text("\n".join(["id,before,after", *rows]))
    for tiles in load_dataset(config(), ["mask"]).splits.values():
        assert {tile.pair.before for tile in tiles} == {tile.pair.after for tile in tiles}


def test_overlapping_windows_are_cut_apart(tmp_path, config):
    save(tmp_path, "x.png", PICTURE, PICTURE)
    rows = [f"w{y}_{x},A/x.png,B/x.png,{y} {x} 64 64" for y, x in CORNERS]
    (tmp_path / "manifest.csv").write_text("\n".join(["id,before,after,window", *rows]))
    assert_apart(config())


def test_overlapping_tiles_are_cut_apart(tmp_path, config):
    for y, x in CORNERS:
        save(tmp_path, f"lyon_{y:04}_{x:04}.png", *[PICTURE[y : y + 64, x : x + 64]] * 2)
    assert_apart(config())


@pytest.mark.parametrize("name", ["image_2001_20{:02}", "image_0001_00{:02}"])
def test_names_that_only_look_like_offsets_are_still_split(tmp_path, config, name):
    for n in range(11):
        save(tmp_path, name.format(n) + ".png", *[PICTURE[16 * n : 16 * n + 16, :16]] * 2)
    assert_apart(config())


def test_the_check_finds_near_copies_across_the_splits_that_training_makes(tmp_path, config):
    for n in range(5):
        for name in (f"x{n}.png", f"y{n}.jpg"):
            save(tmp_path, name, *make_scene(0, "train", n, 64).images())
    leaks = [problem for problem in check(config()).problems if problem.kind == "leakage"]
    assert leaks
    assert all("makes these splits" in problem.message for problem in leaks)


def test_a_mix_is_refused_if_one_dataset_gives_away_another(tmp_path, config):
    for folder, numbers in {
        "a/train": [0, 1],
        "a/test": [2],
        "b/train": [2, 3],
        "b/test": [4],
    }.items():
        save_distinct(tmp_path / folder, numbers)
    main, mix = config(tmp_path / "a"), {"b": config(tmp_path / "b")}
    with pytest.raises(ChangewiseError, match=r"\(b:train/x2\) is the same image as"):
        load_mixture(main, mix, ["mask"])
    (note,) = load_mixture(main, mix, ["mask"], to_score=True).notes
    assert "(b:train/x2) is the same image as" in note
    skipping = load_mixture(main.model_copy(update={"skip_problems": True}), mix, ["mask"])
    assert {tile.id for tile in skipping.split("test")} == {"test/x2", "b:test/x4"}
    assert "b:train/x2" not in {tile.id for tile in skipping.split("all")}
