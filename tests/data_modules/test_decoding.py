"""Images and masks as people save them, through the scan and the decoder."""

import json
import warnings

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.transform import from_origin

from changewise.data_modules.checks.scan import scan_files
from changewise.data_modules.files import rasters
from changewise.records import IGNORE, Corpus, Pair, Question, Window

RNG = np.random.default_rng(0)
RGB = RNG.integers(1, 255, (40, 48, 3), dtype=np.uint8)
TRUTH = np.zeros((40, 48), np.uint8)
TRUTH[8:24, 16:40] = 1
UTM = {"crs": "EPSG:32633", "transform": from_origin(500_000, 4_000_000, 10, 10)}


def gdal(path, values, **profile):
    values = np.atleast_3d(values).transpose(2, 0, 1)
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", dtype=values.dtype, **shape, **profile) as file,
    ):
        file.write(values)
    return path


def pillow(path, values, mode=None, palette=None, **options):
    image = Image.fromarray(values)
    if palette:
        image.putpalette(palette)
    (image.convert(mode) if mode else image).save(path, **options)
    return path


def paint(classes, *colours):
    return np.array(colours, np.uint8)[classes]


@pytest.fixture
def check(configure, tmp_path):
    """Scan pairs given as dicts of files. A plain image stands in for a date left out."""
    plain = pillow(tmp_path / "plain.png", RGB)

    def check(*files, overrides=()):
        dates = {"before": plain, "after": plain}
        pairs = [Pair(str(i), str(i), **{**dates, **given}) for i, given in enumerate(files)]
        found = scan_files(Corpus("set", {"train": pairs}), configure(*overrides).data)
        usable = [pair for pair in pairs if pair.id in found.headers]
        return found, [found.decoder.read(pair) for pair in usable] if found.decoder else None

    return check


def messages(found):
    return "\n".join(problem.message for problem in found.problems)


MASKS = {
    "0/1": lambda d: pillow(d / "m.png", TRUTH),
    "0/255": lambda d: pillow(d / "m.png", 255 * TRUTH),
    "0/100": lambda d: pillow(d / "m.png", 100 * TRUTH),
    "one bit": lambda d: pillow(d / "m.png", 255 * TRUTH, "1"),
    "rgb": lambda d: pillow(d / "m.bmp", 255 * TRUTH, "RGB"),
    "rgb 0/1": lambda d: pillow(d / "m.png", TRUTH, "RGB"),
    "rgba": lambda d: pillow(d / "m.png", 255 * TRUTH, "RGBA"),
    "red": lambda d: pillow(d / "m.png", paint(TRUTH, (0, 0, 0), (255, 0, 0))),
    "red on clear": lambda d: pillow(d / "m.png", paint(TRUTH, (9, 9, 9, 0), (255, 0, 0, 255))),
    "palette": lambda d: pillow(d / "m.png", TRUTH, palette=[0, 0, 0, 128, 0, 0]),
    "white first": lambda d: pillow(d / "m.png", 1 - TRUTH, palette=[255] * 3 + [0] * 3),
    "viridis": lambda d: pillow(d / "m.png", TRUTH, palette=[68, 1, 84, 253, 231, 37]),
    "palette tiff": lambda d: pillow(d / "m.tif", TRUTH, palette=[0, 0, 0, 255, 255, 255]),
    "16 bits": lambda d: pillow(d / "m.png", TRUTH.astype(np.uint16) * 65535),
    "float": lambda d: gdal(d / "m.tif", TRUTH.astype(np.float32)),
    "soft float": lambda d: gdal(d / "m.tif", 0.2 + 0.6 * TRUTH.astype(np.float32)),
    "nodata 0": lambda d: gdal(d / "m.tif", TRUTH, nodata=0, **UTM),
    "jpeg": lambda d: pillow(d / "m.jpg", 255 * TRUTH, quality=75),
    "misnamed": lambda d: pillow(d / "m.jpg", 255 * TRUTH, format="PNG"),
}


@pytest.mark.parametrize("form", MASKS)
def test_one_mask_saved_in_any_ordinary_way_loads_the_same(check, tmp_path, form):
    found, (pixels,) = check({"mask": MASKS[form](tmp_path)})
    assert not any(problem.serious for problem in found.problems)
    np.testing.assert_array_equal(pixels.mask, TRUTH)


