"""Reading polygons from a GIS's files. The right shapes come from GDAL's own transformation."""

import json
import socket
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio.raw
import pytest
import shapely
from rasterio import CRS, warp
from shapely.geometry import mapping, shape

from changewise.data_modules.files.vectors import read_layer, read_shapes
from changewise.errors import ChangewiseError

UTM = CRS.from_epsg(32634)
YARD = shapely.box(500_000, 4_500_000, 500_400, 4_500_300)
HOLED = YARD - shapely.box(500_100, 4_500_100, 500_200, 4_500_200)
ISLANDS = shapely.MultiPolygon(
    [shapely.box(x, 4_501_000, x + 50, 4_501_050) for x in (500_000, 500_200)]
)
FORMATS = ["geojson", "shp", "gpkg"]


def moved(outline, source, target):
    return shape(warp.transform_geom(source, target, mapping(outline)))


def save(path, shapes, crs=UTM, **options):
    outlines = shapely.to_wkb(np.array(shapes, object))
    kind = "Unknown" if len(shapes) else "Polygon"
    crs = crs and CRS.from_user_input(crs).to_wkt()
    numbers = [np.arange(len(shapes))]
    pyogrio.raw.write(path, outlines, numbers, ["n"], geometry_type=kind, crs=crs, **options)
    return path


def geojson(path, content):
    path.write_text(json.dumps(content))
    return path


def assert_same(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert (one ^ other).area < 1e-4 * other.area


@pytest.mark.parametrize("crs", ["EPSG:32634", "EPSG:4326", "EPSG:3857", "EPSG:3035"])
@pytest.mark.parametrize("suffix", FORMATS)
def test_holes_and_parts_arrive_from_any_crs(tmp_path, suffix, crs):
    path = save(tmp_path / f"x.{suffix}", [moved(x, UTM, crs) for x in (HOLED, ISLANDS)], crs)
    assert_same(read_shapes(path, UTM), [HOLED, ISLANDS])
    assert_same(read_shapes(path, UTM, near=YARD.bounds), [HOLED])
    assert read_shapes(path, UTM, near=(0, 0, 1, 1)) == []


@pytest.mark.parametrize("suffix", FORMATS)
def test_features_without_a_geometry_are_left_out_with_their_attributes(tmp_path, suffix):
    layer = read_layer(save(tmp_path / f"x.{suffix}", [YARD, None, shapely.force_3d(ISLANDS, 7)]))
    assert_same(layer.shapes, [YARD, ISLANDS])
    assert layer.attributes == {"n": [0, 2]}
    assert read_shapes(save(tmp_path / f"none.{suffix}", []), UTM) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_geojson_may_be_one_feature_or_one_geometry(tmp_path, encoding):
    outline, path = mapping(moved(YARD, UTM, "EPSG:4326")), tmp_path / "x.json"
    for content in (outline, {"type": "Feature", "geometry": outline, "properties": None}):
        path.write_text(json.dumps(content), encoding)
        assert_same(read_shapes(path, UTM), [YARD])


def test_crossed_and_overlapping_outlines_keep_their_area(tmp_path):
    bow = shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])
    both = shapely.MultiPolygon([shapely.box(0, 0, 2, 2), shapely.box(1, 1, 3, 3)])
    mixed = shapely.GeometryCollection([shapely.box(0, 0, 1, 3), shapely.Point(5, 5)])
    found = read_shapes(save(tmp_path / "x.geojson", [bow, both, mixed]), UTM)
    assert [(x.area, x.is_valid) for x in found] == [(2, True), (7, True), (3, True)]


def test_a_long_edge_follows_its_parallel(tmp_path):
    path = geojson(tmp_path / "x.geojson", mapping(shapely.box(19, 40, 23, 41)))
    (x,), (y,) = warp.transform("EPSG:4326", UTM, [21], [41])
    assert read_shapes(path, UTM)[0].exterior.distance(shapely.Point(x, y)) < 0.1


def test_a_shape_of_any_size_covers_the_images(tmp_path):
    path = geojson(tmp_path / "x.geojson", mapping(shapely.box(-180, -90, 180, 90)))
    assert read_shapes(path, UTM, near=YARD.bounds)[0].covers(YARD)


