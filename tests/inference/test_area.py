"""The area of interest, excluded ground, and the smallest region."""

import json

import numpy as np
import pytest
import rasterio
import shapely
from pyogrio import raw
from scipy import ndimage

import changewise
from changewise import ChangewiseError
from changewise.inference.result import preview
from changewise.records import Legend


def holds(shape, height, width):
    """Which pixels of 10 m have their centre in a shape."""
    return shapely.contains_xy(shape, *(10 * np.indices((height, width))[::-1] + 5))


def test_an_area_moves_no_logit_and_takes_only_the_tiles_that_it_touches(
    folder, geotiff, geojson, noise, monkeypatch
):
    model = changewise.load(folder, "cpu", "fp32", "mask")
    dates = [geotiff(f"{name}.tif", x) for name, x in zip("ab", noise(304, 160), strict=True)]
    whole = model.predict(*dates, probabilities=True, threshold=0.9999)
    tiles, encode = [], model.network.encode
    monkeypatch.setattr(model.network, "encode", lambda *x: tiles.extend(x[0]) or encode(*x))
    ring = shapely.Point(553, 357).buffer(90) - shapely.Point(553, 357).buffer(33)
    parts = ring, shapely.box(1402, 2902, 1700, 3100)
    files = [geojson(f"{i}.geojson", part) for i, part in enumerate(parts)]
    found = model.predict(*dates, aoi=files, probabilities=True)
    inside = holds(shapely.union_all(parts), 304, 160)
    assert np.array_equal(found.valid, inside)
    np.testing.assert_allclose(
        found.probability, np.where(inside, whole.probability, np.nan), atol=1e-6
    )
    assert len(tiles) == 3  # Of 18: two hold the ring, and one the corner.
    assert found.notes == [f"Part of {files[1]} lies outside the images, and is in no total."]


def test_a_picture_shows_the_area_of_interest(plain, painted, geojson):
    mask = np.zeros((200, 200), bool)
    mask[110:120, 130:190] = True
    aoi = geojson("aoi.geojson", shapely.box(1200, 1000, 1700, 1400))
    result = plain.predict(*painted(mask), aoi=aoi)
    _, after, shown, _ = preview(result)
    assert np.array_equal(shown, mask[100:140, 120:170])
    assert np.array_equal(after[..., 0] > 100, shown)
    assert result.plot().axes[0].images[0].get_extent() == [120, 170, 140, 100]


@pytest.mark.parametrize(
    "form", ["0 and 1", "0 and 255", "nodata 0", "float", "coarse", "polygons", "array", "own mask"]
)
def test_a_mask_in_any_form_marks_the_same_ground(plain, painted, geotiff, geojson, tmp_path, form):
    marked = np.zeros((40, 60), bool)
    marked[10:30, 20:50] = True
    path = {
        "0 and 1": lambda: geotiff("m.tif", marked.astype(np.uint8)),
        "0 and 255": lambda: geotiff("m.tif", np.uint8(255) * marked),
        "nodata 0": lambda: geotiff("m.tif", np.uint8(7) * marked, nodata=0),
        "float": lambda: geotiff("m.tif", np.where(marked, 1, np.nan)),
        "coarse": lambda: geotiff(
            "m.tif", np.ones((2, 3), "int16"), at=(500_200, 4_999_900), size=100
        ),
        "polygons": lambda: geojson("m.geojson", shapely.box(200, 100, 500, 300)),
        "array": lambda: marked,
        "own mask": lambda: plain.predict(*painted(marked)).save(tmp_path / "out") / "mask.tif",
    }[form]()
    dates = painted(np.ones((40, 60), bool))
    assert np.array_equal(plain.predict(*dates, aoi=path).mask, marked)
    result = plain.predict(*dates, exclude=path)
    assert np.array_equal(result.mask, ~marked)
    assert np.array_equal(result.valid, ~marked)
    assert result.notes == [f"{'An array' if form == 'array' else path} excludes 25% of the scene."]


@pytest.mark.parametrize("colour", [(0, 0, 0), (0, 0, 255)])
def test_a_georeferenced_mask_marks_by_its_values_in_any_colours(plain, painted, geotiff, colour):
    marked = np.tri(8, dtype=bool)
    with rasterio.open(path := geotiff("m.tif", marked.astype(np.uint8)), "r+") as file:
        file.write_colormap(1, {0: (255, 255, 255), 1: colour})
    assert np.array_equal(plain.predict(*painted(marked), exclude=path).valid, ~marked)


def test_a_file_that_is_read_is_never_replaced(run_plain, plain, painted, tmp_path):
    dates, out = painted(np.tri(8, dtype=bool)), tmp_path / "out"
    run_plain(*dates, "--out", out)
    earlier = {path: path.read_bytes() for path in out.iterdir()}
    assert "is an input" in run_plain(*dates, "--out", out, "--aoi", out / "changes.gpkg", status=2)
    with pytest.raises(ChangewiseError, match=r"mask\.tif is an input"):
        plain.predict(*dates, exclude=out / "mask.tif").save(out)
    assert {path: path.read_bytes() for path in out.iterdir()} == earlier


