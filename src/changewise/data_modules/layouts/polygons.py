"""Files of polygons are told from other JSON by how they start. Their place says what they label.

- A file that lies where a mask would, such as `label/x.gpkg`, labels the pair of that name. So does
  a LabelMe file beside either date's image. A pair with no change still needs its file, with no
  polygons in it.
- A file with a mask's name, such as `labels.gpkg`, labels every pair beside or below it that has no
  other mask. So does a single file in a mask folder that has no pair's name.
  `data.folders.mask=flood` reads `flood.shp` in this way.
- A file in a manifest's `mask` column labels each pair that names it.

Where a folder's pairs have both masks and polygons, the masks are read.
"""

import json
import re
from pathlib import Path

from changewise.data_modules.files.folders import VECTOR_SUFFIXES, is_vector, list_files

#: xBD's damage polygons, which stand in for a mask. Those of the earlier date hold no change.
_XBD = "_post_disaster.json"
_LABELME = re.compile(r'"shapes"\s*:\s*\[|"imageData"\s*:')
_GEOJSON = re.compile(r'"FeatureCollection"|"features"\s*:\s*\[\s*\{\s*"(?:type|geometry)"')


def list_polygons(folder: Path) -> list[Path]:
    files = list_files(folder, VECTOR_SUFFIXES)
    return [x for x in files if x.name.lower().endswith(_XBD) or is_on_map(x) or is_labelme(x)]


def is_on_map(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        return bool(_GEOJSON.search(_start(path)))
    return is_vector(path)


def is_labelme(path: Path) -> bool:
    return path.suffix.lower() == ".json" and bool(_LABELME.search(_start(path)))


def _start(path: Path) -> str:
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError:
        return ""  # Its pair is then reported as having no mask.
    return start.decode(json.detect_encoding(start), errors="ignore")
