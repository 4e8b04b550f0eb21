"""Polygons as labels, through the scan and the decoder. The right mask is what shapely says of
each pixel's centre."""

import base64
import io
import json
import re
import shlex

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio import Affine, warp

from changewise.config.overrides import parse_value
from changewise.data_modules.checks.scan import scan_files
from changewise.data_modules.config import LabelConfig
from changewise.data_modules.contents import hash_raster
from changewise.records import IGNORE, Corpus, Pair, Window

HEIGHT, WIDTH, UTM = 40, 48, "EPSG:32634"
GRID = Affine(10, 0, 500_000, 0, -10, 4_500_000)
#: In pixels.
HOLED = shapely.Polygon([(3.2, 2.1), (30.7, 5.3), (21.4, 33.8)]) - shapely.box(15, 10, 21, 16)
ISLANDS = shapely.MultiPolygon([shapely.box(36, 4, 60, 12), shapely.box(34, 28, 40, 36)])


def inside(outline):
    rows, columns = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    return shapely.contains_xy(outline, columns, rows).astype(np.uint8)


def image(path, grid=GRID):
    shape = {"count": 3, "height": HEIGHT, "width": WIDTH, "dtype": "uint8"}
    with rasterio.open(path, "w", crs=UTM, transform=grid, **shape) as file:
        file.write(np.full((3, HEIGHT, WIDTH), 99, np.uint8))
    return path


def gis(path, outlines, crs=UTM, grid=GRID, **columns):
    def place(points):
        x, y, _ = np.reshape(tuple(grid), (3, 3)) @ [*points.T, np.ones(len(points))]
        return np.transpose(warp.transform(UTM, crs, x, y))

    placed = shapely.to_wkb(np.array([shapely.transform(x, place) for x in outlines], object))
    values = [np.array(x, object if isinstance(x[0], str) else None) for x in columns.values()]
    driver = "GeoJSON" if path.suffix == ".json" else None
    pyogrio.raw.write(
        path, placed, values, [*columns], driver=driver, geometry_type="MultiPolygon", crs=crs
    )
    return path


def labelme(path, *shapes, height=HEIGHT):
    keys = ("label", "shape_type", "points", "mask")
    drawn = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    path.write_text(json.dumps({"shapes": drawn, "imageHeight": height, "imageWidth": WIDTH}))
    return path


@pytest.fixture
def scan(configure, tmp_path):
    """Gives the problems' messages by kind, and each pair's pixels."""

    def scan(*masks, images=None, window=None, cover=None, **labels):
        dates = images or [image(tmp_path / "image.tif")] * len(masks)
        pairs = [
            Pair(str(i), str(i), date, date, mask, cover=cover, window=window)
            for i, (date, mask) in enumerate(zip(dates, masks, strict=True))
        ]
        given = LabelConfig.parse({"classes": None, "ignore": None} | labels)
        config = configure().data.model_copy(update={"labels": given})
        found = scan_files(Corpus("set", {"train": pairs}), config)
        pixels = [found.decoder.read(x) for x in found.readable(pairs)] if found.decoder else []
        return {problem.kind: problem.message for problem in found.problems}, pixels

    return scan


@pytest.mark.parametrize("grid", [GRID, GRID @ Affine.rotation(25)])
@pytest.mark.parametrize(
    ("suffix", "crs"),
    [("geojson", "EPSG:4326"), ("json", UTM), ("shp", "EPSG:3857"), ("gpkg", "EPSG:32635")],
)
def test_polygons_mark_the_pixels_whose_centres_they_hold(scan, tmp_path, suffix, crs, grid):
    path = gis(tmp_path / f"x.{suffix}", [HOLED, ISLANDS], crs, grid)
    images, truth = [image(tmp_path / "i.tif", grid)], inside(HOLED | ISLANDS)
    problems, (whole,) = scan(path, images=images)
    assert problems == {}
    np.testing.assert_array_equal(whole.mask, truth)
    _, (crop,) = scan(path, images=images, window=Window(7, 13, 25, 30))
    np.testing.assert_array_equal(crop.mask, truth[7:32, 13:43])


@pytest.mark.parametrize("suffix", ["geojson", "shp", "gpkg"])
def test_a_file_with_no_polygons_is_no_change_and_masks_may_lie_beside_it(scan, tmp_path, suffix):
    Image.fromarray(255 * inside(ISLANDS)).save(tmp_path / "m.png")
    files = gis(tmp_path / f"x.{suffix}", [HOLED]), gis(tmp_path / f"none.{suffix}", [])
    problems, found = scan(*files, tmp_path / "m.png")
    expected = [inside(HOLED), 0 * inside(HOLED), inside(ISLANDS)]
    assert problems == {}
    np.testing.assert_array_equal([pixels.mask for pixels in found], expected)


def test_one_file_labels_many_pairs_but_must_reach_one(scan, tmp_path):
    shifts = (900, 0, WIDTH)
    images = [image(tmp_path / f"{x}.tif", GRID @ Affine.translation(x, 0)) for x in shifts]
    path = gis(tmp_path / "x.gpkg", [ISLANDS], "EPSG:4326", damage=["razed"])
    problems, found = scan(path, path, path, images=images)
    assert problems == {"polygon_classes": "Polygons whose damage is razed are change."}
    assert [pixels.mask.sum() for pixels in found] == [0, 12 * 8 + 6 * 8, 12 * 8]
    problems, found = scan(path, images=images[:1])
    assert (list(problems), found) == (["polygons_elsewhere"], [])


