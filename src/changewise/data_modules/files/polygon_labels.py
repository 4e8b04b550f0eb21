"""Labels may be polygons, in map coordinates from a GIS or in pixels from LabelMe and xBD.

A pixel belongs to the last polygon that holds its centre, and is 0 if none does. Holes are obeyed,
and outlines that cross themselves are mended.

- GeoJSON, shapefiles and GeoPackages with one layer need georeferenced images, in any CRS.
- LabelMe files may have polygons, rectangles, circles and masks. `_background_` is 0, and
  `__ignore__` is unlabelled.
- xBD's label files give the damage from 1 to 4, or 5 if it is unclassified.

`data.labels.attribute` names the attribute that holds the class, and `false` makes every polygon
change. By default it is the one with a usual name: class, label, category, change or damage (also
as in `class_id`), changed, type, subtype, value, DN or gridcode. Its values count as a mask's
values do. An empty attribute has the value `unset`, and a missing one `polygon`. If only the ground
inside the polygons was checked, set `data.labels.ignore=0`.
"""

import base64
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image
from rasterio import Affine, features

from changewise.data_modules.config import Attribute
from changewise.data_modules.files import vectors
from changewise.data_modules.files.coverage import moved
from changewise.data_modules.files.folders import name_some
from changewise.data_modules.files.rasters import Header
from changewise.errors import ChangewiseError
from changewise.records import Window

#: The value of a polygon that no attribute gives a class, and of one whose attribute is empty.
PLAIN, UNSET = "polygon", "unset"
#: LabelMe's labels for ground that is cut out of earlier shapes, and for ground with no label.
BACKGROUND, UNLABELLED = "_background_", "__ignore__"

_CLASS_ATTRIBUTE = re.compile(
    r"(?:class|label|category|change|damage)[_ ]?(?:name|id|value|code|type|class)?"
    r"|changed|type|subtype|value|dn|gridcode",
    re.IGNORECASE,
)
#: Attributes that a GIS adds by itself.
_AUTOMATIC = re.compile(r"(?:f|object|ogc_f)?id|shape_(?:area|leng|length)", re.IGNORECASE)
_XBD_DAMAGE = {"no-damage": 1, "minor-damage": 2, "major-damage": 3, "destroyed": 4}
_XBD_UNCLASSIFIED, _XBD_SIDE = 5, 1024


@dataclass(frozen=True)
class Drawing:
    """Each shape has a value, which `attribute` gave it. Later shapes cover earlier ones.

    `size` is the height and width that a drawing in pixels declares.
    """

    layer: vectors.Layer
    values: list[str]
    attribute: str | None = None
    on_map: bool = False
    size: tuple[int, int] | None = None

    @property
    def unread(self) -> list[str]:
        """The attributes that may give classes, where none does."""
        names = () if self.attribute else self.layer.attributes
        return [name for name in names if not _AUTOMATIC.fullmatch(name)]

    def draw(self, grid: Header, window: Window, code_of: Callable[[str], int]) -> np.ndarray:
        """(H, W) codes of the shapes over the pixels' centres, and 0 where there is none."""
        indices, shapes, transform = self.within(grid, window)
        codes = np.zeros((window.height, window.width), np.int32)
        if len(shapes):
            burnt = zip(shapes, (code_of(self.values[i]) for i in indices), strict=True)
            features.rasterize(burnt, out=codes, transform=transform)
        return codes

    def within(self, grid: Header, window: Window) -> tuple[np.ndarray, np.ndarray, Affine]:
        """The shapes in or near a window, after their indices, and the window's transform."""
        is_placed = self.on_map and len(self.values)
        if is_placed and not grid.transform:
            raise ChangewiseError(
                f"{self.layer.path} is on a map, and its images are not. Georeference them, or "
                "give their labels in pixels, as masks or LabelMe files."
            )
        transform = moved(grid.transform if is_placed else Affine.identity(), *window[:2])
        corners = [(x, y, 1) for x in (0, window.width) for y in (0, window.height)]
        x, y, _ = np.reshape(tuple(transform), (3, 3)) @ np.transpose(corners)
        near = x.min(), y.min(), x.max(), y.max()
        return *self.layer.project(grid.crs if is_placed else None, near), transform


def read_drawing(path: Path, attribute: Attribute) -> Drawing:
    """Every crop asks, and one file may label a whole dataset, so the latest few are kept."""
    with vectors.explained(path):
        state = [(x.st_size, x.st_mtime_ns) for x in map(Path.stat, vectors.vector_files(path))]
    if isinstance(found := _drawing_or_refusal(path, attribute, *state), str):
        raise ChangewiseError(found)
    return found


