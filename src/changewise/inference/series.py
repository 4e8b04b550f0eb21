"""A series gives the change in each interval, and the time when each pixel first changed.

A series has up to 255 images, and all are moved onto the first one's grid. Their dates must rise.
Without dates, they are evenly spaced in the plot. Leave a wholly hidden date out of the series.

- `01-02/`, `02-03/` and so on hold each interval's prediction.
- `first_change.tif` has each pixel's first interval with change, from 1. It is 0 where every
  interval was compared and none had change, and 255 elsewhere.
- `summary.csv`, `.json`, `.html` and `.png` give the areas over time.

Each column ends in `_area_m2` or `_pixels`. `valid` was compared in the interval, and `changed`
changed in it. `first_changed` changed in no earlier one. `cumulative` has changed at least once so
far, and so never falls, even if a flood recedes.
"""

import logging
import os
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from changewise.console import counted, printable
from changewise.errors import ChangewiseError
from changewise.inference import rasters
from changewise.inference.area import NothingLeft
from changewise.inference.engine import Engine
from changewise.inference.intervals import Plan
from changewise.inference.outputs import saving
from changewise.inference.outputs.changes import Size
from changewise.inference.outputs.overview import Overview
from changewise.inference.result import Result, changes_of
from changewise.records import IGNORE
from changewise.reports.pictures import data_uri
from changewise.scratch import Drafts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

_MAP_SIDE = 1024


class _IntervalDrafts(Drafts):
    """An interval may outlive its series, whose drafts hold the images that were in memory."""

    def __init__(self, series: Drafts) -> None:
        super().__init__()
        self._series = series


