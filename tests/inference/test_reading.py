"""Images are read as they declare, or refused with the flag that gives the right mask."""

import json
import re

import numpy as np
import pytest
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp

import changewise
from changewise import ChangewiseError

#: Where the red band grows, which is all that the models here look at.
TRUTH = np.indices((40, 40)).sum(axis=0) < 20
BEFORE = np.full((40, 40, 3), 100, np.uint8)
AFTER = np.where(np.dstack([TRUTH, ~TRUTH, ~TRUTH]), np.uint8(200), BEFORE)
DATES = np.stack([BEFORE, AFTER])
WIDE = DATES * np.uint16(12)
SENTINEL_2 = ["B01", "B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B09", "B10", "B11"]


@pytest.fixture(scope="module")
def on_pictures(by_pixel):
    return by_pixel(resolution=None)


@pytest.fixture
def files(geotiff):
    """Two GeoTIFFs that declare nothing of their bands but what is given."""

    def files(dates, **declared):
        paths = [
            geotiff(f"{name}.tif", values, photometric="minisblack")
            for name, values in zip("ab", dates, strict=True)
        ]
        for path in paths:
            declare(path, **declared)
        return paths

    return files


def declare(path, **declared):
    with rasterio.open(path, "r+") as file:
        for key, value in declared.items():
            setattr(file, key, value)


def tags(*names):
    return [ColorInterp[name] for name in names]


def refusal(model, *dates, **options):
    with pytest.raises(ChangewiseError) as raised:
        model.predict(*dates, **options)
    return str(raised.value)


def is_right(model, *dates, **options):
    return np.array_equal(model.predict(*dates, **options).mask, TRUTH)


def test_unnamed_further_bands_are_refused(on_pictures, files):
    dates = files(DATES[..., [1, 2, 1, 0, *[2] * 9]])
    assert "13 bands" in (message := refusal(on_pictures, *dates))
    assert "--bands N N N (bands=[N, N, N] in Python)" in message
    assert is_right(on_pictures, *dates, bands=[4, 3, 2])


@pytest.mark.parametrize(
    ("order", "declared"),
    [
        ([2, 1, 0], {"colorinterp": tags("blue", "green", "red")}),
        ([2, 1, 0, 1], {"descriptions": ["Blue", "Green", "Red", "Red edge"]}),
        ([1, 2, 1, 0, *[2] * 8], {"descriptions": SENTINEL_2}),
        ([2, 1, 0], {"descriptions": SENTINEL_2[1:4], "colorinterp": tags("red", "green", "blue")}),
    ],
)
def test_bands_are_found_by_their_tags_and_names(on_pictures, files, order, declared):
    assert is_right(on_pictures, *files(DATES[..., order], **declared))


def test_each_date_has_its_own_band_order(on_pictures, files):
    dates = files([BEFORE, AFTER[..., ::-1]], descriptions=["red", "green", "blue"])
    declare(dates[1], descriptions=["blue", "green", "red"])
    assert is_right(on_pictures, *dates)
    assert "order their bands differently" in refusal(on_pictures, *dates, bands=[3, 2, 1])


def test_band_files_are_found_by_name_among_other_layers(on_pictures, geotiff, tmp_path):
    for date, values in zip("ab", DATES, strict=True):
        (tmp_path / date).mkdir()
        for name, band in {"AOT": 1, "B02": 2, "B03": 1, "B04": 0, "B08": 1}.items():
            geotiff(f"{date}/T34_{name}_10m.tif", values[..., band])
    dates = tmp_path / "a", tmp_path / "b"
    assert is_right(on_pictures, *dates)
    assert is_right(on_pictures, *dates, bands=[3, 2, 1])
    assert "3 is T34_B04_10m.tif" in refusal(on_pictures, *dates, bands=[5, 2, 1])


def test_bands_whose_colours_depend_on_the_sensor_are_refused(on_pictures, plain, files):
    dates = files(DATES[..., ::-1], descriptions=["SR_B2", "SR_B3", "SR_B4"])
    for model in (on_pictures, plain):
        assert "(1 is b2, 2 is b3, 3 is b4)" in refusal(model, *dates)


