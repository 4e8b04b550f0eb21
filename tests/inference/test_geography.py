import json

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from pyogrio import raw
from rasterio.enums import ColorInterp
from rasterio.features import rasterize
from rasterio.warp import Resampling, reproject, transform, transform_geom
from scipy import ndimage

import changewise
from changewise import ChangewiseError
from changewise.data_modules.files.ground import resolution
from changewise.data_modules.files.images import Decoder
from changewise.data_modules.files.mask_encoding import MaskEncoding
from changewise.data_modules.files.rasters import read_header
from changewise.records import Legend, Pair

PLACES = {
    "projected": {},
    "geographic": {"crs": "EPSG:4326", "at": (10, 60), "size": 1e-4},
    "web mercator": {"crs": "EPSG:3857", "at": (1e6, 8.4e6)},
    "feet": {"crs": "EPSG:2263", "at": (1e6, 2e5), "size": 30},
    "rotated": {"transform": rasterio.Affine(8, 6, 500_000, 6, -8, 5e6)},
    "mirrored and rotated": {"transform": rasterio.Affine(8, -6, 500_000, 6, 8, 5e6)},
    "date line": {"crs": "EPSG:32660", "at": (833_500, 10_000)},
}


def blobs(height, width):
    field = ndimage.gaussian_filter(np.random.default_rng(0).random((height, width)), 2)
    return field > 0.51


def features_in(folder):
    return json.loads((folder / "changes.geojson").read_text())["features"]


