import csv
import gc
import json

import numpy as np
import pytest
import rasterio
import shapely
from matplotlib.dates import datestr2num
from rasterio.features import shapes
from rasterio.warp import transform_geom
from scipy import ndimage

from changewise import ChangewiseError

GRID = rasterio.Affine(10, 0, 500_000, 0, -10, 5e6)
DAYS = ["2024-05-01", "2024-05-11", "2024-07-30"]


def blobs(seed, shape=(300, 80)):
    return ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), 3) > 0.505


def brightening(*changes):
    """Images of which each is brighter than the last exactly on one of the masks."""
    steps = np.cumsum([np.zeros_like(changes[0]), *changes], axis=0)
    return (60 + 60 * steps[..., None].repeat(3, -1)).astype(np.uint8)


def true_area(mask):
    """That of the pixels' outlines in an equal-area projection."""
    outlines = [shape for shape, _ in shapes(mask.astype(np.uint8), mask, transform=GRID)]
    projected = transform_geom("EPSG:32633", "EPSG:6933", outlines)
    return sum(shapely.geometry.shape(outline).area for outline in projected)


def test_areas_equal_an_independent_count(run_plain, geotiff, geojson, tmp_path):
    changes, out = [blobs(0), blobs(1)], tmp_path / "out"
    images = [geotiff(f"{i}.tif", image) for i, image in enumerate(brightening(*changes))]
    area = shapely.Polygon([(33, 121), (771, 407), (652, 2913), (98, 2204)])
    lake, clouds = shapely.Point(400, 900).buffer(123), blobs(2, (150, 40))
    flags = "--aoi", geojson("aoi.geojson", area), "--exclude", geojson("lake.geojson", lake)
    flags += "--exclude-on", 3, geotiff("clouds.tif", clouds.astype(np.uint8), size=20)
    flags += "--exclude-values", 1
    printed = json.loads(run_plain(*images, "--out", out, *flags, "--dates", *DAYS, "--json"))

    land = shapely.contains_xy(area - lake, *(10 * np.indices((300, 80))[::-1] + 5))
    valid = [land, land & ~clouds.repeat(2, 0).repeat(2, 1)]
    one, two = (changed & seen for changed, seen in zip(changes, valid, strict=True))
    expected = {
        "valid": valid,
        "changed": [one, two],
        "first_changed": [one, two & ~one],
        "cumulative": [one, one | two],
    }
    rows = list(csv.DictReader((out / "summary.csv").read_text("utf-8-sig").splitlines()))
    for name, masks in expected.items():
        assert [int(row[f"{name}_pixels"]) for row in rows] == [mask.sum() for mask in masks]
        areas = [float(row[f"{name}_area_m2"]) for row in rows]
        assert areas == pytest.approx(list(map(true_area, masks)), rel=1e-5)
    assert [(row["from"], row["to"]) for row in rows] == [(*DAYS[:2],), (*DAYS[1:],)]
    for row, changed, seen in zip(rows, (one, two), valid, strict=True):
        with rasterio.open(out / row["folder"] / "mask.tif") as file:
            assert np.array_equal(file.read(1), np.where(seen, changed, 255))
    with rasterio.open(out / "first_change.tif") as file:
        assert np.array_equal(file.read(1), np.select([one, two, valid[1]], [1, 2, 0], 255))
        assert (file.transform, file.nodata) == (GRID, 255)
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert file.tags()["interval_2"] == "2024-05-11 to 2024-07-30"
        assert len({file.colormap(1)[value] for value in range(3)}) == 3
    assert printed == json.loads((out / "summary.json").read_text())
    assert printed["changed_area_m2"] == pytest.approx(true_area(one | two), rel=1e-5)
    assert printed["notes"][0].startswith(
        f"{true_area(land & ~valid[1]) / 1e6:.3g} km² was compared"
    )
    assert (out / "summary.html").read_text().count("<img") == 1 + 2 * 3


def test_every_date_is_read_on_the_first_one_s_grid_and_scale(plain, geotiff):
    changes = np.zeros((2, 30, 40), bool)
    changes[0, 5:10, 12:20] = changes[1, 8:20, 15:30] = True
    first, second, third = brightening(*changes).astype(np.uint16) * 10
    first[15:] = 0  # What the first date lacks is still compared between the others.
    images = [
        geotiff("a.tif", first, nodata=0),
        geotiff("b.tif", second[:, 10:] + 1000, at=(500_100, 5e6)),
        geotiff("c.tif", third[2:] * 2, at=(500_000, 4_999_980)),
    ]
    series = plain.predict_series(images, value_range=(0, 2550, 1000, 3550, 0, 5100))
    assert np.array_equal([result.mask for result in series.intervals], changes)
    in_all = np.zeros((30, 40), bool)
    in_all[2:15, 10:] = True
    assert np.array_equal(series.first_change, np.select([*changes, in_all], [1, 2, 0], 255))
    assert [(row["from"], row["to"]) for row in series.table] == [("a", "b"), ("b", "c")]


def cut_at(*tops):
    """Images of one unchanged ground, each from another row."""
    ground = ndimage.gaussian_filter(np.random.default_rng(0).random((140, 140)), 1.5)
    ground = np.interp(ground, (ground.min(), ground.max()), (20, 240)).astype(np.uint8)
    return [ground[top : top + 128, :128, None].repeat(3, -1) for top in tops]


def test_a_date_that_is_shifted_is_moved_back_in_both_its_intervals(plain, geotiff):
    images = [geotiff(f"{i}.tif", cut) for i, cut in enumerate(cut_at(0, 9, 0))]
    assert [row["changed_pixels"] for row in plain.predict_series(images).table] == [0, 0]
    assert all(row["changed_pixels"] for row in plain.predict_series(images, keep_shift=True).table)


