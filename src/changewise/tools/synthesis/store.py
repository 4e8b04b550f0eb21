"""A synthetic set's folder has its images, and a line of provenance for each finished pair.

- `A/`, `B/`, `label/`: PNG files, or float32 TIFF in the source's units for other bands and types.
  `label1/` and `label2/` hold each date's classes, if the source has them.
- `manifest.jsonl`: the pairs with their text.
- `provenance.jsonl`: each pair's background and planner, and each added change's donor and area.
- `synthesis.json`: the settings, the quality, and hashes of all the real data that synthesis could
  see.
- `report.html`: a contact sheet, with real pairs to compare.

The same seed gives the same files with any number of workers. The same command continues a set, and
a larger `--count` extends it and balances its questions again.
"""

import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile

from changewise.data_modules.synthetic import FORMAT_VERSION, RECORD, Record, find_record
from changewise.errors import ChangewiseError
from changewise.files import locked, write_json, write_text
from changewise.records import Pair
from changewise.tools.synthesis.generator import Made
from changewise.tools.synthesis.material import Material

PROVENANCE = "provenance.jsonl"
_LOCK = ".lock"

#: A line of `PROVENANCE`.
Line = dict[str, Any]


@dataclass(frozen=True)
class Store:
    folder: Path
    material: Material

    @contextmanager
    def claimed(self, record: Record) -> Iterator[Record | None]:
        """Keep other processes out. Yields the record that the same settings left earlier."""
        self._earlier(record)  # Before the lock, whose file would be left among other people's.
        self.folder.mkdir(parents=True, exist_ok=True)
        busy = f"Another process is synthesising into {self.folder}. Wait for it to end."
        with locked(self.folder / _LOCK, busy):
            yield self._earlier(record)

    def write_record(self, record: Record) -> None:
        write_json(self.folder / RECORD, record.model_dump())

    def pair(self, number: int) -> Pair:
        material, name = self.material, f"{number:06d}"
        is_png = material.is_8_bit and material.decoder.band_count in (1, 3)
        before, after = (
            self.folder / date / f"{name}.{'png' if is_png else 'tif'}" for date in "AB"
        )
        mask, first, second = (self.folder / f"label{n}" / f"{name}.png" for n in ("", 1, 2))
        cover = (first, second) if material.legend and material.legend.per_date else None
        return Pair(name, name, before, after, mask, cover=cover)

    def write_pair(self, made: Made) -> Line:
        """Files are not synced. Their sizes go on record, which shows any that was cut off."""
        pair, legend = self.pair(made.provenance["number"]), self.material.legend
        labels = [255 * (made.kinds > 0)] if not legend or legend.per_date else []
        labels += self.material.classes_of(made.kinds) if legend else ()
        dates = map(self._in_source_units, (made.before, made.after))
        images = [*dates, *(label.astype(np.uint8)[..., None] for label in labels)]
        sizes = []
        for path, values in zip(_files(pair), images, strict=True):
            path.parent.mkdir(exist_ok=True)
            sizes.append(path.write_bytes(_png(values) if path.suffix == ".png" else _tiff(values)))
        return {"format_version": FORMAT_VERSION, "id": pair.id, **made.provenance, "bytes": sizes}

    def finished(self) -> dict[int, Line]:
        """The lines of the pairs whose files are all there, by number."""
        path, found = self.folder / PROVENANCE, {}
        for text in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError, LookupError, TypeError, OSError):
                line = json.loads(text)
                if [f.stat().st_size for f in _files(self.pair(line["number"]))] == line["bytes"]:
                    found[line["number"]] = line
        return found

    def record_lines(self, lines: dict[int, Line], new: Iterable[Line]) -> None:
        """Add each new line to `lines` and to the file as it comes, and leave the file in order."""
        self._rewrite(lines)
        with (self.folder / PROVENANCE).open("a", encoding="utf-8", newline="") as file:
            for line in new:
                lines[line["number"]] = line
                print(json.dumps(line), file=file, flush=True)
        self._rewrite(lines)

    def _rewrite(self, lines: dict[int, Line]) -> None:
        text = "".join(f"{json.dumps(lines[number])}\n" for number in sorted(lines))
        write_text(self.folder / PROVENANCE, text)

    def _earlier(self, record: Record) -> Record | None:
        if self.folder.is_file():
            raise ChangewiseError(f"{self.folder} is a file. Choose a new or empty folder.")
        if (earlier := find_record(self.folder)) is None:
            if others := sorted(self.folder.glob("[!.]*")):
                raise ChangewiseError(
                    f"{self.folder} holds other files, such as {others[0].name}. "
                    "Choose a new or empty folder."
                )
            return None
        if earlier.pairs is None and not self._has_lines():
            return None  # It ended before its first pair, as with a planner's name mistyped.
        # Of several differences the first is named, so bands come before the range that they set.
        old, new = (
            {"bands": each.origin.bands, **each.settings, **each.origin.model_dump()}
            for each in (earlier, record)
        )
        if differing := [key for key in new if old.get(key) != new[key]]:
            key = differing[0]
            is_data = key in ("labels", "images", "label_counts")
            how = "from other data" if is_data else f"with {key}={old.get(key)}, not {new[key]}"
            how = "with another teacher, or on other hardware" if key == "pseudo_labels" else how
            raise ChangewiseError(
                f"{self.folder} holds a set that was made {how}. Delete it, or choose a new folder."
            )
        return earlier

    def _has_lines(self) -> bool:
        return (path := self.folder / PROVENANCE).exists() and path.stat().st_size > 0

    def _in_source_units(self, image: np.ndarray) -> np.ndarray:
        if self.material.is_8_bit:
            return np.rint(255 * image.clip(0, 1)).astype(np.uint8)
        dark, bright = self.material.decoder.value_range
        # A darker date can overshoot, and no real image on such a scale is negative.
        lowest = 0 if dark >= 0 else -np.inf
        return np.maximum(dark + image * (bright - dark), lowest).astype(np.float32)


def _files(pair: Pair) -> list[Path]:
    return [pair.before, pair.after, *pair.label_files]


def _png(values: np.ndarray) -> bytes:
    return cv2.imencode(".png", np.ascontiguousarray(values[..., ::-1]))[1].tobytes()


def _tiff(values: np.ndarray) -> bytes:
    height, width, count = values.shape
    # Left to itself, GDAL would make the fourth of four bytes an alpha band.
    options = {"dtype": values.dtype, "photometric": "MINISBLACK", "compress": "deflate"}
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        MemoryFile() as memory,
    ):
        with memory.open("GTiff", width=width, height=height, count=count, **options) as file:
            file.write(np.moveaxis(values, -1, 0))
        return memory.read()