def test_an_order_that_may_or_may_not_be_training_s_is_refused(by_pixel, plain, files):
    reordering = by_pixel(None, "data.bands=[3,2,1]")
    assert re.findall(r"--bands ([\d ]+) ", refusal(reordering, *DATES)) == ["1 2 3", "3 2 1"]
    assert is_right(reordering, *DATES, bands=[1, 2, 3])
    blue_first = files(DATES[..., ::-1], colorinterp=tags("blue", "green", "red"))
    assert is_right(reordering, *blue_first)
    assert "--bands 3 2 1 (bands=[3, 2, 1] in Python) if the model takes red" in refusal(
        plain, *blue_first
    )


def test_a_model_knows_its_training_files_again(cli, files, geotiff, tmp_path):
    values = np.random.default_rng(0).integers(1000, 4000, (2, 40, 40, 5), np.uint16)
    scaled = {"scales": [1e-4] * 5, "offsets": [-0.1] * 5}
    for date, other in zip("cd", values + 1, strict=True):
        declare(geotiff(f"{date}.tif", other, at=(600_000, 5e6)), **scaled)
    geotiff("far.tif", np.uint8(255) * ~TRUTH, at=(600_000, 5e6))
    dates = files(values, descriptions=SENTINEL_2[:5], **scaled)
    geotiff("mask.tif", np.uint8(255) * TRUTH)
    rows = "before,after,mask,split", "a.tif,b.tif,mask.tif,train", "c.tif,d.tif,far.tif,val"
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    data = "data=folder", f"data.root={tmp_path}", "data.bands=[5,4,3]", "data.num_workers=0"
    short = "data.batch_size=2", "trainer.max_steps=1", "evaluation.resamples=50"
    cli("train", "model=fc_siam_diff_tiny", *data, *short, f"run_dir={tmp_path / 'run'}")
    imagery = json.loads((tmp_path / "run/model/config.json").read_text())["imagery"]
    assert imagery["bands"] == ["b01", "blue", "green", "red", "b05"]
    assert (imagery["scales"], imagery["offsets"]) == ([1e-4] * 5, [-0.1] * 5)
    assert imagery["dark"] == pytest.approx(1015, abs=15)
    model = changewise.load(tmp_path / "run", "cpu", "fp32")
    expected = model.predict(*dates, bands=[5, 4, 3], probabilities=True).probability
    assert np.array_equal(model.predict(*dates, probabilities=True).probability, expected)
    turned = files(values[..., ::-1], descriptions=SENTINEL_2[4::-1], **scaled)
    assert np.array_equal(model.predict(*turned, probabilities=True).probability, expected)
    assert "6 bands" in refusal(model, *files(values[..., [0, 0, 1, 2, 3, 4]]))
    assert "declares no scale or offset, and the training" in refusal(model, *files(values))


def test_one_band_stands_for_three_only_if_asked(on_pictures):
    assert "--bands 1 1 1" in refusal(on_pictures, *DATES[..., 0])
    assert is_right(on_pictures, *DATES[..., 0], bands=[1, 1, 1])


@pytest.mark.parametrize(("factor", "dtype"), [(12, "uint16"), (0.0012, "float32"), (1, "uint16")])
def test_the_range_of_a_wide_file_is_never_measured(plain, files, factor, dtype):
    values = (DATES * float(factor)).astype(dtype)
    values[:, 30:, 30:] = 830 * factor  # A cloud.
    dates = files(values)
    assert re.search(r"--value-range 0 \d+ \(value_range=", refusal(plain, *dates))
    expected = TRUTH.copy()
    expected[30:, 30:] = False
    assert np.array_equal(plain.predict(*dates, value_range=(0, 255 * factor)).mask, expected)


def test_an_array_of_reflectance_is_not_taken_for_a_picture(plain, noise):
    assert "`before` is float64" in refusal(plain, *noise(8, 8) * 0.0031)
    assert is_right(plain, *DATES / 255)


def test_whole_numbers_of_0_and_1_are_not_taken_for_black_and_white(plain):
    assert "range 0 to 255, `after`" in refusal(plain, BEFORE, np.ones(BEFORE.shape, int))


def test_brightness_is_checked_where_few_rows_have_data(by_pixel, files):
    model, values = by_pixel(None, "data.value_range=[0,3060]"), np.full((2, 5000, 4, 3), np.nan)
    values[:, -9:] = 0.12
    assert "times as bright" in refusal(model, *files(values))


