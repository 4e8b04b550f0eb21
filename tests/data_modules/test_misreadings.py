"""Ordinary files that are easy to read wrongly without a word."""

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.transform import from_origin

from changewise.data_modules.checks.check import check
from changewise.data_modules.corpus import load_dataset
from changewise.data_modules.files.rasters import read_header
from changewise.errors import ChangewiseError
from changewise.records import IGNORE

RGB = np.random.default_rng(0).integers(1, 255, (40, 48, 3), dtype=np.uint8)
TRUTH = np.zeros((40, 48), np.uint8)
TRUTH[9:25, 17:41] = 1
CLASSES = "data.labels.classes={unchanged:white,water:1,trees:2}"


@pytest.fixture
def save(tmp_path):
    def save(name, values, valid=None, east=0, **options):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        if path.suffix != ".tif":
            Image.fromarray(values).save(path, **options)
            return path
        bands = np.atleast_3d(values).transpose(2, 0, 1)
        options |= dict(zip(("count", "height", "width"), bands.shape, strict=True))
        options |= {"crs": "EPSG:32633", "transform": from_origin(5e5 + east, 4e6, 1, 1)}
        with rasterio.open(path, "w", dtype=values.dtype, **options) as file:
            file.write(bands)
            if valid is not None:
                file.write_mask(valid)
        return path

    save("A/x.tif", RGB)
    save("B/x.tif", RGB)
    return save


@pytest.fixture
def config(configure, tmp_path):
    return lambda *words: configure("data=folder", f"data.root={tmp_path}", *words).data


@pytest.fixture
def read(config):
    return lambda *words: load_dataset(config(*words), ["mask"]).splits["train"][0].read()


def test_footprints_change_where_they_differ_unless_a_mask_says(save, read):
    old = np.zeros_like(TRUTH)
    old[:5] = 1
    save("label1/x.png", old)
    save("label2/x.png", old | TRUTH)
    np.testing.assert_array_equal(read().mask, TRUTH)
    save("label/x.png", 255 * TRUTH[::-1])
    np.testing.assert_array_equal(read().mask, TRUTH[::-1])


def test_class_maps_that_mostly_agree_need_a_mask_or_a_setting(save, read):
    save("label1/x.png", np.ones_like(TRUTH))
    save("label2/x.png", 1 + TRUTH)
    with pytest.raises(ChangewiseError, match=r"unchanged:\[\]"):
        read(CLASSES)
    save("label/x.png", 255 * TRUTH)
    pixels = read(CLASSES)
    np.testing.assert_array_equal(pixels.mask, TRUTH)
    np.testing.assert_array_equal(pixels.classes, np.dstack([TRUTH, 2 * TRUTH]))


def test_some_change_within_a_class_is_change(save, read):
    save("label1/x.png", np.where(TRUTH, 1, 255).astype(np.uint8))
    save("label2/x.png", np.where(TRUTH, 1 + (np.arange(48) > 24), 255).astype(np.uint8))
    np.testing.assert_array_equal(read(CLASSES).mask, TRUTH)


@pytest.mark.parametrize("nodata", [0, 255])
@pytest.mark.parametrize("flaw", ["slip", "blur"])
def test_nodata_does_not_remove_a_class_of_a_flawed_binary_mask(save, read, nodata, flaw):
    mask = cv2.GaussianBlur(255 * TRUTH, (3, 3), 0.6) if flaw == "blur" else 255 * TRUTH
    mask[0, 0] = 100
    save("label/x.tif", mask, nodata=nodata)
    np.testing.assert_array_equal(read().mask, TRUTH)


def test_a_halved_mask_has_soft_edges(save, read):
    half = cv2.resize(np.roll(255 * TRUTH.repeat(2, 0).repeat(2, 1), (1, 1), (0, 1)), (48, 40))
    save("label/x.png", half)
    np.testing.assert_array_equal(read().mask, half >= 128)


def test_solid_greys_are_classes_and_pictures_are_no_masks(save, read):
    greys = np.array([29, 76, 150, 226], np.uint8).repeat(12)
    save("label/x.png", greys * (np.arange(40) < 6)[:, None])
    with pytest.raises(ChangewiseError, match="class1:29,class2:76,class3:150,class4:226"):
        read()
    save("label/x.png", RGB[..., 0])
    with pytest.raises(ChangewiseError, match="look like pictures"):
        read()


