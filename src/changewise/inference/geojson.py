"""Regions as GeoJSON, to RFC 7946: WGS 84, outlines anticlockwise, and cut at the date line."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.warp import transform_geom

from changewise.data_modules.files.rasters import Header

CHANGES, FORMAT_VERSION = "changes.geojson", 1
#: A straight edge bends in degrees, so a long one gets a point every this many pixels.
_LONGEST_EDGE = 64
#: A tenth of a millimetre.
_DECIMALS = 9
#: Degrees from a given longitude. GDAL cuts at the date line only on the way from a projection.
_AS_PROJECTION = "+proj=eqc +lon_0={} +datum=WGS84 +to_meter=111319.49079327358"


def features(
    grid: Header, outlines: Sequence[list[np.ndarray]], properties: Sequence[Mapping[str, Any]]
) -> Iterator[str]:
    """A line of JSON for each outline, whose rings are (N, 2) as column and row."""
    matrix = grid.matrix
    on_map = [
        {
            "type": "Polygon",
            "coordinates": [
                (_divided(r) @ matrix[:2, :2].T + matrix[:2, 2]).tolist() for r in rings
            ],
        }
        for rings in outlines
    ]
    with rasterio.Env():
        shapes = transform_geom(grid.crs, "EPSG:4326", on_map) if on_map else []
        shapes = [_wrapped(shape) for shape in shapes] if grid.crs.is_geographic else shapes
    for shape, known in zip(shapes, properties, strict=True):
        kind, parts = shape["type"], shape["coordinates"]
        parts = _wound(parts) if kind == "Polygon" else [_wound(part) for part in parts]
        geometry = {"type": kind, "coordinates": parts}
        feature = {"type": "Feature", "id": known["id"], "properties": known, "geometry": geometry}
        yield json.dumps(feature, ensure_ascii=False, separators=(",", ":"))


def write_collection(path: Path, first: Iterator[str], rest: Path) -> None:
    """`rest` holds further features, each after a comma."""
    with path.open("w", encoding="utf-8") as file, rest.open(encoding="utf-8") as others:
        file.write(f'{{"type":"FeatureCollection","format_version":{FORMAT_VERSION},"features":[\n')
        file.write(",\n".join(first))
        shutil.copyfileobj(others, file)
        file.write("\n]}\n")


def _wrapped(shape: dict[str, Any]) -> dict[str, Any]:
    """Some grids count longitude from 0 to 360, or run on past the date line."""
    if shape["type"] != "Polygon":  # It has been cut already.
        return shape
    rings = [np.array(ring) for ring in shape["coordinates"]]
    west, east = rings[0][:, 0].min(), rings[0][:, 0].max()
    middle = (west + east) / 2
    turns = 360 * round(middle / 360)
    crosses = round(max(east - turns, turns - west), _DECIMALS) > 180
    moved = [(ring - (middle if crosses else turns, 0)).tolist() for ring in rings]
    shape = {"type": "Polygon", "coordinates": moved}
    projection = _AS_PROJECTION.format(middle - turns)
    return transform_geom(projection, "EPSG:4326", shape) if crosses else shape


def _divided(ring: np.ndarray) -> np.ndarray:
    lengths = np.abs(np.diff(ring, axis=0)).sum(axis=1)
    if lengths.max() <= _LONGEST_EDGE:
        return ring
    corners = np.concatenate([[0], lengths.cumsum()])
    stops = np.union1d(corners, np.arange(0, corners[-1], _LONGEST_EDGE))
    return np.stack([np.interp(stops, corners, axis) for axis in ring.T], axis=1)


def _wound(polygon: Sequence[Any]) -> list[Any]:
    rings = []
    for index, ring in enumerate(map(np.array, polygon)):
        x, y = (ring - ring[0]).T
        anticlockwise = x[:-1] @ y[1:] > x[1:] @ y[:-1]
        rings.append(
            (ring if anticlockwise == (index == 0) else ring[::-1]).round(_DECIMALS).tolist()
        )
    return rings