@lru_cache(maxsize=8)
def _drawing_or_refusal(path: Path, attribute: Attribute, *_state: object) -> Drawing | str:
    try:
        with vectors.explained(path):
            drawing = _parse(path, attribute)
    except ChangewiseError as error:
        return str(error)
    if attribute is not False:
        return drawing
    values = [x if x in (BACKGROUND, UNLABELLED) else PLAIN for x in drawing.values]
    return replace(drawing, values=values)


def _parse(path: Path, attribute: Attribute) -> Drawing:
    if path.suffix.lower() != ".json":
        return _from_gis(vectors.read_layer(path), attribute)
    content = json.loads(vectors.read_whole(path))
    if "shapes" in content:
        return _from_labelme(path, content)
    if "type" in content:
        return _from_gis(vectors.from_geojson(path, content), attribute)
    if "features" in content and "xy" in content["features"]:
        return _from_xbd(path, content)
    raise ChangewiseError(
        f"{path} is not GeoJSON, a LabelMe file or an xBD label file. "
        "Give one of those, or an image, as this pair's mask."
    )


def _from_gis(layer: vectors.Layer, attribute: Attribute) -> Drawing:
    if attribute is False or not len(layer.shapes):
        found = []
    elif attribute is None:
        found = [name for name in layer.attributes if _CLASS_ATTRIBUTE.fullmatch(name)]
    elif not (found := [x for x in layer.attributes if x.casefold() == attribute.casefold()]):
        raise ChangewiseError(
            f"{layer.path} has no attribute {attribute}, only: "
            f"{name_some(layer.attributes, 12) or 'its outlines'}. Correct data.labels.attribute."
        )
    if len(found) > 1:
        raise ChangewiseError(
            f"In {layer.path}, {' or '.join(found)} could give the class. Set "
            "data.labels.attribute to one of them, or to false if every polygon is change."
        )
    values = map(_as_text, layer.attributes[found[0]]) if found else [PLAIN] * len(layer.shapes)
    return Drawing(layer, list(values), next(iter(found), None), on_map=True)


def _as_text(value: object) -> str:
    """GDAL gives whole numbers as floats where some are missing, and those as NaN."""
    if isinstance(value, int | float) and value % 1 == 0:
        return str(int(value))
    return UNSET if value is None or value != value else str(value).strip() or UNSET


def _from_labelme(path: Path, content: Mapping[str, Any]) -> Drawing:
    labels = [_as_text(shape.get("label")) for shape in content["shapes"]]
    layer = vectors.make_layer(path, [*map(_labelme_outline, content["shapes"])], {"label": labels})
    height, width = content.get("imageHeight"), content.get("imageWidth")
    size = (int(height), int(width)) if height and width else None
    return Drawing(layer, [*layer.attributes["label"]], "label", size=size)


def _labelme_outline(shape: Mapping[str, Any]) -> shapely.Geometry:
    kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float)
    if kind == "rectangle":
        return shapely.MultiPoint(points).envelope.buffer(0)
    if kind == "circle":  # Its centre, and a point on its edge.
        return shapely.Point(points[0]).buffer(np.linalg.norm(points[1] - points[0]), 64)
    if kind == "mask":
        return shapely.MultiPolygon([*_painted(shape["mask"], *points.min(axis=0).astype(int))])
    if kind in ("polygon", "rotation", "oriented_rectangle"):
        return shapely.Polygon(points)
    if kind in ("line", "linestrip", "point", "points"):  # For `make_layer` to refuse.
        return shapely.LineString(points) if "line" in kind else shapely.MultiPoint(points)
    raise ValueError(f"the shape_type {kind!r} is unknown")


def _painted(encoded: str, left: int, top: int) -> Iterator[shapely.Polygon]:
    """LabelMe's automatic masks are a small PNG each."""
    with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as image:
        on = np.asarray(image.convert("L")) > 0
    for outline, _ in features.shapes(
        on.view(np.uint8), on, transform=Affine.translation(left, top)
    ):
        yield shapely.geometry.shape(outline)


def _from_xbd(path: Path, content: Mapping[str, Any]) -> Drawing:
    buildings, about = content["features"]["xy"], content.get("metadata", {})
    outlines = [shapely.from_wkt(building["wkt"], on_invalid="fix") for building in buildings]
    kinds = (building["properties"].get("subtype") for building in buildings)
    damage = [str(_XBD_DAMAGE.get(kind, _XBD_UNCLASSIFIED)) for kind in kinds]
    layer = vectors.make_layer(path, outlines, {"damage": damage})
    size = int(about.get("height", _XBD_SIDE)), int(about.get("width", _XBD_SIDE))
    return Drawing(layer, [*layer.attributes["damage"]], "subtype", size=size)
