"""Several results get one table and one page, with a row for each pair or interval.

`summary.csv`, `summary.json` and `summary.html` give each pair's `status`, totals, largest region,
text and notes. The first 500 rows of the page have thumbnails. `--json` gives `pairs`, `failed` and
`skipped`.

A pair that fails does not stop the rest. The exit status is then 2, and that pair's earlier files
get `.stale` after their names. A pair with no ground left to compare is skipped. Two folders that
hold mostly band files, such as `B02.tif`, are one pair.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from changewise.console import printable
from changewise.files import write_text
from changewise.inference.outputs import saving
from changewise.inference.outputs.changes import WHOLE_AREA, WHOLE_PAIR, Size, located
from changewise.inference.result import Result, changes_of, preview
from changewise.reports.exports import as_csv
from changewise.reports.pictures import image_uri
from changewise.reports.predictions import Line, paint_change, write_predictions
from changewise.scratch import Drafts

#: Only this many rows keep their pictures, so that a browser can open the page of any batch.
PICTURED, _THUMBNAIL = 500, (192, 192)
_CAPTION = "Caption:"
_TOTALS = (
    "changed_area_m2", "valid_area_m2", "changed_share",
    "changed_pixels", "valid_pixels", "region_count",
)  # fmt: skip


class _Entry(NamedTuple):
    rank: tuple[float, ...]
    row: dict[str, Any]
    line: Line


class Overview:
    """Pairs go from the largest changed area down, and intervals stay in their order."""

    def __init__(self, kind: str) -> None:
        self._kind, self._entries, self._how = kind, list[_Entry](), dict[str, str]()

    def add(
        self, title: str, folder: str, result: Result, columns: Mapping[str, Any], **more: Size
    ) -> None:
        """`columns` lead the table's row, and `more` are further figures for the page."""
        found, changes = result.to_dict(), changes_of(result)
        line = Line(printable(title), folder, pictures=_thumbnails(result))
        row = {**columns, **{key: found[key] for key in _TOTALS if key in found}}
        said = _texts(found)
        texts = [f"{lead} {text}" for lead, text in said.items()]
        if changes:
            changed, share = changes.changed, changes.changed.percent_of(changes.valid)
            sizes = {name.replace("_", " ").capitalize(): str(size) for name, size in more.items()}
            line.figures = {"Changed": str(changed), "Share": share, **sizes}
            line.figures |= {"Compared": str(changes.valid), "Regions": f"{changes.count:,}"}
            largest = next(iter(result.regions), None)
            keys = "place", "latitude", "longitude"
            row |= {f"largest_{key}": largest and getattr(largest, key) for key in keys}
            texts[:0] = [f"The largest region is {located(largest)}."] if largest else []
        row |= {"caption" if x == _CAPTION else f"answer: {x}": text for x, text in said.items()}
        row |= {"before": found["before"], "after": found["after"], "folder": folder}
        line.texts, line.notes = ([*map(printable, x)] for x in (texts, result.notes))
        self._how = {"Model": found["model"], "Threshold": f"{found['threshold']:g}"}
        area, pixels = found.get("changed_area_m2"), found.get("changed_pixels", 0)
        rank = (0, -area) if area is not None else (1, -pixels)
        self._insert(_Entry(rank, row | {"notes": " ".join(result.notes)}, line))

    def add_missing(self, title: str, columns: Mapping[str, Any], why: str) -> None:
        line = Line(printable(title), None, notes=[printable(why)])
        self._insert(_Entry((2,), {**columns, "notes": why}, line))

    @property
    def rows(self) -> list[dict[str, Any]]:
        """All have the same keys."""
        blank = dict.fromkeys(key for entry in self._entries for key in entry.row)
        return [blank | entry.row for entry in self._entries]

    def save(
        self,
        drafts: Drafts,
        folder: Path,
        content: Mapping[str, Any],
        details: Mapping[str, str],
        notes: Sequence[str] = (),
        chart: str | None = None,
    ) -> None:
        """Publish the table and the page with any other `drafts`, and `content` as their record."""
        rows, lines = self.rows, [entry.line for entry in self._entries]
        # Without the byte order mark, Excel misreads the degree signs and square metres.
        table = "\ufeff" + as_csv([rows[0].keys(), *(row.values() for row in rows)])
        write_text(drafts.path(saving.TABLE), table)
        if len(lines) > PICTURED:
            notes = [*notes, f"Only the first {PICTURED} rows have pictures."]
        title, details = printable(folder.resolve().name), {**details, **self._how}
        write_predictions(drafts.path(saving.PAGE), self._kind, title, details, notes, lines, chart)
        files = saving.drafted_files(drafts, saving.SUMMARY)
        record = {"format_version": saving.FORMAT_VERSION, **content, "files": files}
        saving.publish(drafts, folder, record, saving.SUMMARY)

    def _insert(self, entry: _Entry) -> None:
        order = (lambda other: other.rank) if self._kind == "pair" else (lambda _: ())
        index = bisect_right(self._entries, order(entry), key=order)
        self._entries.insert(index, entry)
        if len(self._entries) > PICTURED:
            self._entries[max(index, PICTURED)].line.pictures = {}


def _texts(found: Mapping[str, Any]) -> dict[str, str]:
    """By what leads each. Written text may be about one window of a scene, and then says so."""

    def placed(text: str, about: str) -> str:
        return text if about in (WHOLE_PAIR, WHOLE_AREA) else f"{text} (About {about}.)"

    caption = found["caption"]
    texts = {} if caption is None else {_CAPTION: placed(caption, found["caption_about"])}
    return texts | {x["question"]: placed(x["answer"], x["about"]) for x in found["answers"]}


def _thumbnails(result: Result) -> dict[str, str]:
    before, after, mask, _ = preview(result)
    panels = {"Before": before, "After": after}
    if mask is not None:
        panels["Change"] = paint_change(after, mask)
    images = {name: Image.fromarray(pixels) for name, pixels in panels.items()}
    for image in images.values():
        image.thumbnail(_THUMBNAIL)
    return {name: image_uri(np.asarray(image)) for name, image in images.items()}