def test_a_range_leaves_an_8_bit_date_beside_a_wide_one_alone(plain, files):
    assert is_right(plain, *files([BEFORE, WIDE[1]]), value_range=(0, 3060))


def test_declared_scales_and_offsets_are_obeyed(plain, files):
    dates = files([WIDE[0], 2 * WIDE[1] + 2000], scales=[1e-4] * 3)
    declare(dates[1], scales=[5e-5] * 3, offsets=[-0.1] * 3)
    assert is_right(plain, *dates, value_range=(0, 3060))
    declare(dates[0], scales=[1] * 3)
    assert "its own" in refusal(plain, *dates, value_range=(0, 3060))
    assert is_right(plain, *dates, value_range=[(0, 3060), (2000, 8120)])


def test_an_offset_that_training_may_have_lacked_is_refused(by_pixel, files):
    model = by_pixel(None, "data.value_range=[0,3060]")
    dates = files(WIDE + 1000, scales=[1e-4] * 3, offsets=[-0.1] * 3)
    assert "--value-range 1000 4060 " in refusal(model, *dates)


def test_numbers_in_other_units_than_training_s_are_refused(by_pixel, files):
    model = by_pixel(None, "data.value_range=[0,3060]")
    assert is_right(model, *files(WIDE))
    for dates in (WIDE / 10_000, WIDE * 16, DATES.astype(np.uint16), [WIDE[0], WIDE[1] / 10_000]):
        assert "times as bright as the training images" in refusal(model, *files(dates))


def test_a_dark_flooded_date_or_a_snowy_one_is_no_error(by_pixel, plain, files):
    on_wide = by_pixel(None, "data.value_range=[0,3060]")
    for model, dates in [
        (plain, [BEFORE, AFTER // 30]),
        (on_wide, [WIDE[0], WIDE[1] // 30]),
        (on_wide, [WIDE[0], WIDE[1] * 4]),
    ]:
        assert model.predict(*files(dates)).notes == []


def test_the_flags_that_a_refusal_gives_settle_it(cli, store, files, tmp_path):
    dates = files(DATES // 20)
    command = "predict", store("model=fc_siam_diff_tiny"), *dates, "--out", tmp_path / "out"
    flags = re.search(r"range with (.*) \(", cli(*command, status=2))[1]
    assert flags == "--value-range 0 255 --value-range 0 255"
    cli(*command, *flags.split())


def test_an_undeclared_fill_is_refused_wherever_it_lies(plain, files):
    values = np.full((2, 5000, 4, 3), 1000, np.int16)
    values[1, -1] = -9999
    dates = files(values)
    message = refusal(plain, *dates, value_range=(0, 2550), tile=512)
    assert "b.tif holds -9999" in message
    assert "--nodata -9999 (nodata=-9999 in Python)" in message
    assert "holds -9999" in refusal(plain, *dates, value_range=(0, 2550), nodata=0, tile=512)
    assert plain.predict(*dates, value_range=(0, 2550), nodata=-9999, tile=512).valid.sum() == 19996


@pytest.mark.parametrize("kind", ["control points", "RPCs"])
def test_dates_that_are_placed_apart_are_not_compared_by_pixel(plain, geotiff, kind):
    def placed(name, values, east):
        if kind == "control points":
            ties = (0, 0, east, 50), (0, 8, east + 1, 50), (8, 0, east, 49)
            points = [GroundControlPoint(*tie) for tie in ties]
            return geotiff(f"{name}.tif", values, "EPSG:4326", transform=None, gcps=points)
        axes = "height", "lat", "line", "long", "samp"
        numbers = {f"{x}_{y}": east for x in axes for y in ("off", "scale")}
        terms = {f"{x}_{y}_coeff": [1] * 20 for x in ("line", "samp") for y in ("num", "den")}
        rpcs = rasterio.rpc.RPC(**numbers, **terms)
        return geotiff(f"{name}.tif", values, None, transform=None, rpcs=rpcs)

    before = placed("a", BEFORE, 10)
    for elsewhere in (placed("b", AFTER, 11), geotiff("c.tif", AFTER)):
        assert re.search(f"{kind}.*gdalwarp", refusal(plain, before, elsewhere))
    result = plain.predict(before, placed("d", AFTER, 10))
    assert np.array_equal(result.mask, TRUTH)
    assert kind in result.notes[0]