@pytest.mark.parametrize("colour", [(255, 255, 255), (255, 0, 0)])
def test_jpeg_ringing_is_cut_away(check, tmp_path, colour):
    truth = np.roll(TRUTH, (3, 5), (0, 1))
    path = pillow(tmp_path / "m.jpg", paint(truth, (0, 0, 0), colour), quality=85)
    found, (pixels,) = check({"mask": path})
    assert [problem.kind for problem in found.problems] == ["soft_masks"]
    assert (pixels.mask != truth).mean() < 0.005


def row_of(path, *values):
    return pillow(path, np.resize(np.array(values, np.uint8), (40, 48)))


def test_greys_are_cut_at_128_with_one_warning(check, tmp_path):
    masks = [{"mask": row_of(tmp_path / f"{i}.png", 0, 3, 120, 131, 252)} for i in range(3)]
    found, pixels = check(*masks)
    assert pixels[0].mask[0, :5].tolist() == [0, 0, 0, 1, 1]
    assert [problem.serious for problem in found.problems] == [False]


@pytest.mark.parametrize(
    "values", [(0, 1, 255), (0, 128, 255), (1, 2), (0, 1, 2, 3, 4, 255), (0, 64, 128, 192, 255)]
)
def test_ambiguous_values_are_named_with_the_setting_that_decides(check, tmp_path, values):
    found, pixels = check({"mask": row_of(tmp_path / "m.png", *values)})
    assert pixels is None
    assert ", ".join(map(str, values)) in messages(found)
    assert "data.labels.ignore" in messages(found)


def test_the_encoding_is_settled_for_the_set_and_not_by_file(check, tmp_path):
    masks = [{"mask": pillow(tmp_path / f"{top}.png", top * TRUTH)} for top in (1, 255)]
    assert check(*masks)[1] is None
    _, (one, other) = check(*masks, overrides=["data.labels.ignore=255"])
    np.testing.assert_array_equal(one.mask, TRUTH)
    np.testing.assert_array_equal(other.mask, IGNORE * TRUTH)
    _, (one, other) = check(*masks, overrides=["data.labels.classes={unchanged:0,changed:[1,255]}"])
    np.testing.assert_array_equal(one.mask, other.mask)


def test_a_declared_nodata_value_is_unlabelled(check, tmp_path):
    labels = np.where(np.arange(48) < 4, 255, TRUTH).astype(np.uint8)
    _, (pixels,) = check({"mask": gdal(tmp_path / "m.tif", labels, nodata=255)})
    np.testing.assert_array_equal(pixels.mask, labels)


def test_a_colour_table_gives_classes_and_an_unlisted_colour_is_named(check, tmp_path):
    classes = np.resize(np.arange(3, dtype=np.uint8), (40, 48))
    table = ["data.labels.classes={ground:[0,black],road:[1,yellow],building:[2,'#ff0000']}"]
    forms = [
        pillow(tmp_path / "rgb.png", paint(classes, (0, 0, 0), (255, 255, 0), (255, 0, 0))),
        pillow(tmp_path / "viewed.png", classes, palette=[0, 0, 0, 1, 2, 3, 4, 5, 6]),
        pillow(tmp_path / "shuffled.png", 2 - classes, palette=[255, 0, 0, 255, 255, 0, 0, 0, 0]),
    ]
    for pixels in check(*({"mask": path} for path in forms), overrides=table)[1]:
        np.testing.assert_array_equal(pixels.classes[..., 0], classes)
        np.testing.assert_array_equal(pixels.mask, classes > 0)
    blue = pillow(tmp_path / "odd.png", paint(TRUTH, (0, 0, 0), (0, 0, 255)))
    assert f"'#0000ff' in {blue}" in messages(check({"mask": blue}, overrides=table)[0])


@pytest.mark.parametrize(("unchanged", "mask"), [("0", [0, 1, 1]), ("[]", [0, 1, 0])])
def test_land_cover_for_each_date(check, tmp_path, unchanged, mask):
    first = 0 if unchanged == "0" else 2
    cover = (row_of(tmp_path / "1.png", first, 1, 2), row_of(tmp_path / "2.png", first, 2, 2))
    table = f"data.labels.classes={{unchanged:{unchanged},water:1,trees:2}}"
    _, (pixels,) = check({"cover": cover}, overrides=[table])
    assert pixels.mask[0, :3].tolist() == mask
    assert pixels.classes[0, :2].tolist() == [[0, 0], [1, 2]]


