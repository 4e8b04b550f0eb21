"""Georeferenced chips, whose names say nothing of where they lie."""

import hashlib
from itertools import combinations, product

import numpy as np
import pytest
import rasterio
from rasterio import Affine
from rasterio.warp import transform

from changewise.data_modules.checks.check import check
from changewise.data_modules.checks.fingerprints import Hasher
from changewise.data_modules.mixture import load_mixture
from changewise.errors import ChangewiseError

UTM = "EPSG:32633"
NORTH_UP = Affine(10, 0, 700_000, 0, -10, 5_000_000)
TURNED = Affine(8, 6, 700_000, 6, -8, 5_000_000)


def save_chip(root, name, top, left, side=32, year=0, grid=NORTH_UP, crs=UTM):
    """The first two bands hold each pixel's row and column in the scene, by which it is traced."""
    rows, columns = np.mgrid[top : top + side, left : left + side]
    x, y = grid.a * left + grid.b * top + grid.c, grid.d * left + grid.e * top + grid.f
    placed = {"crs": crs, "transform": Affine(grid.a, grid.b, x, grid.d, grid.e, y)}
    for date, folder in enumerate("AB"):
        (root / folder).mkdir(parents=True, exist_ok=True)
        path = root / folder / f"{name}.tif"
        with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", **placed) as file:
            file.write(np.uint8([rows, columns, 0 * rows + 2 * year + date]))


def save_scene(root, count, stride, **keys):
    for number, (row, column) in enumerate(product(range(count), repeat=2)):
        save_chip(root, f"chip{number}", row * stride, column * stride, **keys)


def describe(root):
    """Pairs with text of their own cannot be cut."""
    rows = [f"A/{path.name},B/{path.name},A road is built." for path in root.glob("A/*")]
    (root / "manifest.csv").write_text("\n".join(["before,after,caption", *rows]))


@pytest.fixture
def config(configure, tmp_path):
    base = configure("data=folder", "data.root=.").data
    return lambda **keys: base.model_copy(update={"root": tmp_path, **keys})


def assert_apart(data, splits=("train", "val", "test")):
    def ground(tile):
        rows, columns, _ = np.rint(255 * tile.read().before).reshape(-1, 3).T
        return (256 * rows + columns).tolist()

    seen = [{pixel for tile in data.split(name) for pixel in ground(tile)} for name in splits]
    assert not any(one & other for one, other in combinations(seen, 2))


@pytest.mark.parametrize(("count", "grid"), [(3, NORTH_UP), (5, TURNED), (10, NORTH_UP)])
def test_overlapping_chips_are_split_by_ground(tmp_path, config, count, grid):
    save_scene(tmp_path, count, 24, grid=grid)
    data = load_mixture(config(), {}, ["mask"])
    assert_apart(data)
    assert len(data.split("train")) >= count**2 / 3
    assert f"leaves out {count**2 - len(data.split('all'))} at their edges" in data.notes[0]
    assert not [problem for problem in check(config()).problems if problem.serious]


@pytest.mark.parametrize("grid", [NORTH_UP, TURNED])
def test_chips_that_only_touch_are_split_by_name(tmp_path, config, grid):
    save_scene(tmp_path, 4, 32, grid=grid)
    data = load_mixture(config(), {}, ["mask"])
    names = sorted(
        (f"chip{n}" for n in range(16)), key=lambda x: hashlib.sha256(x.encode()).digest()
    )
    assert {tile.id for tile in data.split("test")} == set(names[:2])
    assert (len(data.split("train")), data.notes) == (13, [])


def test_the_years_of_a_place_stay_together_and_none_is_lost(tmp_path, config):
    for site, year in product(range(5), range(3)):
        save_chip(tmp_path, f"site{site}y{year}", 0, 50 * site, year=year)
    data = load_mixture(config(), {}, ["mask"])
    assert_apart(data)
    assert [len(data.split(name)) for name in ("train", "val", "test")] == [9, 3, 3]


def test_many_years_of_one_place_are_cut_into_blocks_or_refused(tmp_path, config):
    for year in range(9):
        save_chip(tmp_path, f"y{year}", 0, 0, side=128, year=year)
    assert_apart(load_mixture(config(), {}, ["mask"]))
    describe(tmp_path)
    with pytest.raises(ChangewiseError, match="none can be held out") as refusal:
        load_mixture(config(), {}, ["caption"])
    (problem,) = (problem for problem in check(config()).problems if problem.serious)
    assert problem.message in str(refusal.value)
    assert load_mixture(config(), {}, ["caption"], to_score=True).split("all")


def test_test_gives_way_to_validation_where_there_is_little_ground(tmp_path, config):
    for number in range(4):
        save_chip(tmp_path, f"chip{number}", 0, 24 * number)
    describe(tmp_path)
    data = load_mixture(config(), {}, ["caption"])
    assert_apart(data, ("train", "val"))
    assert "test" not in data.splits


@pytest.mark.parametrize(("left", "leaks"), [(31, True), (32, False)])
def test_a_given_split_is_refused_if_it_shares_a_pixel(tmp_path, config, left, leaks):
    for name, top in {"train/near": 0, "train/far": 100, "val/other": 200}.items():
        save_chip(tmp_path / name.partition("/")[0], name.partition("/")[2], top, 0, grid=TURNED)
    save_chip(tmp_path / "test", "next", 0, left, grid=TURNED)
    assert [p.pairs for p in check(config()).problems if p.serious] == [("train/near",)] * leaks
    assert len(load_mixture(config(skip_problems=True), {}, ["mask"]).split("train")) == 2 - leaks
    if leaks:
        with pytest.raises(ChangewiseError, match=r"near\) overlaps on the map with .*next"):
            load_mixture(config(), {}, ["mask"])


def test_mixed_datasets_are_compared_across_coordinate_systems(tmp_path, config):
    ([x], [y]) = transform(UTM, "EPSG:32634", [NORTH_UP.c], [NORTH_UP.f])
    next_zone = {"crs": "EPSG:32634", "grid": Affine(10, 0, x, 0, -10, y)}
    for number, split in enumerate(("train", "val", "test")):
        save_chip(tmp_path / "a" / split, split, 100 * number, 0)
        save_chip(tmp_path / "b" / split, split, 100 * number, 100, **next_zone)
    main, mix = config(root=tmp_path / "a"), {"b": config(root=tmp_path / "b")}
    assert not load_mixture(main, mix, ["mask"]).notes
    save_chip(tmp_path / "b/train", "near", 210, 0, **next_zone)
    with pytest.raises(ChangewiseError, match=r"b:train/near\) overlaps on the map"):
        load_mixture(main, mix, ["mask"])


def test_a_run_that_trained_on_a_straddler_is_told(tmp_path, config):
    save_scene(tmp_path, 4, 24)
    data = load_mixture(config(), {}, ["mask"])
    own, used = data.main.pairs("train"), {tile.id for tile in data.split("all")}
    every = load_mixture(config(test_fraction=0, val_fraction=1e-9), {}, ["mask"])
    straddler = next(tile.pair for tile in every.split("all") if tile.id not in used)
    sound, leaked = (Hasher(by_date=False).fingerprint(x) for x in (own, [*own, straddler]))
    assert load_mixture(config(), {}, ["mask"], sound).notes == data.notes
    with pytest.raises(ChangewiseError, match=r"split leaked\. Start a new run"):
        load_mixture(config(), {}, ["mask"], leaked)
    assert "NOT HELD OUT" in load_mixture(config(), {}, ["mask"], leaked, to_score=True).notes[-1]