def polygon_area(geometry):
    """By the shoelace formula in an equal-area projection. Holes, wound the other way, subtract."""
    parts = geometry["coordinates"]
    total = 0
    for ring in parts if geometry["type"] == "Polygon" else (r for part in parts for r in part):
        x, y = np.array(transform("EPSG:4326", "EPSG:6933", *zip(*ring, strict=True)))
        x, y = x - x[0], y - y[0]
        total += (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
    return total


def check_outputs(folder, first_date):
    """The mask is on the first date's grid, and the polygons are its pixels, with their areas."""
    with rasterio.open(folder / "mask.tif") as file, rasterio.open(first_date) as date:
        assert (file.crs, file.transform, file.shape) == (date.crs, date.transform, date.shape)
        mask, features = file.read(1) == 1, features_in(folder)
        shapes = transform_geom("EPSG:4326", file.crs, [one["geometry"] for one in features])
        drawn = rasterize(
            zip(shapes, (f["id"] for f in features), strict=True),
            file.shape,
            transform=file.transform,
        )
    assert np.array_equal(drawn > 0, mask)
    known = {key: [f["properties"][key] for f in features] for key in ("id", "pixels", "area_m2")}
    assert np.bincount(drawn.ravel())[known["id"]].tolist() == known["pixels"]
    measured = [polygon_area(one["geometry"]) for one in features]
    np.testing.assert_allclose(measured, known["area_m2"], rtol=1e-3)
    about, _, outlines, columns = raw.read(folder / "changes.gpkg")
    table, outlines = dict(zip(about["fields"], columns, strict=True)), shapely.from_wkb(outlines)
    assert rasterio.CRS.from_user_input(about["crs"]) == file.crs
    assert shapely.is_valid(outlines).all()
    assert {key: table[key].tolist() for key in known} == known
    burnt = rasterize(zip(outlines, table["id"], strict=True), file.shape, transform=file.transform)
    assert np.array_equal(burnt, drawn)
    points = transform("EPSG:4326", file.crs, table["longitude"], table["latitude"])
    assert shapely.contains_xy(outlines, *points).all()
    summary = json.loads((folder / "result.json").read_text())
    assert summary["changed_area_m2"] == pytest.approx(sum(measured), rel=1e-4)
    return summary


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_polygons_lie_on_their_pixels_and_have_true_areas(plain, painted, tmp_path, place):
    mask = blobs(270, 70)
    mask[100:103] = True
    dates = painted(mask, **place)
    check_outputs(plain.predict(*dates, keep_resolution=True).save(tmp_path / "out"), dates[0])


def test_areas_are_on_the_ground_and_not_on_the_map(plain, painted):
    # At 60 degrees north, Mercator doubles every length.
    dates = painted(np.ones((20, 20), bool), crs="EPSG:3857", at=(0, 8_399_738))
    (region,) = plain.predict(*dates, keep_resolution=True).regions
    assert region.area_m2 == pytest.approx(200**2 / 4, rel=0.005)
    assert resolution(read_header(dates[0])) == pytest.approx(5, rel=0.005)


def test_regions_match_labelling_the_whole_mask_at_once(plain, painted, tmp_path):
    mask = np.random.default_rng(1).random((530, 24)) > 0.4
    dates = painted(mask)
    result = plain.predict(*dates, probabilities=True)
    labels, count = ndimage.label(mask)
    sizes = sorted(np.bincount(labels.ravel())[1:].tolist(), reverse=True)
    summary = check_outputs(result.save(tmp_path / "out"), dates[0])
    assert summary["region_count"] == len(features_in(tmp_path / "out")) == count > 100
    assert [region.pixels for region in result.regions] == sizes[:100]
    largest = labels == np.bincount(labels[mask]).argmax()
    ((rows, columns),) = ndimage.find_objects(largest.astype(int))
    top, left, height, width = result.regions[0].window
    assert (slice(top, top + height), slice(left, left + width)) == (rows, columns)
    assert result.regions[0].confidence == pytest.approx(
        result.probability[largest].mean(), abs=1e-4
    )


def test_the_summary_is_worked_out_from_the_mask(plain, painted, tmp_path):
    mask = np.zeros((100, 100), bool)
    empty = plain.predict(*painted(mask))
    assert empty.summary == "No change was found in 1 km²."
    assert features_in(empty.save(tmp_path / "out")) == []
    assert len(raw.read(tmp_path / "out" / "changes.gpkg")[2]) == 0
    mask[:10, :20] = mask[90:, 95:] = True
    x, y = transform("EPSG:32633", "EPSG:4326", [680_105, 680_975], [4_999_955, 4_999_055])
    assert plain.predict(*painted(mask, at=(680_000, 5e6))).summary == (
        "25,000 m² of 1 km² changed (2.5%), in 2 regions. "
        f"Largest: 20,000 m² in the north-west, at {y[0]:.5f}° N, {x[0]:.5f}° E; "
        f"5,000 m² in the south-east, at {y[1]:.5f}° N, {x[1]:.5f}° E."
    )


def test_a_region_is_placed_where_it_has_pixels(plain, painted):
    mask = np.zeros((300, 90), bool)
    mask[:, :5] = mask[-10:] = True
    result = plain.predict(*painted(mask))
    assert result.regions[0].place == "south-west"


TURNS = {
    "south up": {"transform": rasterio.Affine(10, 0, 500_000, 0, 10, 5e6)},
    "east up": {"transform": rasterio.Affine(0, -10, 500_000, -10, 0, 5e6)},
    "turned by 143 degrees": {"transform": rasterio.Affine(-8, 6, 500_000, 6, 8, 5e6)},
    "antarctic": {"crs": "EPSG:3031", "at": (1e6, 0)},
    "south-western": {"crs": "EPSG:32719"},
}


@pytest.mark.parametrize("place", TURNS.values(), ids=TURNS)
def test_places_follow_the_compass_however_the_grid_is_turned(plain, painted, place):
    mask = np.zeros((60, 60), bool)
    mask[:7, :7] = mask[:5, -5:] = mask[-3:, -3:] = mask[-1, 0] = True
    dates = painted(mask, **place)
    result = plain.predict(*dates)
    with rasterio.open(dates[0]) as file:
        points = file.xy([3, 2, 58, 59, 29.5], [3, 57, 58, 0, 29.5])
        east, north = np.array(transform(file.crs, "EPSG:4326", *points))
    bearings = np.arctan2((east - east[-1]) * np.cos(np.radians(north)), north - north[-1])
    rose = "north north-east east south-east south south-west west north-west".split()  # noqa: SIM905
    expected = [rose[round(bearing / (np.pi / 4)) % 8] for bearing in bearings[:4]]
    assert [region.place for region in result.regions] == expected
    found = [(region.latitude, region.longitude) for region in result.regions]
    np.testing.assert_allclose(found, np.c_[north, east][:4], atol=1e-6)
    assert f"{abs(north[0]):.5f}° {'N' if north[0] > 0 else 'S'}" in result.summary
    assert f"{abs(east[0]):.5f}° {'E' if east[0] > 0 else 'W'}" in result.summary


def test_rasters_are_cloud_optimised_and_have_colours(by_pixel, painted, cli, tmp_path):
    mask = np.zeros((40, 1100), bool)
    mask[10:30, 301:900] = True
    model = by_pixel(Legend(("unchanged", "field", "road"), per_date=True))
    out = model.predict(*painted(mask), tile=1100, probabilities=True).save(tmp_path / "out")
    for name, count in {"mask": 2, "classes_after": 3, "classes": 0, "probability": 0}.items():
        with rasterio.open(out / f"{name}.tif") as file:
            assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert file.overviews(1) == [2, 4]
            assert ColorInterp.alpha not in file.colorinterp
            if count:
                colours = file.colormap(1)
                assert len({colours[value] for value in range(count)}) == count
                assert colours[255][3] == 0
                small = file.read(out_shape=(file.count, 10, 275))
                assert np.array_equal(np.unique(small), np.unique(file.read()))
    for folder in ("predicted", "true"):
        (tmp_path / folder).mkdir()
    (out / "mask.tif").rename(tmp_path / "predicted" / "x.tif")
    Image.fromarray(mask).save(tmp_path / "true" / "x.png")
    scored = cli("score", "masks", tmp_path / "predicted", tmp_path / "true", "--json")
    assert json.loads(scored)["metrics"]["mask/iou"] == 100


def test_a_second_date_in_another_projection_is_resampled_onto_the_overlap(plain, geotiff):
    before, after = np.full((80, 80, 3), 100, np.uint8), np.full((80, 80, 3), 100, np.uint8)
    after[20:50, 10:30] = 200
    first = geotiff("before.tif", before)
    (west,), (north,) = transform("EPSG:32633", "EPSG:4326", [499_950], [5_000_050])
    moved = np.zeros((3, 200, 150), np.uint8)
    reproject(
        after.transpose(2, 0, 1),
        moved,
        src_transform=read_header(first).transform,
        src_crs="EPSG:32633",
        dst_transform=rasterio.Affine(5e-5, 0, west, 0, -5e-5, north),
        dst_crs="EPSG:4326",
        resampling=Resampling.nearest,
    )
    second = geotiff(
        "after.tif", moved.transpose(1, 2, 0), "EPSG:4326", (west, north), 5e-5, nodata=0
    )
    result = plain.predict(first, second)
    assert "resampled" in result.notes[0]
    assert result.regions[0].window == (20, 10, 30, 20)
    assert result.valid[1:-1, 1:52].all()
    assert not result.valid[:, 55:].any()


@pytest.mark.parametrize(("width", "shift"), [(250, 0), (256, 10)])
def test_a_second_date_of_another_size_or_origin_is_aligned(plain, geotiff, width, shift):
    before, after = np.full((256, 256, 3), 100, np.uint8), np.full((256, width, 3), 100, np.uint8)
    after[20:50, 10:30] = 200
    dates = geotiff("a.tif", before), geotiff("b.tif", after, at=(500_000 + 10 * shift, 5e6))
    result = plain.predict(*dates)
    assert "resampled onto the first date's grid" in result.notes[0]
    assert [region.window for region in result.regions] == [(20, 10 + shift, 30, 20)]
    assert np.flatnonzero(result.valid[0]).tolist() == list(range(shift, width))


def test_pairs_that_cannot_be_compared_are_refused(plain, geotiff, noise):
    before, after = noise(40, 40)
    here = geotiff("here.tif", before)
    with pytest.raises(ChangewiseError, match="do not overlap"):
        plain.predict(here, geotiff("far.tif", after, at=(600_000, 5e6)))
    for crs, at in [("EPSG:32703", (500_000, 5e6)), ("EPSG:4326", (-75, 0)), ("EPSG:3031", (0, 0))]:
        with pytest.raises(ChangewiseError, match="do not overlap"):
            plain.predict(here, geotiff("far.tif", after, crs, at, 1e-4 if "4326" in crs else 10))
    with pytest.raises(ChangewiseError, match="anywhere that both have data"):
        plain.predict(here, geotiff("empty.tif", 0 * after, nodata=0))
    with pytest.raises(ChangewiseError, match=r"two\.tif has 2 bands"):
        plain.predict(here, geotiff("two.tif", after[..., :2]))
    with pytest.raises(ChangewiseError, match=r"40 x 40 px.*40 x 39 px"):
        plain.predict(before, after[1:])
    with pytest.raises(ChangewiseError, match="with a CRS"):
        plain.predict(geotiff("a.tif", before, None), geotiff("b.tif", after, size=11))


def test_the_stored_bands_range_and_nodata_are_used(store, geotiff, noise):
    reading = "data.bands=[4,2,1]", "data.value_range=[0,1020]", "data.nodata=7"
    model = changewise.load(store("model=fc_siam_diff_tiny", *reading), "cpu", "fp32")
    dates = noise(32, 32, 5)
    wide = dates * np.uint16(4)
    wide[0, :4] = 7
    found = model.predict(geotiff("a.tif", wide[0]), geotiff("b.tif", wide[1]), probabilities=True)
    chosen = dates[..., [3, 1, 0]].astype(np.float32)
    chosen[0, :4] = np.nan
    expected = model.predict(
        *chosen, bands=[1, 2, 3], value_range=(0, 255), nodata=-1, probabilities=True
    )
    assert found.notes == []
    np.testing.assert_allclose(found.probability, expected.probability, atol=1e-6)


@pytest.mark.parametrize("declared", [None, -1])
def test_a_given_fill_does_not_bleed_when_a_date_is_resampled(plain, geotiff, declared):
    before = np.full((20, 40, 3), 1000, np.int16)
    after = before.copy()
    after[:, 20:], after[:5] = -9999, declared or 1000
    dates = (
        geotiff("a.tif", before),
        geotiff("b.tif", after, at=(500_007, 5e6 - 3), nodata=declared),
    )
    result = plain.predict(*dates, nodata=-9999, value_range=(0, 2000), probabilities=True)
    assert result.valid[6:, 1:21].all()
    assert np.nanmax(result.probability) == pytest.approx(np.nanmin(result.probability))
    in_training = Decoder(3, MaskEncoding({}), None, (0, 1), -9999, align=True)
    read = in_training.read(Pair("", "", *dates)).after
    assert np.unique(read[~np.isnan(read)]).tolist() == [1000]


def test_a_fill_that_the_image_cannot_hold_changes_nothing(plain, geotiff, noise):
    dates = geotiff("a.tif", noise(9, 9)[0]), geotiff("b.tif", noise(9, 9)[1], at=(500_007, 5e6))
    assert np.array_equal(plain.predict(*dates, nodata=-9999).mask, plain.predict(*dates).mask)


def test_a_grid_that_leaves_the_earth_has_areas_in_pixels(plain, geotiff, noise):
    path = geotiff("a.tif", noise(8, 8)[0], "EPSG:4326", (0, 91), 1)
    result = plain.predict(path, path, keep_resolution=True)
    assert "all of them on the Earth" in result.notes[0]
    assert result.summary == "No change was found in 64 px."


@pytest.mark.parametrize("at", [(0, 90), (0, -88), (200, 20), (179, 20), (-181, 20), (359, 20)])
def test_grids_in_degrees_may_reach_a_pole_or_count_to_360(plain, painted, tmp_path, at):
    dates = painted(np.ones((20, 20), bool), crs="EPSG:4326", at=at, size=0.1)
    result = plain.predict(*dates, keep_resolution=True)
    (feature,) = features_in(result.save(tmp_path / "out"))
    assert polygon_area(feature["geometry"]) == pytest.approx(result.regions[0].area_m2, rel=1e-3)
    parts = feature["geometry"]["coordinates"]
    parts = [parts] if feature["geometry"]["type"] == "Polygon" else parts
    longitudes = np.array([x for part in parts for x, _ in part[0]])
    assert np.abs(longitudes).max() <= 180
    assert ((longitudes - at[0] + 1e-6) % 360).max() == pytest.approx(2)


@pytest.mark.real_data
@pytest.mark.parametrize("site", ["beirut", "hongkong", "taizhou"])
def test_outputs_line_up_with_real_scenes(cli, store, real_data, tmp_path, site):
    dates = [real_data / "geotiff" / site / f"{date}.tif" for date in ("before", "after")]
    folder = store("model=tiny", "loss.weights.caption=0", "loss.weights.qa=0")
    flags = ["--bands", 3, 2, 1, "--tile", 256, "--keep-resolution"]
    flags += [] if site == "taizhou" else ["--value-range", 0, 3000]
    cli("predict", folder, *dates, "--out", tmp_path, *flags)
    summary = check_outputs(tmp_path, dates[0])
    assert ("resampled" in cli.printed.err) == (site == "hongkong")
    assert summary["changed_pixels"] > 1000
    if site == "taizhou":
        assert summary["changed_area_m2"] == pytest.approx(
            900 * summary["changed_pixels"], rel=0.01
        )