def test_xbd_polygons_are_drawn_with_their_damage(check, tmp_path):
    outline = "POLYGON ((16 8, 40 8, 40 24, 16 24, 16 8))"
    building = {"properties": {"subtype": "major-damage"}, "wkt": outline}
    label = {"metadata": {"height": 40, "width": 48}, "features": {"xy": [building]}}
    (tmp_path / "m.json").write_text(json.dumps(label))
    _, (pixels,) = check({"mask": tmp_path / "m.json"}, overrides=["data=xbd"])
    np.testing.assert_array_equal(pixels.classes[..., 0], 2 * TRUTH)


IMAGES = {
    "bmp": lambda d: pillow(d / "i.bmp", RGB),
    "tiff": lambda d: pillow(d / "i.tif", RGB),
    "rgba": lambda d: pillow(d / "i.png", RGB, "RGBA"),
    "rgba tiff": lambda d: pillow(d / "i.tif", RGB, "RGBA"),
    "geotiff": lambda d: gdal(d / "i.tif", RGB, **UTM),
}


@pytest.mark.parametrize("form", IMAGES)
def test_one_image_saved_in_any_ordinary_way_loads_the_same(check, tmp_path, form):
    found, (pixels,) = check({"after": IMAGES[form](tmp_path)})
    assert not found.problems
    np.testing.assert_allclose(pixels.after, RGB / 255, rtol=1e-6)


def test_grey_and_palette_images_fit_among_colour_ones(check, tmp_path):
    grey = pillow(tmp_path / "grey.png", RGB[..., 0])
    indexed = pillow(tmp_path / "indexed.png", TRUTH, palette=[10, 20, 30, 40, 50, 60])
    _, (pixels,) = check({"before": grey, "after": indexed})
    np.testing.assert_allclose(255 * pixels.before, RGB[..., [0, 0, 0]], rtol=1e-6)
    np.testing.assert_allclose(
        255 * pixels.after[8, 15:17], [[10, 20, 30], [40, 50, 60]], rtol=1e-6
    )
    assert check({"before": grey, "after": grey})[1][0].before.shape == (40, 48, 1)


@pytest.mark.parametrize(("name", "driver"), [("i.tif", "GTiff"), ("i.png", "PNG")])
def test_sixteen_bits_stay_distinct_and_bands_can_be_chosen(check, tmp_path, name, driver):
    levels = [300, 3000, 9000, 50][: 4 if driver == "GTiff" else 3]
    values = np.broadcast_to(np.array(levels, np.uint16), (40, 48, len(levels)))
    path = gdal(tmp_path / name, values, driver=driver)
    found, (pixels,) = check({"before": path, "after": path}, overrides=["data.bands=[3,1,2]"])
    assert found.decoder.value_range == (0, 9000)
    np.testing.assert_allclose(9000 * pixels.after[0, 0], [9000, 300, 3000], rtol=1e-6)


def test_near_infrared_is_not_taken_for_transparency(check, tmp_path):
    path = gdal(tmp_path / "i.tif", RNG.integers(0, 255, (40, 48, 4), dtype=np.uint8))
    _, (pixels,) = check({"before": path, "after": path})
    assert pixels.after.shape == (40, 48, 4)
    assert np.isfinite(pixels.after).all()


def test_a_folder_of_bands_is_read_in_sentinel_order(check, tmp_path):
    (folder := tmp_path / "date").mkdir()
    for value, band in enumerate(["B02", "B08", "B8A", "B09", "B11"], start=1):
        gdal(folder / f"{band}.tif", np.full((40, 48), value, np.uint16))
    _, (pixels,) = check({"before": folder, "after": folder}, overrides=["data.value_range=[0,1]"])
    assert pixels.after[0, 0].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("form", ["declared", "undeclared", "nan", "alpha"])