def test_shapes_are_found_across_the_date_line(tmp_path):
    halves = [shapely.box(179.99, 10, 180, 10.01), shapely.box(-180, 10, -179.99, 10.01)]
    path, zone = save(tmp_path / "x.geojson", halves, "EPSG:4326"), CRS.from_epsg(32660)
    expected = [moved(half, "EPSG:4326", zone) for half in halves]
    assert_same(read_shapes(path, zone, tuple(shapely.total_bounds(expected))), expected)
    past = read_shapes(path, CRS.from_epsg(4326), (179.9, 9.9, 180.1, 10.1))
    assert_same(past, [halves[0], shapely.box(180, 10, 180.01, 10.01)])


@pytest.mark.parametrize("suffix", FORMATS)
def test_any_folder_name_and_letter_case_will_do(tmp_path, suffix):
    save(tmp_path / f"x.{suffix}", [YARD])
    files, folder = list(tmp_path.iterdir()), tmp_path / "new! 洪水;#1?"
    folder.mkdir()
    for file in files:
        file.rename(folder / file.name.upper())
    assert_same(read_shapes(folder / f"X.{suffix.upper()}", UTM), [YARD])


def test_a_geopackage_that_is_open_in_a_gis_gives_its_saved_edits(tmp_path):
    path = save(tmp_path / "x.gpkg", [YARD, ISLANDS])
    with closing(sqlite3.connect(path, isolation_level=None)) as gis:
        gis.executescript("PRAGMA journal_mode=WAL; DELETE FROM x WHERE n = 0")
        assert_same(read_shapes(path, UTM), [ISLANDS])
    assert_same(read_shapes(path, UTM), [ISLANDS])
    assert list(tmp_path.iterdir()) == [path]


def test_a_geopackage_needs_one_layer_of_polygons(tmp_path):
    path, point = tmp_path / "x.gpkg", shapely.to_wkb([YARD.centroid])
    pyogrio.raw.write(path, point, [], [], layer="wells", geometry_type="Point", crs="EPSG:32634")
    assert_same(read_shapes(save(path, [YARD], layer="flood"), UTM), [YARD])
    with pytest.raises(ChangewiseError, match="several layers of polygons: flood, fire"):
        read_shapes(save(path, [ISLANDS], layer="fire"), UTM)


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_what_cannot_be_placed_is_refused(tmp_path):
    lost = save(tmp_path / "lost.shp", [YARD])
    lost.with_suffix(".shx").unlink()
    (tmp_path / "blank.geojson").touch()
    for path, crs, cause in [
        (save(tmp_path / "bare.shp", [YARD], None), UTM, "declares no CRS"),
        (save(tmp_path / "bare.gpkg", [YARD], None), UTM, "declares no CRS"),
        (save(tmp_path / "x.shp", [YARD]), None, "the images have no CRS"),
        (geojson(tmp_path / "metres.geojson", mapping(YARD)), UTM, "longitude and latitude"),
        (save(tmp_path / "road.gpkg", [YARD.exterior]), UTM, "LineString, which has no area"),
        (geojson(tmp_path / "other.json", {"images": []}), UTM, "has no 'type'"),
        (tmp_path / "blank.geojson", UTM, "no content"),
        (tmp_path / "absent.gpkg", UTM, "No such file"),
        (lost, UTM, "needs lost.shx beside it"),
    ]:
        with pytest.raises(ChangewiseError, match=cause) as refusal:
            read_shapes(path, crs)
        assert str(path) in str(refusal.value)


def test_no_link_is_followed(tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/x"
        link = {"type": "link", "properties": {"href": url, "type": "proj4"}}
        named = {"type": "name", "properties": {"name": url}}
        outline = mapping(shapely.box(0, 0, 1, 1))
        inner = {"type": "Feature", "geometry": outline | {"crs": link}}
        contents = [outline | {"crs": link}, outline | {"crs": named}, inner]
        paths = [geojson(tmp_path / f"{i}.geojson", x) for i, x in enumerate(contents)]
        source = f'<OGRVRTLayer name="x"><SrcDataSource>{url}</SrcDataSource></OGRVRTLayer>'
        for suffix in (*FORMATS, "vrt"):
            paths.append(tmp_path / f"disguised.{suffix}")
            paths[-1].write_text(f"<OGRVRTDataSource>{source}</OGRVRTDataSource>")
        paths.append(save(tmp_path / "virtual.gpkg", [YARD]))
        with closing(sqlite3.connect(paths[-1], isolation_level=None)) as database:
            database.execute("PRAGMA writable_schema=ON")
            table = f"CREATE VIRTUAL TABLE v USING VirtualOGR('{url}')"
            database.execute("INSERT INTO sqlite_master VALUES ('table', 'v', 'v', 0, ?)", [table])
        for path in paths:
            with pytest.raises(ChangewiseError, match=path.name):
                read_shapes(path, UTM)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