class Series:
    """The change from each date to the next, all on one grid.

    Attributes:
        intervals: A `Result` for each two neighbouring dates.
        summary: The area that changed in each interval and in all, in words.
        notes: Notices about the series. Each interval has its own too.
    """

    def __init__(self, engine: Engine, plan: Plan, drafts: Drafts) -> None:
        if "mask" not in engine.network.tasks:
            raise ChangewiseError("This model has no mask head. Give it two dates at a time.")
        engine.check((requests := plan.requests)[0])
        self._drafts, self._dates, self._names = drafts, plan.dates, plan.names
        self._marks = plan.marks
        scenes, self.intervals, self.notes = plan.open(engine.stored), list[Result](), list[str]()
        try:
            areas = plan.areas(scenes)
            for index, job in enumerate(zip(scenes, areas, requests, strict=True)):
                log.info("Interval %d of %d: %s", index + 1, len(scenes), self._title(index))
                self.intervals.append(engine.compare(*job, _IntervalDrafts(drafts)))
        except NothingLeft as error:
            error.add_note("If one date is wholly hidden, leave it out of the series.")
            raise
        self._changes = [found for result in self.intervals if (found := changes_of(result))]
        self._first, self._so_far, self._seen = self._find_first_change()
        total = self._so_far[-1]
        self.summary = (
            f"{total} of {self._seen} changed at least once ({total.percent_of(self._seen)}), "
            f"in {counted(len(self.intervals), 'interval')} from {self._title()}."
        )

    @cached_property
    def first_change(self) -> np.ndarray:
        """(H, W): each pixel's first interval with change, from 1. 0 is none, 255 unknown."""
        whole = self._changes[0].places.grid.window
        return rasters.read_draft(self._drafts.path(saving.FIRST_CHANGE), whole)[0].filled(IGNORE)

    @property
    def table(self) -> list[dict[str, Any]]:
        """A row for each interval, with its dates and its areas."""
        rows = []
        for index, changes in enumerate(self._changes):
            sizes = {"changed": changes.changed, "valid": changes.valid}
            sizes |= {"first_changed": self._first[index], "cumulative": self._so_far[index]}
            rows.append(
                {"interval": index + 1, "from": self._names[index], "to": self._names[index + 1]}
                | {f"{name}_area_m2": size.area_m2 for name, size in sizes.items()}
                | {f"{name}_pixels": size.pixels for name, size in sizes.items()}
            )
        return rows

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `summary.json`."""
        both, total = enumerate(zip(self.table, self.intervals, strict=True)), self._so_far[-1]
        return {
            "format_version": saving.FORMAT_VERSION,
            "summary": self.summary,
            "dates": self._dates and [date.isoformat() for date in self._dates],
            "changed_pixels": total.pixels,
            "changed_area_m2": total.area_m2,
            "valid_pixels": self._seen.pixels,
            "valid_area_m2": self._seen.area_m2,
            "intervals": [row | {"folder": folder_of(i)} | x.to_dict() for i, (row, x) in both],
            "notes": self.notes,
            "files": list(saving.FILES[saving.SUMMARY]),
        }

    def save(self, folder: str | os.PathLike[str], *, plot: bool = False) -> Path:
        """Write what `changewise predict` writes. With `plot`, each interval gets its picture."""
        path, overview = Path(folder).expanduser(), Overview("interval")
        check_folder(path, len(self.intervals), plot, self._marks)
        saving.mark_stale(path, saving.SUMMARY)
        for index, (result, row) in enumerate(zip(self.intervals, self.table, strict=True)):
            result.save(path / folder_of(index), plot=plot)
            more = {"first_time": self._first[index], "so_far": self._so_far[index]}
            overview.add(self._title(index), folder_of(index), result, row, **more)
        for beyond in (path / folder_of(index) for index in count(len(self.intervals))):
            if not beyond.is_dir():
                break
            with suppress(ChangewiseError):  # From a longer series, unless it is the user's own.
                saving.mark_stale(beyond)
        self.plot().savefig(picture := self._drafts.path(saving.CHART), format="png", dpi=150)
        details = {"Changed at least once": str(self._so_far[-1]), "Compared": str(self._seen)}
        chart = data_uri(picture.read_bytes(), "image/png")
        overview.save(self._drafts, path, self.to_dict(), details, self.notes, chart)
        return path

    def plot(self) -> "Figure":
        """The changed area over time, and a map of `first_change`, as a matplotlib figure."""
        from changewise.reports.prediction_plots import draw_series

        places = self._changes[0].places
        step = -(-max(places.extent[2:]) // _MAP_SIDE)
        shown = rasters.on_steps(places.extent, step)
        first = rasters.read_draft(self._drafts.path(saving.FIRST_CHANGE), shown, step)[0]
        return draw_series(self.table, self._names, self._dates, places.upright(first))

    def __str__(self) -> str:
        lines = [self.summary]
        for index, result in enumerate(self.intervals):
            lines += [f"{self._title(index)}:", *(f"  {x}" for x in str(result).splitlines())]
        return printable("\n".join(lines))

    def __repr__(self) -> str:
        return f"<changewise.Series: {self.summary}>"

    def _title(self, index: int | None = None) -> str:
        """Of an interval, or of the whole series."""
        names = self._names if index is None else self._names[index : index + 2]
        return f"{names[0]} to {names[-1]}"

    def _find_first_change(self) -> tuple[list[Size], list[Size], Size]:
        """Draft it. Gives what each interval adds, the running totals, and all that was seen."""
        from changewise.reports.prediction_plots import time_colours

        changes = self._changes[0]
        places, path = changes.places, self._drafts.path(saving.FIRST_CHANGE)
        #: Pixels and square metres: for each value of the raster, and with no data at times.
        totals, hidden = np.zeros((2, IGNORE + 1)), np.zeros(2)
        with rasters.create_draft(path, places.grid, nodata=IGNORE) as file:
            rasters.write_colours(file, time_colours(len(self._changes)))
            file.set_band_description(1, "first interval with change")
            file.update_tags(
                **{f"interval_{i + 1}": self._title(i) for i in range(len(self._changes))}
            )
            for window in rasters.split_rows(places.extent):
                first, always = np.full(window[2:], IGNORE, np.uint8), np.ones(window[2:], bool)
                for number, strip in enumerate((x.read(window) for x in self._changes), start=1):
                    first[strip.valid & (first == IGNORE)] = 0
                    first[strip.changed & (first == 0)] = number
                    always &= strip.valid
                # Ground that was hidden in an interval is not known to be unchanged.
                known = np.where(always | (first > 0), first, IGNORE)
                rasters.write_rows(file, window.top, known, window.left)
                areas, gaps = places.areas(window), (first != IGNORE) & ~always
                totals += [np.bincount(first.ravel(), x, IGNORE + 1) for x in (None, areas.ravel())]
                hidden += gaps.sum(), areas.sum(where=gaps)
        rasters.optimise(path)
        if hidden[0]:
            self.notes.append(
                f"{changes.size(*hidden)} was compared in some intervals only. Its change in the "
                "others is not counted, so compare the intervals by their shares. Where none was "
                "seen, its first change is nodata."
            )
            log.warning(self.notes[-1])
        added = totals[:, 1 : len(self._changes) + 1]
        first_time, so_far = ([*map(changes.size, *x)] for x in (added, added.cumsum(axis=1)))
        return first_time, so_far, changes.size(*totals[:, :IGNORE].sum(axis=1))


def folder_of(index: int) -> str:
    """An interval's folder has the numbers of its two dates."""
    return f"{index + 1:02}-{index + 2:02}"


def check_folder(folder: Path, intervals: int, plot: bool, inputs: Collection[Path]) -> None:
    """Refuse a folder with another's files in the way, or with `inputs` that would go."""
    saving.earlier_files(folder, record=saving.SUMMARY, inputs=inputs)
    for index in range(intervals):
        saving.earlier_files(folder / folder_of(index), plot, inputs=inputs)
