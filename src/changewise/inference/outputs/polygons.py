"""Regions as GeoJSON, to RFC 7946: WGS 84, outlines anticlockwise, and cut at the date line."""

import io
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
import shapely
from rasterio.features import shapes

from changewise.inference.outputs.changes import Changes, in_words
from changewise.inference.rasters import open_draft

FORMAT_VERSION = 1
#: A straight edge bends in degrees, so a long one gets a point every this many pixels.
_LONGEST_EDGE = 64
_OPTIONS = {
    "RFC7946": "YES",
    "COORDINATE_PRECISION": 9,  # A tenth of a millimetre.
    "ID_FIELD": "feature_id",
    "FOREIGN_MEMBERS_COLLECTION": json.dumps({"format_version": FORMAT_VERSION}),
}


def write_geojson(changes: Changes, path: Path) -> None:
    import pyogrio.raw  # It loads a second GDAL, which only a georeferenced result needs.

    regions = [*changes.regions, *map(changes.region, range(len(changes.regions), changes.count))]
    outlines, windows = dict(_outlines(changes)), [region.caption_window for region in regions]
    columns = {
        key: np.array([getattr(region, key) for region in regions])
        for key in ("id", "area_m2", "pixels", "confidence")
    }
    columns |= {
        "feature_id": columns["id"],
        "class": np.array([region.label for region in regions], object),
        "caption": np.array([region.caption for region in regions], object),
        "caption_about": np.array([x and in_words(x, changes.grid) for x in windows], object),
    }
    pyogrio.raw.write(
        content := io.BytesIO(),
        np.array([outlines[first] for first in changes.table.first], object),
        list(columns.values()),
        list(columns),
        layer="changes",
        driver="GeoJSON",
        geometry_type="Polygon",
        crs=changes.grid.crs.to_wkt(),
        layer_options=_OPTIONS,
    )
    path.write_bytes(content.getbuffer())


def _outlines(changes: Changes) -> Iterator[tuple[int, bytes]]:
    """Each region's first pixel, as in `RegionTable`, and its outline on the map as WKB."""
    grid = changes.grid
    to_pixels = np.linalg.inv(grid.matrix)[:2]
    longest_edge = _LONGEST_EDGE * abs(grid.transform.determinant) ** 0.5
    with open_draft(changes.mask) as file:
        band = rasterio.band(file, 1)
        for shape in (shape for shape, value in shapes(band, mask=band) if value != file.nodata):
            outer, *holes = map(np.array, shape["coordinates"])
            columns, rows = (outer @ to_pixels[:, :2].T + to_pixels[:, 2]).round().astype(int).T
            # Some grids count longitude from 0 to 360, and GDAL loses what lies past 360.
            turns = round(outer[:, 0].mean() / 360) if grid.crs.is_geographic else 0
            outer, *holes = (ring - (360 * turns, 0) for ring in (outer, *holes))
            outline = shapely.Polygon(outer, holes).segmentize(longest_edge)
            yield int((rows * grid.width + columns).min()), outline.wkb
