"""Polygons from GeoJSON, a shapefile or a GeoPackage, in the CRS that the caller works in.

GDAL picks a driver by a file's content, and some drivers fetch what the file points to. So it never
sees GeoJSON, whose `crs` can be a link, and gets the other two as bytes that were checked first.
"""

import io
import json
import re
import sqlite3
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import rasterio
import shapely
from rasterio import warp
from rasterio._err import CPLE_BaseError
from shapely.errors import ShapelyError

from changewise.data_modules.files.folders import VECTOR_SUFFIXES, name_some
from changewise.data_modules.limits import MAX_ANNOTATION_BYTES
from changewise.errors import ChangewiseError

#: Left, bottom, right and top.
Bounds = tuple[float, float, float, float]

_SHAPEFILE, _SQLITE = b"\0\0\x27\x0a", b"SQLite format 3\0"
_CRS_NAME = re.compile(r"\b(EPSG|ESRI)[:/](?:[\d.]*[:/])?(\d+)$", re.IGNORECASE)
#: A straight edge bends in another CRS, so it gets a point about every kilometre.
_LONGEST_DEGREES, _LONGEST_METRES = 0.01, 1000
#: What parsers raise over a file of the wrong shape. pyogrio's errors are RuntimeErrors.
_MALFORMED = (AttributeError, LookupError, RuntimeError, TypeError, ValueError, ShapelyError)


@dataclass(frozen=True)
class Layer:
    """A file's polygons and multi-polygons, in its order, and each attribute's value for each."""

    path: Path
    shapes: np.ndarray
    attributes: Mapping[str, Sequence[Any]]
    crs: Any = None

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def project(self, crs: Any, near: Bounds | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The shapes' indices, and the shapes in `crs`. Those far from `near` are left out."""
        crs = crs and rasterio.CRS.from_user_input(crs)
        if len(self.shapes) and bool(crs) != bool(self.crs):
            raise ChangewiseError(
                f"{self.path} is on a map, and the images have no CRS. Give them their CRS."
                if self.crs
                else f"{self.path} declares no CRS. Restore its .prj file, or assign one in a GIS."
            )
        if not len(self.shapes) or (near is None and crs == self.crs):
            return np.arange(len(self.shapes)), self.shapes
        if near and crs == self.crs and not (crs and crs.is_geographic):
            indices = np.sort(self._tree.query(shapely.box(*near)))
            return indices, self.shapes[indices]
        try:
            with rasterio.Env():
                return self._reproject(crs, near)
        except (CPLE_BaseError, ValueError, ShapelyError) as error:
            raise ChangewiseError(
                f"{self.path} cannot be put in the images' CRS ({error}). Check that it declares "
                "the CRS that it is in, and cut it to their surroundings."
            ) from error

    def _reproject(self, crs: Any, near: Bounds | None) -> tuple[np.ndarray, np.ndarray]:
        def move(points: np.ndarray) -> np.ndarray:
            x, y = np.array(warp.transform(self.crs, crs, *points.T))
            if not np.isfinite([x, y]).all():
                raise ValueError("it reaches beyond that CRS")
            if near and crs.is_geographic:  # Some grids count longitude from 0 to 360.
                x -= 360 * np.round((x - (near[0] + near[2]) / 2) / 360)
            return np.column_stack([x, y])

        indices, shapes = np.arange(len(self.shapes)), self.shapes
        if near:  # A projection holds only near its own zone, so what lies far away is cut off.
            area = self._surroundings(crs, near)
            indices = np.sort(self._tree.query(area, predicate="intersects"))
            shapes, is_long = self.shapes[indices], ~shapely.covers(area, self.shapes[indices])
            shapes[is_long] = [_area_of(x) for x in shapely.intersection(shapes[is_long], area)]
            indices, shapes = (x[~shapely.is_empty(shapes)] for x in (indices, shapes))
        longest = _LONGEST_DEGREES if self.crs.is_geographic else _LONGEST_METRES
        if shapely.length(shapes).sum() / longest > 1e8:
            raise ValueError("its coordinates are too large for its own CRS")
        return indices, shapely.transform(shapely.segmentize(shapes, longest), move)

    def _surroundings(self, crs: Any, near: Bounds) -> shapely.Geometry:
        """`near` with a margin, in the layer's CRS, and on both sides of the date line."""
        left, bottom, right, top = warp.transform_bounds(crs, self.crs, *near)
        right += 360 * (right < left)
        margin = max(right - left, top - bottom) / 10
        turns = np.array([-360, 0, 360] if self.crs.is_geographic else [0])
        boxes = left + turns - margin, bottom - margin, right + turns + margin, top + margin
        return shapely.union_all(shapely.box(*boxes))


def read_shapes(path: Path, crs: Any, near: Bounds | None = None) -> list[shapely.Geometry]:
    """A file's polygons and multi-polygons in `crs`, of which there may be none.

    Give the images' bounds as `near` where there are any: a file may then cover the whole Earth.
    """
    return list(read_layer(path).project(crs, near)[1])


def read_layer(path: Path) -> Layer:
    with explained(path):
        if (suffix := path.suffix.lower()) == ".shp":
            return _from_gdal(path, _zipped_shapefile(path))
        if suffix == ".gpkg":
            return _from_gdal(path, _plain_geopackage(path))
        if suffix in VECTOR_SUFFIXES:
            return from_geojson(path, json.loads(read_whole(path)))
        raise ValueError("it is not GeoJSON, a shapefile or a GeoPackage")


def vector_files(path: Path) -> list[Path]:
    """A file and, for a shapefile, the others that it consists of."""
    ends = (".shx", ".dbf", ".prj", ".cpg") if path.suffix.lower() == ".shp" else ()
    spellings = ((path.with_suffix(end), path.with_suffix(end.upper())) for end in ends)
    return [path, *filter(None, (next(filter(Path.exists, both), None) for both in spellings))]


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, *_MALFORMED) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ChangewiseError(
            f"Cannot read polygons from {path}: {getattr(error, 'strerror', None) or cause}. "
            "Save it again from the program that made it."
        ) from error