def test_a_strip_with_no_data_in_one_date_is_unlabelled(check, tmp_path, form):
    values = RGB.astype(np.float32) if form == "nan" else RGB.copy()
    before = gdal(tmp_path / "before.tif", values)
    values[:, :20] = np.nan if form == "nan" else 0
    values[30, 30, 0] = 0  # one dark band is data
    if form == "alpha":
        after = pillow(tmp_path / "i.png", np.dstack([RGB, 255 * values.any(-1).astype(np.uint8)]))
    else:
        after = gdal(tmp_path / "i.tif", values, nodata=0 if form == "declared" else None)
    files = {"before": before, "after": after, "mask": MASKS["0/1"](tmp_path)}
    _, (pixels,) = check(files, overrides=["data.nodata=0"] if form == "undeclared" else [])
    strip = np.broadcast_to(np.arange(48) < 20, (40, 48))
    np.testing.assert_array_equal(pixels.mask, np.where(strip, IGNORE, TRUTH))
    np.testing.assert_array_equal(np.isnan(pixels.before).all(-1), strip)


@pytest.mark.parametrize(
    ("profile", "rows", "shown"),
    [
        ({}, 34, "48 x 34 px"),
        ({**UTM, "crs": "EPSG:32634"}, 40, "EPSG:32634"),
        ({**UTM, "transform": from_origin(500_100, 4_000_000, 10, 10)}, 40, "(500100, 4000000)"),
    ],
)
def test_dates_on_different_grids_are_refused_with_both_shown(
    check, tmp_path, profile, rows, shown
):
    before, after = (
        gdal(tmp_path / "a.tif", RGB, **UTM),
        gdal(tmp_path / "b.tif", RGB[:rows], **profile),
    )
    found, _ = check({"before": before, "after": after})
    assert "48 x 40 px of 10 from (500000, 4000000) in EPSG:32633" in messages(found)
    assert shown in messages(found)
    assert ("data.align=true" in messages(found)) == bool(profile)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_alignment_puts_the_second_date_on_the_first_s_ground(check, tmp_path, dtype):
    east = {**UTM, "transform": from_origin(500_100, 4_000_000, 10, 10)}
    files = {
        "before": gdal(tmp_path / "a.tif", RGB.astype(dtype), **UTM),
        "after": gdal(tmp_path / "b.tif", RGB[:, 10:].astype(dtype), **east),
        "mask": gdal(tmp_path / "m.tif", TRUTH[:, 10:], **east),
    }
    _, (pixels,) = check(files, overrides=["data.align=true"])
    np.testing.assert_allclose(pixels.after[:, 10:], pixels.before[:, 10:], atol=1e-5)
    np.testing.assert_array_equal(pixels.mask, np.where(np.arange(48) < 10, IGNORE, TRUTH))


def test_every_fault_is_listed_in_one_go(check, tmp_path):
    (tmp_path / "page.tif").write_text("<VRTDataset></VRTDataset>")
    found, usable = check(
        {},
        {},
        {"after": tmp_path / "gone.png"},
        {"after": tmp_path / "page.tif"},
        {"mask": pillow(tmp_path / "short.png", TRUTH[1:])},
        {"after": gdal(tmp_path / "five.tif", np.zeros((40, 48, 5), np.uint8))},
        {"after": gdal(tmp_path / "deep.tif", RGB.astype(np.uint16))},
        {"window": Window(30, 0, 20, 20)},
        {"questions": (Question("q", "Why?" * 9999, "No."),)},
    )
    assert len(usable) == 2
    assert {problem.kind: problem.pairs for problem in found.problems} == {
        "missing_file": ("2",), "unreadable_file": ("3",), "size_mismatch": ("4",),
        "band_mismatch": ("5",), "type_mismatch": ("6",), "bad_window": ("7",),
        "text_too_long": ("8",),
    }  # fmt: skip


def test_an_image_past_the_limit_is_refused_from_its_header(check, tmp_path):
    size = {"width": 200_000, "height": 200_000, "blockxsize": 8192, "blockysize": 8192}
    options = {"count": 1, "dtype": "uint8", "tiled": True, "sparse_ok": True}
    rasterio.open(tmp_path / "huge.tif", "w", **size, **options, **UTM).close()
    assert "The limits are" in messages(check({"after": tmp_path / "huge.tif"})[0])


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return pillow(tmp_path_factory.mktemp("scene") / "scene.png", RGB)


@given(
    st.integers(0, 30), st.integers(0, 30), st.integers(1, 10), st.integers(1, 18), st.booleans()
)
def test_a_window_equals_a_slice_in_either_library(scene, top, left, height, width, large):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rasters, "_PILLOW_PIXELS", 0 if large else 10**6)
        found = rasters.read_raster(scene, Window(top, left, height, width)).values
    np.testing.assert_array_equal(found, RGB[top : top + height, left : left + width])