@pytest.mark.parametrize("truth", [TRUTH, 0 * TRUTH])
@pytest.mark.parametrize("name", ["label/x.png", "label/x.tif"])
def test_a_mask_may_lie_in_the_alpha(save, read, name, truth):
    save(name, 255 * np.dstack([truth | 1, 0 * truth, 0 * truth, truth]))
    np.testing.assert_array_equal(read().mask, truth)
    np.testing.assert_array_equal(read("data.align=true").mask, truth)


def test_only_ground_that_an_aligned_mask_misses_is_unlabelled(save, read):
    save("label/x.tif", 255 * np.dstack([TRUTH, 0 * TRUTH, 0 * TRUTH, TRUTH])[:, 10:], east=10)
    expected = np.where(np.arange(48) < 10, IGNORE, TRUTH)
    np.testing.assert_array_equal(read("data.align=true").mask, expected)


@pytest.mark.parametrize("truth", [TRUTH, 0 * TRUTH, TRUTH | 1])
def test_a_quantised_viridis_mask_is_read_by_colour(save, read, truth):
    path = save("label/x.png", np.array([(68, 1, 84), (253, 231, 36)], np.uint8)[truth])
    Image.open(path).quantize(2).save(path)
    np.testing.assert_array_equal(read().mask, truth)


@pytest.mark.parametrize("masked", ["A/x.tif", "label/x.tif"])
def test_a_mask_band_is_nodata(save, read, masked):
    valid = np.broadcast_to(np.arange(48) >= 20, (40, 48))
    save("label/x.tif", TRUTH)
    save(masked, RGB if masked[0] == "A" else TRUTH, valid)
    np.testing.assert_array_equal(read().mask, np.where(valid, TRUTH, IGNORE))


@pytest.mark.parametrize(("fill", "typed"), [(-9999, "-9999"), (-3.4028234e38, "-3.4e38")])
def test_an_undeclared_fill_is_named(save, read, fill, typed):
    values = RGB.astype(np.float32) / 255
    save("B/x.tif", values)
    values[:8] = fill
    save("A/x.tif", values)
    with pytest.raises(ChangewiseError, match=r"data\.nodata=-"):
        read()
    before = read(f"data.nodata={typed}").before
    assert np.isnan(before[:8]).all()
    np.testing.assert_allclose(before[8:], values[8:], atol=0.01)


def test_integers_and_floats_share_no_range(save, read):
    save("A/x.tif", RGB.astype(np.uint16))
    save("B/x.tif", RGB.astype(np.float32))
    with pytest.raises(ChangewiseError, match="another number type"):
        read()


def test_pages_are_refused_and_overviews_are_not(save, tmp_path):
    with rasterio.open(tmp_path / "A/x.tif", "r+") as file:
        file.build_overviews([2])
    assert read_header(tmp_path / "A/x.tif").bands == 3
    page = Image.fromarray(RGB)
    page.save(tmp_path / "A/x.tif", save_all=True, append_images=[page])
    with pytest.raises(ChangewiseError, match="has 2 pages"):
        read_header(tmp_path / "A/x.tif")


def test_an_empty_centre_does_not_make_infrared_transparency(save):
    values = np.tile(np.dstack([RGB, RGB[..., 0]]), (10, 8, 1))
    values[60:-60, 60:-60] = 0
    assert read_header(save("A/x.tif", values)).bands == 4


def test_files_that_exif_turns_differently_are_named(save, read):
    exif = Image.Exif()
    exif[274] = 3
    save("label/x.jpg", 255 * TRUTH, exif=exif)
    with pytest.raises(ChangewiseError, match="EXIF"):
        read()


def test_nothing_unchanged_is_serious(save, config):
    save("label/x.png", TRUTH | 1)
    assert [(p.kind, p.serious) for p in check(config()).problems] == [("all_change", True)]


@pytest.mark.parametrize(("east", "overlaps"), [(47, True), (48, False)])
def test_splits_that_overlap_on_the_map_are_serious(save, config, tmp_path, east, overlaps):
    (tmp_path / "test").mkdir()
    for date in "AB":
        save(f"test/{date}/y.tif", 255 - RGB, east=east)
    assert ("leakage" in [p.kind for p in check(config()).problems if p.serious]) == overlaps


def test_a_value_range_must_rise(config):
    with pytest.raises(ChangewiseError, match="value_range"):
        config("data.value_range=[5,5]")