def test_a_shifted_date_s_clouds_are_moved_with_it(plain, geotiff, geojson):
    cuts, cloud = cut_at(0, 9, 0), np.zeros((128, 128), bool)
    cloud[50:70, 40:60] = True
    cuts[1][cloud] = 255
    images = [geotiff(f"{i}.tif", cut) for i, cut in enumerate(cuts)]
    raster = geotiff("cloud.tif", cloud.astype(np.uint8))
    hidden = np.roll(cloud, 9, axis=0)
    hidden[:9] = True  # The strip that the date misses.
    for marks in (raster, cloud, geojson("cloud.geojson", shapely.box(400, 500, 600, 700))):
        for result in plain.predict_series(images, exclude_on={2: marks}).intervals:
            assert np.array_equal(result.valid, ~hidden)
            assert not result.mask.any()
    assert np.array_equal(plain.predict(*images[:2], exclude=raster).valid, ~(hidden | cloud))


def test_a_series_never_replaces_a_file_that_it_reads(plain, geotiff, tmp_path):
    changes = np.eye(4, dtype=bool), np.zeros((4, 4), bool)
    images = [geotiff(f"{i}.tif", image) for i, image in enumerate(brightening(*changes))]
    out = plain.predict_series(images).save(tmp_path / "out")
    for name in ("first_change.tif", "01-02/mask.tif"):
        with pytest.raises(ChangewiseError, match=f"{name} is an input"):
            plain.predict_series(images, exclude_on={3: out / name}).save(out)
    assert not [*out.rglob("*.stale")]


def test_dates_and_offsets_are_those_that_the_files_declare(plain, geotiff):
    images = [geotiff(f"{i}.tif", np.full((4, 4, 3), 1500, np.uint16)) for i in range(3)]

    def declare(days, offsets=(0, 0, 0)):
        for path, day, offset in zip(images, days, offsets, strict=True):
            with rasterio.open(path, "r+") as file:
                file.update_tags(TIFFTAG_DATETIME=f"{day.replace('-', ':')} 10:00:00")
                file.offsets = [offset] * 3
        return plain.predict_series(images, value_range=(0, 3000))

    assert declare(DAYS).to_dict()["dates"] == DAYS
    assert declare(DAYS[:1] * 3).table[0]["from"] == "0"
    with pytest.raises(ChangewiseError, match=r"1\.tif is of 2024-05-11, and follows"):
        declare(DAYS[::-1])
    with pytest.raises(ChangewiseError, match="--value-range once for each date"):
        declare(DAYS, (-1000, 0, -1000))


def test_the_plot_has_the_table_s_areas_at_their_dates(plain):
    changes = np.zeros((2, 10, 10), bool)
    changes[0, :3] = changes[1, 2:7] = True
    series = plain.predict_series(brightening(*changes), dates=DAYS)
    chart, picture = series.plot().axes
    assert [bar.get_height() for bar in chart.patches] == [30, 40, 0, 10]
    assert [bar.get_width() for bar in chart.patches[:2]] == [10, 80]
    assert np.array_equal(chart.lines[0].get_xydata().T, [datestr2num(DAYS), [0, 30, 70]])
    assert np.array_equal(picture.images[0].get_array(), series.first_change)
    assert series.summary.startswith("70 px of 100 px changed at least once (70%), in 2 intervals")
    last = series.intervals[1]
    del series
    gc.collect()
    assert last.plot().axes  # It reads the arrays again.


def test_a_shorter_series_sets_the_earlier_one_s_last_interval_aside(plain, tmp_path):
    images = brightening(*np.ones((2, 4, 4), bool))
    plain.predict_series(images).save(tmp_path)
    plain.predict_series(images[:2]).save(tmp_path)
    found = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*"))
    assert found == [
        "01-02/mask.png", "01-02/result.json", "02-03/mask.png.stale", "02-03/result.json.stale",
        "first_change.tif", "summary.csv", "summary.html", "summary.json", "summary.png",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dates": DAYS[::-1]}, r"`images\[1\]` is of 2024-05-11, and follows"),
        ({"dates": DAYS[:2]}, "2 for 3 images"),
        ({"dates": ["01/02/2024"] * 3}, "as in 2024-05-31"),
        ({"exclude_on": {0: []}}, "Give 1 to 3"),
        ({"exclude_on": {3: np.ones((4, 4), bool)}}, r"excluded by `exclude_on\[3\]`"),
        ({"exclude_on": {1: 3 * np.eye(4), 3: np.eye(4)}, "exclude_values": [3]}, "has no 1"),
        ({"value_range": (0, 1, 0, 1)}, "each of the 3 dates"),
        ({"images": "a.tif"}, "Give a list"),
        ({"images": []}, "2 to 255 images"),
    ],
)
def test_a_faulty_series_is_refused_before_any_tile(plain, monkeypatch, options, message):
    monkeypatch.setattr(plain.network, "encode", None)
    with pytest.raises(ChangewiseError, match=message):
        plain.predict_series(**{"images": brightening(*np.ones((2, 4, 4), bool)), **options})


def test_mistakes_in_the_command_are_named(run_plain, plain, painted, tmp_path):
    first, second = painted(np.ones((4, 4), bool))
    out = "--out", tmp_path / "out"
    assert "goes with a series" in run_plain(first, second, *out, "--dates", *DAYS[:2], status=2)
    assert "several places" in run_plain(tmp_path, tmp_path, tmp_path, *out, status=2)
    series = first, second, first, *out
    assert "For a series" in run_plain(*series, "--interactive", status=2)
    assert "names the date 'may'" in run_plain(*series, "--exclude-on", "may", first, status=2)
    with pytest.raises(TypeError, match="aio"):
        plain.predict_series([first, second], aio=first)
