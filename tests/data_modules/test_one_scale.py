"""A dataset's pairs come in one band order, on one scale and on one ground, or are refused."""

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from changewise.data_modules.checks.check import check
from changewise.data_modules.corpus import load_dataset
from changewise.data_modules.files.registration import measure_shift, sample
from changewise.data_modules.mixture import load_mixture
from changewise.errors import ChangewiseError
from changewise.models.base import ChangeModel
from changewise.models.blueprint import Imagery
from changewise.records import IGNORE, Window
from changewise.tools.annotation.views import predicted_views

SIDE, COLOURS = 64, ("red", "green", "blue")
TRUTH = np.uint8(np.indices((SIDE, SIDE)).sum(axis=0) < 30)


def ground(seed, side=SIDE):
    """Reflectance times 10,000, from 100 to 3,000."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).random((side, side, 3)), (1, 1, 0))
    return np.uint16(100 + 2900 * (field - field.min()) / np.ptp(field))


@pytest.fixture
def save(tmp_path):
    def save(name, values, place=0, **declared):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        bands = np.atleast_3d(values).transpose(2, 0, 1)
        size = 10 * SIDE / len(values)
        at = {
            "crs": "EPSG:32633",
            "transform": rasterio.Affine(size, 0, 5e5 + 1e4 * place, 0, -size, 4e6),
        }
        with rasterio.open(path, "w", "GTiff", *bands.shape[::-1], dtype=bands.dtype, **at) as file:
            file.write(bands)
            for key, value in declared.items():
                setattr(file, key, value if isinstance(value, tuple) else [value] * len(bands))

    return save


@pytest.fixture
def pairs(save):
    def pairs(count=3, root="set", **declared):
        for n in range(count):
            for date in "AB":
                save(f"{root}/{date}/p{n}.tif", ground(n), n, **declared)
            save(f"{root}/label/p{n}.tif", TRUTH, n)

    return pairs


@pytest.fixture
def config(configure, tmp_path):
    def config(*words, root="set"):
        fixed = "data=folder", f"data.root={tmp_path / root}", "data.value_range=[0,3000]"
        return configure(*fixed, *words).data

    return config


@pytest.fixture
def read(config):
    """The first pair as training reads it, and the notes."""

    def read(*words):
        dataset = load_dataset(config(*words), ["mask"], train_only=True)
        return dataset.splits["train"][0].read(), "\n".join(dataset.notes)

    return read


def kinds(config):
    return {problem.kind: problem.serious for problem in check(config).problems}


def is_ground(image, seed=0):
    return np.allclose(3000 * image, ground(seed), atol=0.01)


def test_bands_in_another_order_are_found_by_name(pairs, save, read, config):
    pairs(descriptions=COLOURS)
    save("set/B/p0.tif", ground(0)[..., [2, 1, 1, 0]], descriptions=("blue", "nir", "green", "red"))
    pixels, notes = read()
    assert is_ground(pixels.after)
    assert "found by its name" in notes
    assert is_ground(read("data.bands=[3,2,1]")[0].after[..., ::-1])
    save("set/B/p0.tif", ground(0), descriptions=("nir", "red", "green"))
    assert kinds(config()) == {"band_mismatch": True}


def test_unnamed_bands_among_two_orders_are_refused(pairs, save, read):
    pairs(descriptions=COLOURS)
    save("set/A/p1.tif", ground(1), 1)
    read()
    save("set/B/p0.tif", ground(0)[..., ::-1], descriptions=COLOURS[::-1])
    with pytest.raises(ChangewiseError, match=r"A/p1.tif has \[\? \? \?\]"):
        read()


def test_declared_scales_are_converted_band_by_band(pairs, save, read, config):
    pairs(scales=1e-4)
    other = ground(0) * np.uint16([1, 2, 4]) + np.uint16([1000, 2000, 0])
    save("set/B/p0.tif", other, scales=(1e-4, 5e-5, 2.5e-5), offsets=(-0.1, -0.1, 0))
    assert is_ground(read()[0].after)
    (problem,) = check(config()).problems
    assert (problem.kind, problem.serious) == ("scale_differs", False)
    assert "a step of 1000" in problem.message
    save("set/B/p0.tif", ground(0))
    assert kinds(config()) == {"scale_mismatch": True}


@pytest.mark.parametrize(
    ("dates", "count", "change", "said"),
    [
        ("B", 1, lambda x: x + 1000, r"lies about \+1000 from its partner"),
        ("B", 1, lambda x: x * 16, "is about 16 times its partner"),
        ("AB", 1, lambda x: x // 100, "most reach"),
        ("AB", 2, lambda x: x + 1000, "about 1000 above other images"),
        ("A", 1, lambda x: x * ~TRUTH[..., None].astype(bool), "needs data.nodata=0"),
    ],
)
def test_what_no_file_declares_is_refused(pairs, save, read, dates, count, change, said):
    pairs(5)
    for date in dates:
        for n in range(count):
            save(f"set/{date}/p{n}.tif", change(ground(n)), n)
    with pytest.raises(ChangewiseError, match=said):
        read()
    read("data.check_values=false")


def test_a_shift_is_removed_in_training_and_reported(pairs, save, read, config):
    pairs()
    assert kinds(config()) == {}
    wide = ground(0, 80)
    save("set/A/p0.tif", wide[:SIDE, 3 : SIDE + 3])
    save("set/B/p0.tif", wide[9 : SIDE + 9, :SIDE])
    pixels, notes = read()
    assert "p0 by 9 px (9 up, 3 right)" in notes
    assert np.array_equal(pixels.before, pixels.after, equal_nan=True)
    rows, columns = np.indices(TRUTH.shape)
    on_first = np.where((rows < 9) | (columns > 60), IGNORE, TRUTH)
    assert np.array_equal(read("data.coregister=true")[0].mask, on_first)
    on_second = (rows - 9) + (columns + 3) < 30
    assert np.array_equal(pixels.mask, np.where(on_second == TRUTH, on_first, IGNORE))
    assert "drawn on either" in notes
    assert np.array_equal(read("data.coregister=false")[0].mask, TRUTH)
    assert kinds(config("data.coregister=false")) == {"shift_kept": False}


def test_rules_describe_a_change_that_is_smaller_than_the_shift(save, config):
    wide, mask = ground(0, 144), np.zeros((128, 128), np.uint8)
    mask[60:67, 40:90] = 1
    for folder, values in {"A": wide[:128, :128], "B": wide[8:136, :128], "label": mask}.items():
        save(f"set/{folder}/p.tif", values)

    def tile(*words):
        data = config("data.subject=flooding", *words)
        return load_dataset(data, ["mask", "caption"], train_only=True).splits["train"][0]

    assert not (tile().read().mask == 1).any()
    assert tile().captions == tile("data.coregister=true").captions != ()


def test_a_range_of_reflectance_is_that_of_predict(pairs, save, read):
    pairs(scales=1e-4, offsets=-0.1)
    assert np.allclose(read("data.value_range=[0,0.3]")[0].before, (ground(0) - 1000.0) / 3000)
    pairs(scales=(1e-4, 1e-4, 2e-4))
    with pytest.raises(ChangewiseError, match="different scales"):
        read("data.value_range=[0,0.3]")


def test_a_model_is_not_scored_unawares_on_other_bands_or_sizes(pairs, config):
    def notes(resolution, *words):
        imagery = Imagery(
            side=64, resolution=resolution, bands=COLOURS, scales=[1] * 3, offsets=[0] * 3
        )
        return "".join(
            load_mixture(config(*words), {}, ["mask"]).read_as_trained(imagery, {}).notes
        )

    pairs(descriptions=("nir", "red", "green"))
    with pytest.raises(ChangewiseError, match="are nir, red, green, and the model's are red"):
        notes(10)
    assert "a pixel" not in notes(10, "data.bands=[1,2,3]")
    assert "10 m a pixel, and the model was trained on 2 m" in notes(2, "data.check_values=false")


def test_a_pair_at_another_resolution_is_pointed_out(pairs, save, config):
    pairs()
    for folder, values in {"A": ground(0), "B": ground(0), "label": TRUTH}.items():
        save(f"set/{folder}/p0.tif", values[::4, ::4])
    assert kinds(config()) == {"other_resolution": False}


@given(st.integers(-16, 16), st.integers(-16, 16), st.booleans())
def test_any_shift_is_measured_through_noise_clouds_and_reversed_contrast(down, right, reverse):
    wide = ground(1, 128).astype(np.float32)
    before, after = wide[16:112, 16:112], wide[16 - down :, 16 - right :][:96, :96].copy()
    after += np.random.default_rng(0).normal(0, 60, after.shape)
    after[:30] = ground(2, 96)[:30]
    expected = (down, right) if np.hypot(down, right) >= 3 else (0, 0)
    assert measure_shift([(before, -after if reverse else after)], on_map=True) == expected


@pytest.mark.parametrize("background", [0, 0.05, 1])
def test_one_thing_that_moved_is_no_shift(background):
    before, after = (background * ground(0, 128).astype(np.float32) for _ in "ab")
    before[40:80, 40:80] = after[49:89, 43:83] = ground(1, 40)
    assert not measure_shift([(before, after)], on_map=True)
    assert not measure_shift([(before, ground(2, 128))], on_map=True)


@pytest.mark.parametrize(("rows_with_data", "most"), [(100_000, 9), (300, 64)])
def test_a_scene_of_any_size_is_judged_by_a_few_windows(rows_with_data, most):
    asked = []

    def read(window):
        asked.append(window)
        return (np.full((1, 1, 1), 1 if window.top < rows_with_data else np.nan),) * 2

    assert sample(read, Window(0, 0, 40_000, 40_000))
    assert len(asked) == most


def test_folders_of_band_files_are_dates(save, read, config):
    for n in range(3):
        for date, day in (("before", "0415"), ("after", "0301")):
            values, stem = ground(n), f"set/site{n}/{date}/T34TEK_2021{day}T093031"
            layers = {
                "B02_10m": values[..., 2],
                "B03_10m": values[..., 1],
                "B04_10m": values[..., 0],
            }
            layers |= {"B11_20m": np.full((32, 32), 1500, np.uint16), "AOT_10m": TRUTH}
            for name, layer in layers.items():
                save(f"{stem}_{name}.tif", layer, n)
        save(f"set/site{n}/change.tif", TRUTH, n)
    pixels, _ = read()
    assert is_ground(pixels.after[..., :3])
    assert np.allclose(pixels.after[..., 3], 0.5)
    assert kinds(config()) == {"dates_reversed": False}


def test_pairs_that_are_only_numbered_like_bands_stay_pairs(save, read):
    for n in (1, 2, 3):
        for folder, values in {
            "A": ground(n)[..., 0],
            "B": ground(n)[..., 0],
            "label": TRUTH,
        }.items():
            save(f"set/{folder}/b{n}.tif", values, n)
    assert read()[0].before.shape == (SIDE, SIDE, 1)


def test_other_data_is_read_as_the_main_data_or_the_model_s(pairs, save, config):
    pairs(descriptions=COLOURS)
    blue_first = {"descriptions": COLOURS[::-1], "scales": 1e-4, "offsets": -0.1}
    for n in range(7, 10):
        for date in "AB":
            save(f"new/{date}/p{n}.tif", ground(n)[..., ::-1] + 1000, n, **blue_first)
        save(f"new/label/p{n}.tif", TRUTH, n)

    def first(dataset):
        tile = dataset.splits["train"][0]
        seed = int(tile.pair.before.stem[1:])
        return is_ground(tile.decoder.read_image(tile.pair.after, None, None), seed)

    own_range = config("data.value_range=[1000,4000]", root="new")
    assert first(load_mixture(config(), {"new": own_range}, ["mask"]).others["new"])
    data = load_mixture(config(root="new"), {}, ["mask"])
    imagery = Imagery(side=64, resolution=10, bands=COLOURS, scales=[1e-4] * 3, offsets=[0] * 3)
    assert not first(data.main)
    assert first(data.read_as_trained(imagery, {"value_range": [0, 3000]}).main)
    with pytest.raises(ChangewiseError, match="declares a scale"):
        data.read_as_trained(
            imagery.model_copy(update={"scales": [1] * 3}), {"value_range": [0, 3000]}
        )


def test_a_model_that_labels_a_set_sees_each_pair_s_bands_by_name(
    pairs, save, config, finished_run, monkeypatch
):
    pairs(descriptions=COLOURS)
    for date in "AB":
        save(f"set/{date}/p1.tif", ground(1)[..., ::-1], 1, descriptions=COLOURS[::-1])
    dataset, seen = load_dataset(config("data.bands=[1,2,3]"), ["mask"], train_only=True), []
    stack = ChangeModel.stack_dates
    monkeypatch.setattr(ChangeModel, "stack_dates", lambda *x: seen.append(x[1]) or stack(*x))
    (pair,) = (x.pair for tiles in dataset.splits.values() for x in tiles if "p1" in x.id)
    predicted_views(dataset, str(finished_run))(pair)
    assert is_ground(seen[0][0].permute(1, 2, 0).numpy(), seed=1)