def test_a_raster_of_classes_needs_the_values_to_leave_out(run_plain, painted, geotiff, tmp_path):
    classes = np.arange(12, dtype=np.uint8).reshape(3, 4)
    scl = geotiff("scl.tif", classes, size=20, nodata=0)
    command = *painted(np.ones((6, 8), bool)), "--out", tmp_path / "out"
    assert "--exclude-values" in run_plain(*command, "--exclude", scl, status=2)
    assert "Save it as a mask of 0 and 1" in run_plain(*command, "--aoi", scl, status=2)
    assert "goes with --exclude" in run_plain(*command, "--exclude-values", 3, status=2)
    command += "--exclude", scl, "--exclude-values", 3, 8, 9, 10
    water = geotiff("water.tif", np.eye(6, 8, dtype=np.uint8))
    assert "has no 1. Add that" in run_plain(*command, "--exclude", water, status=2)
    run_plain(*command)
    with rasterio.open(tmp_path / "out" / "mask.tif") as file:
        hidden = np.isin(classes, [3, 8, 9, 10]).repeat(2, 0).repeat(2, 1)
        assert np.array_equal(file.read(1), np.where(hidden, 255, 1))
    saved = json.loads((tmp_path / "out" / "result.json").read_text())
    assert (saved["exclude"], saved["exclude_values"]) == ([str(scl)], [3, 8, 9, 10])


def test_an_unclear_or_empty_area_is_refused(plain, painted, geotiff, geojson, noise):
    dates, ones = painted(np.ones((20, 20), bool)), np.ones((20, 20), np.uint8)
    far = geojson("far.geojson", shapely.box(900, 0, 990, 90))
    for options, message in (
        ({"aoi": far}, r"far\.geojson holds no pixel"),
        ({"aoi": geojson("empty.geojson")}, "holds no pixel"),
        ({"exclude": geotiff("all.tif", ones)}, r"All of the scene is excluded by .*all\.tif"),
        ({"exclude": geotiff("chance.tif", 0.3 * ones)}, "fractions, such as 0.3"),
        ({"exclude": geotiff("two.tif", np.dstack([ones, ones]))}, "has 2 bands"),
        ({"exclude": geotiff("lost.tif", ones[:9], crs=None)}, "GeoTIFFs with a CRS"),
    ):
        with pytest.raises(ChangewiseError, match=message):
            plain.predict(*dates, **options)
    assert plain.predict(*dates, exclude=far).notes == [f"{far} excludes 0% of the scene."]
    with pytest.raises(ChangewiseError, match="the images are not on a map"):
        plain.predict(*noise(20, 20), aoi=far)
    south_up = painted(np.ones((20, 20), bool), transform=rasterio.Affine(10, 0, 5e5, 0, 10, 5e6))
    with pytest.raises(ChangewiseError, match="not compared on its own pixels"):
        plain.predict(*south_up, aoi=np.tri(20, dtype=bool))
    before, after = noise(20, 20)
    before[:10] = 0
    with pytest.raises(ChangewiseError, match="no data in common"):
        plain.predict(before, after, nodata=0, aoi=before[..., 0] == 0)


@pytest.mark.parametrize("top", [0, 37])
def test_small_regions_leave_every_output(by_pixel, painted, geojson, tmp_path, top):
    mask = np.random.default_rng(0).random((560, 16)) > 0.5
    aoi = geojson("aoi.geojson", shapely.box(10, 10 * top, 160, 5600))
    model = by_pixel(Legend(("unchanged", "field", "road"), per_date=True))
    result = model.predict(*painted(mask), aoi=aoi, min_area=1150)
    mask[:top] = mask[:, 0] = False
    labels, count = ndimage.label(mask)
    sizes = np.bincount(labels.ravel())[1:]
    expected, large = np.isin(labels, 1 + np.flatnonzero(sizes >= 12)), int((sizes >= 12).sum())
    assert np.array_equal(result.mask, expected)
    assert np.array_equal(result.classes > 0, [expected, expected])
    assert result.valid.sum() == (560 - top) * 15
    found = result.to_dict()
    assert (found["changed_pixels"], found["region_count"]) == (expected.sum(), large)
    outlines = shapely.from_wkb(raw.read(result.save(tmp_path / "out") / "changes.gpkg")[2])
    with rasterio.open(tmp_path / "out" / "classes_after.tif") as file:
        assert np.array_equal(file.read(1, masked=True).filled(0), 2 * expected)
    assert (shapely.area(outlines) / 100).round().tolist() == sorted(sizes[sizes >= 12])[::-1]
    assert f"leaves out {count - large} regions" in result.notes[-1]