@pytest.mark.parametrize("suffix", ["geojson", "shp", "gpkg"])
@pytest.mark.parametrize("values", [["fire", "flood"], ["true", "洪水 $(x)"], [1, 200]])
def test_several_classes_are_refused_with_a_key_that_works(scan, tmp_path, suffix, values):
    path = gis(tmp_path / f"x.{suffix}", [HOLED, ISLANDS], Class=values)
    problems, found = scan(path)
    assert found == []
    (word,) = shlex.split(re.search("as in (.*), where", problems["mask_encoding"])[1])
    problems, (pixels,) = scan(path, classes=parse_value(*word.split("=", 1)))
    assert problems == {}
    np.testing.assert_array_equal(pixels.classes[..., 0], inside(HOLED) + 2 * inside(ISLANDS))
    _, (pixels,) = scan(path, attribute=False)
    np.testing.assert_array_equal(pixels.mask, inside(HOLED | ISLANDS))


def test_a_traced_mask_keeps_its_unchanged_polygons(scan, tmp_path):
    rest = shapely.box(0, 0, WIDTH, HEIGHT) - HOLED
    _, (pixels,) = scan(gis(tmp_path / "x.shp", [HOLED, rest], DN=[255.0, 0.0]))
    np.testing.assert_array_equal(pixels.mask, inside(HOLED))


def test_any_attribute_can_give_the_classes(scan, tmp_path):
    path = gis(tmp_path / "x.gpkg", [HOLED, ISLANDS], tag=["Red", "green"])
    assert "whatever its tag" in scan(path)[0]["polygon_classes"]
    classes = {"unchanged": "green", "changed": "red"}
    problems, (pixels,) = scan(path, attribute="TAG", classes=classes, ignore=0)
    assert problems == {}
    expected = np.where(inside(HOLED | ISLANDS), inside(HOLED), IGNORE)
    np.testing.assert_array_equal(pixels.mask, expected)
    problems, _ = scan(path, attribute="tag", classes={"unchanged": 0, "changed": "red"})
    assert f"green in {path}" in problems["mask_encoding"]


def test_each_date_may_have_its_own_polygons(scan, tmp_path):
    cover = gis(tmp_path / "1.shp", [HOLED]), gis(tmp_path / "2.shp", [HOLED, ISLANDS])
    np.testing.assert_array_equal(scan(None, cover=cover)[1][0].mask, inside(ISLANDS))


def test_labelme_shapes_cover_each_other_in_order(scan, tmp_path):
    Image.fromarray(np.eye(3, dtype=bool)).save(painted := io.BytesIO(), "PNG")
    path = labelme(
        tmp_path / "x.json",
        ("new", "polygon", HOLED.exterior.coords[:-1]),
        ("_background_", "rectangle", [[21, 16], [15, 10]]),
        ("new", "circle", [[40, 30], [40, 35.2]]),
        ("__ignore__", "rectangle", [[0, 36], [6, 36], [6, 40], [0, 40]]),
        ("New", "mask", [[40, 2], [42, 4]], base64.b64encode(painted.getvalue()).decode()),
    )
    rows, columns = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    expected = inside(HOLED) | (np.hypot(columns - 40, rows - 30) < 5.2)
    expected[36:, :6], expected[[2, 3, 4], [40, 41, 42]] = IGNORE, 1
    _, (pixels, empty) = scan(path, labelme(tmp_path / "none.json"))
    np.testing.assert_array_equal(pixels.mask, expected)
    assert not empty.mask.any()


def test_labelme_labels_are_classes_unless_the_key_says_not(scan, tmp_path):
    shapes = ("a", "rectangle", [[0, 0], [4, 4]]), ("b", "rectangle", [[4, 0], [6, 4]])
    path = labelme(tmp_path / "x.json", *shapes, ("_background_", "rectangle", [[0, 0], [1, 1]]))
    assert "label has several values: a, b" in scan(path)[0]["mask_encoding"]
    assert scan(path, attribute=False)[1][0].mask.sum() == 6 * 4 - 1


def test_labels_that_cannot_be_placed_or_read_name_the_cause(scan, tmp_path):
    Image.new("RGB", (WIDTH, HEIGHT)).save(plain := tmp_path / "plain.png")
    both = gis(tmp_path / "both.gpkg", [HOLED], label=["house"], change=[0])
    (other := tmp_path / "other.json").write_text('{"captions": []}')
    (cut := tmp_path / "cut.json").write_text('{"shapes": [{"label": "new"}]}')
    for (problems, found), cause in [
        (scan(gis(tmp_path / "x.shp", [HOLED]), images=[plain]), "its images are not"),
        (scan(both), "label or change could give the class"),
        (scan(both, attribute="kind"), "no attribute kind, only: label, change"),
        (scan(labelme(tmp_path / "x.json", height=80)), "is 48 x 80 px"),
        (scan(labelme(tmp_path / "y.json", ("road", "line", [[0, 0], [9, 9]]))), "no area"),
        (scan(other), "not GeoJSON, a LabelMe file"),
        (scan(cut), "it has no 'points'"),
        (scan(plain, classes={"unchanged": 0, "changed": "rde"}), "neither a number nor a colour"),
    ]:
        assert found == []
        assert cause in "".join(problems.values())


def test_an_edit_to_a_shapefiles_table_is_noticed(scan, tmp_path):
    path = gis(tmp_path / "x.shp", [HOLED, ISLANDS], DN=[1, 0])
    before, (first,) = hash_raster(path), scan(path)[1]
    table = gis(tmp_path / "y.shp", [HOLED, ISLANDS], DN=[0, 1]).with_suffix(".dbf")
    table.replace(path.with_suffix(".dbf"))
    assert hash_raster(path) != before
    np.testing.assert_array_equal(first.mask, inside(HOLED))
    np.testing.assert_array_equal(scan(path)[1][0].mask, inside(ISLANDS))