def read_whole(path: Path) -> bytes:
    if not (size := path.stat().st_size) and path.suffix.lower() != ".cpg":
        raise ValueError(f"{path.name} has no content")
    if size > MAX_ANNOTATION_BYTES:
        raise ChangewiseError(
            f"{path} has {size:,} bytes, and the limit for polygons is {MAX_ANNOTATION_BYTES:,}. "
            "Cut it to the area of the images."
        )
    return path.read_bytes()


def make_layer(
    path: Path, shapes: Sequence[Any], attributes: Mapping[str, Sequence[Any]], crs: Any = None
) -> Layer:
    """Leaves out features with no geometry, and mends outlines that cross themselves."""
    flat = shapely.force_2d(np.array(shapes, object))
    if not np.isfinite(shapely.get_coordinates(flat)).all():
        raise ValueError("a coordinate is not a number")
    if thin := [x for x in flat if x and shapely.get_dimensions(x) < 2]:
        raise ChangewiseError(
            f"{path} holds a {thin[0].geom_type}, which has no area. "
            "Buffer points and lines into polygons, or remove them."
        )
    odd = ~shapely.is_valid(flat) | (shapely.get_type_id(flat) == 7)  # Geometry collections.
    flat[odd] = [_area_of(shape) for shape in flat[odd]]
    kept = np.flatnonzero(~shapely.is_empty(flat))
    if crs and crs.is_geographic and len(kept):
        left, bottom, right, top = shapely.total_bounds(flat[kept])
        if max(-left, right) > 361 or max(-bottom, top) > 91:
            raise ChangewiseError(
                f"{path} should be in longitude and latitude, and reaches ({right:.9g}, "
                f"{top:.9g}). Assign it the CRS that it is in, and save it again."
            )
    columns = {name: [values[i] for i in kept.tolist()] for name, values in attributes.items()}
    return Layer(path, flat[kept], columns, crs)


def _area_of(shape: shapely.Geometry | None) -> shapely.Geometry:
    """Each part is mended alone, or the overlap of two would become a hole."""
    parts = shapely.make_valid(shapely.get_parts(shapely.get_parts(shape)))
    parts = shapely.get_parts(shapely.get_parts(parts))
    return shapely.union_all(parts[shapely.get_dimensions(parts) == 2])


