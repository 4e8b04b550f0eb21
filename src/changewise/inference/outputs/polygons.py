"""Regions are written as a GeoPackage in the scene's CRS, and as GeoJSON.

The GeoJSON follows RFC 7946: WGS 84, outlines anticlockwise, and cut at the date line.

A region is a set of changed pixels that join by their sides. Its properties are:

- `id`, from 1 with the largest first, and `pixels`.
- `area_m2`, on the WGS 84 ellipsoid, whatever the projection.
- `place`, such as `north-west`, and the `latitude` and `longitude` of a point inside it.
- `confidence`, the mean probability, which is not calibrated.
- `class`: `changed`, the most common class, or each date's, as in `field to road`.
- `caption` and `caption_about`, for the largest three, unless a larger region has the same ground
  around it.
"""

import io
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
import shapely
from rasterio.features import shapes
from rasterio.vrt import WarpedVRT

from changewise.data_modules.files.coverage import moved
from changewise.inference.outputs.changes import Changes, in_words
from changewise.inference.rasters import open_draft

FORMAT_VERSION = 1
#: A straight edge bends in degrees, so a long one gets a point every this many pixels.
_LONGEST_EDGE = 64
#: Older programs warn about a newer GeoPackage, which has nothing that is needed here.
_PACKAGE = {"dataset_options": {"VERSION": "1.2"}}
_RFC_7946 = {
    "RFC7946": "YES",
    "COORDINATE_PRECISION": 9,  # A tenth of a millimetre.
    "ID_FIELD": "feature_id",
    "FOREIGN_MEMBERS_COLLECTION": json.dumps({"format_version": FORMAT_VERSION}),
}


def write_polygons(changes: Changes, geojson: Path, geopackage: Path) -> None:
    import pyogrio.raw  # It loads a second GDAL, which only a georeferenced result needs.

    regions = [*changes.regions, *map(changes.region, range(len(changes.regions), changes.count))]
    outlines, windows = dict(_outlines(changes)), [region.caption_window for region in regions]
    kinds = {"id": int, "area_m2": float, "pixels": int, "confidence": float, "place": object}
    kinds |= {"latitude": float, "longitude": float, "caption": object}
    columns: dict[str, np.ndarray] = {
        key: np.array([getattr(x, key) for x in regions], kind) for key, kind in kinds.items()
    }
    columns |= {
        "class": np.array([region.label for region in regions], object),
        "caption_about": np.array([x and in_words(x, changes.places) for x in windows], object),
    }
    for path, driver, table, options in (
        (geojson, "GeoJSON", columns | {"feature_id": columns["id"]}, {"layer_options": _RFC_7946}),
        (geopackage, "GPKG", columns, _PACKAGE),
    ):
        pyogrio.raw.write(
            content := io.BytesIO(),
            np.array([outlines[first] for first in changes.table.first], object),
            list(table.values()),
            list(table),
            layer="changes",
            driver=driver,
            geometry_type="Polygon",
            crs=changes.places.grid.crs.to_wkt(),
            **options,
        )
        path.write_bytes(content.getbuffer())


def _outlines(changes: Changes) -> Iterator[tuple[int, bytes]]:
    """Each region's first pixel, as in `RegionTable`, and its outline on the map as WKB."""
    grid, (top, left, height, width) = changes.places.grid, changes.places.extent
    extent = {"transform": moved(grid.transform, top, left), "height": height, "width": width}
    to_pixels = np.linalg.inv(grid.matrix)[:2]
    longest_edge = _LONGEST_EDGE * abs(grid.transform.determinant) ** 0.5
    with open_draft(changes.mask) as file, WarpedVRT(file, **extent) as view:
        band = rasterio.band(view if view.shape != file.shape else file, 1)
        for shape in (shape for shape, value in shapes(band, mask=band) if value != file.nodata):
            outer, *holes = map(np.array, shape["coordinates"])
            columns, rows = (outer @ to_pixels[:, :2].T + to_pixels[:, 2]).round().astype(int).T
            # Some grids count longitude from 0 to 360, and GDAL loses what lies past 360.
            turns = round(outer[:, 0].mean() / 360) if grid.crs.is_geographic else 0
            outer, *holes = (ring - (360 * turns, 0) for ring in (outer, *holes))
            outline = shapely.Polygon(outer, holes).segmentize(longest_edge)
            yield int((rows * grid.width + columns).min()), outline.wkb
