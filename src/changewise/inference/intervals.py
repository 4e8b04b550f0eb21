"""From the images of a series to its intervals: their dates, their requests and their scenes."""

import datetime
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from changewise.console import printable
from changewise.data_modules.files.folders import is_vector
from changewise.data_modules.files.rasters import read_header
from changewise.data_modules.files.registration import Shift
from changewise.errors import ChangewiseError
from changewise.inference.area import Area, require_listed
from changewise.inference.reading.scene import Scene
from changewise.inference.request import Request
from changewise.models.folder import StoredModel
from changewise.records import Pair

log = logging.getLogger(__name__)

#: An interval's number is a byte, in which 0 is no change and 255 nodata.
MAX_IMAGES = 255


@dataclass(frozen=True)
class Plan:
    """Each interval has a request, whose reading is that of the first date and its later one."""

    images: Sequence[Path]
    dates: Sequence[datetime.date] | None
    requests: Sequence[Request]
    exclude_on: Mapping[int, Sequence[Path]]

    @classmethod
    def make(
        cls,
        images: Sequence[Path],
        options: Mapping[str, Any],
        dates: Sequence[str | datetime.date] | None,
        exclude_on: Mapping[int, Sequence[Path]],
    ) -> Self:
        """`options` are those of `Request.parse`. `exclude_on` counts the dates from 1."""
        if not 2 <= (total := len(images)) <= MAX_IMAGES:
            raise ChangewiseError(f"A series has 2 to {MAX_IMAGES} images, and this has {total}.")
        for number in exclude_on.keys() - range(1, total + 1):
            raise ChangewiseError(f"--exclude-on names the date {number!r}. Give 1 to {total}.")
        ends = [] if (given := options.get("value_range")) is None else np.ravel(given).tolist()
        if len(ends) not in (0, 2, 2 * total):
            raise ChangewiseError(f"Give one --value-range, or one for each of the {total} dates.")
        requests, own_files = [], [path for paths in exclude_on.values() for path in paths]
        for later in range(2, total + 1):
            hidden = *options["exclude"], *exclude_on.get(later - 1, ()), *exclude_on.get(later, ())
            ranges = ends[:2] + ends[2 * later - 2 : 2 * later]
            own = {"exclude": [*dict.fromkeys(hidden)], "value_range": ranges or None}
            if all(map(is_vector, hidden)) and not all(map(is_vector, own_files)):
                own["exclude_values"] = []  # They are for another interval.
            requests.append(Request.parse(**{**options, **own}))
        return cls(images, _dates(images, dates), requests, exclude_on)

    @property
    def names(self) -> list[str]:
        """The dates, or else the files' names or their folders', if those tell them apart."""
        if self.dates:
            return [date.isoformat() for date in self.dates]
        are_files = not {*self.images} & {*self.requests[0].reading.arrays}
        stems = [path.name if path.is_dir() else path.stem for path in self.images]
        for names in (stems, [path.absolute().parent.name for path in self.images]):
            if are_files and len(set(names)) == len(names):
                return list(map(printable, names))
        return [f"date {number}" for number in range(1, len(self.images) + 1)]

    @property
    def marks(self) -> set[Path]:
        return {path for request in self.requests for path in request.marks}

    def open(self, stored: StoredModel) -> list[Scene]:
        """Every date is read as the first one's partner, so that all share its grid and scale."""
        first, scenes = self.images[0], list[Scene]()
        for number, (image, request) in enumerate(zip(self.images[1:], self.requests, strict=True)):
            log.info("Reading date %d beside date 1", number + 2)
            scenes.append(Scene.open(Pair("", "", first, image), stored, request.reading))
            if scenes[-1].grid.transform != scenes[0].grid.transform:
                raise ChangewiseError(
                    f"{first} is not on a map, and {self.images[1]} and {image} are not on one "
                    "grid. Give the first date its georeference."
                )
            if scenes[-1].decoders[0] != scenes[0].decoders[0]:
                raise ChangewiseError(
                    f"{first} would be read on one scale beside {self.images[1]}, and on another "
                    f"beside {image}. Give --value-range once for each date."
                )
        return [scenes[0], *(_between(*neighbours) for neighbours in pairwise(scenes))]

    def areas(self, scenes: Sequence[Scene]) -> list[Area]:
        areas = []
        for number, (scene, request) in enumerate(zip(scenes, self.requests, strict=True), start=1):
            shifts = dict[Path, set[Shift]]()
            for date, shift in ((number, scene.first_shift), (number + 1, scene.shift)):
                for path in self.exclude_on.get(date, ()):
                    shifts.setdefault(path, set()).add(shift)
            areas.append(Area(scenes[0].grid, request, self.images[0], shifts))
        require_listed(areas)
        return areas


def _dates(
    images: Sequence[Path], given: Sequence[str | datetime.date] | None
) -> list[datetime.date] | None:
    """Those given, or else those that the files declare, if each has one of its own."""
    if given is None:
        found = [read_header(path).date for path in images]
    else:
        try:
            found = [datetime.datetime.fromisoformat(str(date)).date() for date in given]
        except ValueError as error:
            raise ChangewiseError(f"--dates: {error}. Write each as in 2024-05-31.") from None
        if len(found) != len(images):
            raise ChangewiseError(
                f"--dates has {len(found)} for {len(images)} images. Give one each."
            )
    dated = [(path, date) for path, date in zip(images, found, strict=True) if date]
    for (path, date), (following, later) in pairwise(dated):
        if later < date or (given and later == date):
            raise ChangewiseError(
                f"{following} is of {later}, and follows {path} of {date}. Give the images from "
                "the earliest to the latest, or correct their dates with --dates."
            )
    dates = [date for _, date in dated]
    return dates if len(set(dates)) == len(images) else None


def _between(earlier: Scene, later: Scene) -> Scene:
    """The second dates of two scenes that share their first."""
    pair = replace(later.pair, before=earlier.pair.after)
    decoders = earlier.decoders[1], later.decoders[1]
    return replace(later, pair=pair, decoders=decoders, first_shift=earlier.shift)