def from_geojson(path: Path, content: Any) -> Layer:
    features = content["features"] if content["type"] == "FeatureCollection" else [content]
    outlines = [x["geometry"] if x["type"] == "Feature" else x for x in features]
    rows = [x.get("properties") or {} for x in features]
    names = dict.fromkeys(name for row in rows for name in row)
    declared = [x["crs"] for x in (content, *features, *outlines) if x and x.get("crs")]
    if len(systems := {_crs_name(path, crs) for crs in declared} or {"EPSG:4326"}) > 1:
        raise ValueError(f"it mixes {name_some(sorted(systems))}")
    with rasterio.Env():
        crs = rasterio.CRS.from_string(systems.pop())
    shapes = [shapely.geometry.shape(outline) if outline else None for outline in outlines]
    return make_layer(path, shapes, {name: [row.get(name) for row in rows] for name in names}, crs)


def _crs_name(path: Path, crs: Any) -> str:
    """GeoJSON of 2008 names its CRS, and GDAL and QGIS still write that."""
    name = crs if isinstance(crs, str) else str(crs.get("properties", {}).get("name"))
    if name.upper().endswith("CRS84"):
        return "EPSG:4326"
    if found := _CRS_NAME.search(name):
        return f"{found[1].upper()}:{found[2]}"
    raise ChangewiseError(
        f"{path} gives its CRS by a link or an unknown name, and links are never followed. "
        "Save it in WGS 84, or as a GeoPackage."
    )


def _zipped_shapefile(path: Path) -> bytes:
    parts = {file.suffix.lower(): read_whole(file) for file in vector_files(path)}
    if not parts[".shp"].startswith(_SHAPEFILE):
        raise ValueError("it is not a shapefile")
    if missing := [path.stem + end for end in (".shx", ".dbf") if end not in parts]:
        raise ChangewiseError(f"{path} needs {' and '.join(missing)} beside it. Copy them too.")
    with ZipFile(content := io.BytesIO(), "w") as archive:
        for suffix, part in parts.items():
            archive.writestr(f"layer{suffix}", part)
    return content.getvalue()


def _plain_geopackage(path: Path) -> bytes:
    if not (content := read_whole(path)).startswith(_SQLITE):
        raise ValueError("it is not a GeoPackage")
    # While a GIS has the file open, its latest edits are in a log beside it.
    has_log = path.with_name(f"{path.name}-wal").exists()
    address = f"{path.absolute().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
    with closing(sqlite3.connect(address, uri=True)) as database:
        virtual = "SELECT sql FROM sqlite_master WHERE type = 'table' AND NOT rootpage"
        for (sql,) in database.execute(virtual):  # Only the spatial index has reason to be one.
            if not re.fullmatch(r'(?i)CREATE VIRTUAL TABLE (\w+|"[^"]*") USING rtree\(.*\)', sql):
                raise ValueError("it has a virtual table, which can link to other files")
        content = database.serialize() if has_log else content
    return content[:18] + b"\1\1" + content[20:]  # The copy has no log.


def _from_gdal(path: Path, content: bytes) -> Layer:
    import pyogrio.raw  # It loads a second GDAL, and pandas.

    with warnings.catch_warnings(action="ignore"):  # About the copy's name, and about heights.
        layers = {name: kind for name, kind in pyogrio.list_layers(content) if kind}
        areas = [name for name, kind in layers.items() if not re.search("Point|Line", kind)]
        if len(areas) > 1:
            raise ChangewiseError(
                f"{path} has several layers of polygons: {name_some(areas)}. "
                "Export the one you mean to a file of its own."
            )
        if not layers:
            raise ValueError("it has no layer of features")
        about, _, outlines, columns = pyogrio.raw.read(content, layer=(areas or [*layers])[0])
    crs = about["crs"] and rasterio.CRS.from_user_input(about["crs"])
    # A GeoPackage spells "none" as a CRS with such a name.
    crs = None if not crs or re.match(r'\w+\["(?i:undefined)', crs.to_wkt()) else crs
    attributes = {name: x.tolist() for name, x in zip(about["fields"], columns, strict=True)}
    return make_layer(path, shapely.from_wkb(outlines, on_invalid="fix"), attributes, crs)
