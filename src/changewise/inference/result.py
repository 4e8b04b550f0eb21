"""What `Model.predict` gives."""

import io
import os
import re
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from itertools import groupby, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from changewise.console import printable
from changewise.data_modules.files.ground import resolution
from changewise.errors import ChangewiseError
from changewise.inference.changes import NAMED, Region, in_words
from changewise.inference.measuring import measured, size_of
from changewise.inference.rasters import CLASSES, MASK, PROBABILITY, draft, read_draft
from changewise.inference.saving import FORMAT_VERSION, PLOT, drafted_files, publish
from changewise.inference.viewer import Viewer, check_questions, window_around
from changewise.language.measures import measure_asked
from changewise.records import Window
from changewise.reports.pictures import data_uri
from changewise.scratch import remove_scratch

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Exchange:
    """An answer is `measured` on the mask, `declined` with the reason, or the model's words."""

    question: str
    answer: str
    window: Window
    measured: bool = False
    declined: bool = False


class Result:
    """A mask, its regions, a caption and answers. What has no head is None or empty.

    Rasters wait in a temporary folder until they are asked for, so a scene may be of any size.

    Attributes:
        caption: What the model says of `window`.
        window: The part that the caption and answers are about, in pixels. It is the whole pair
            if that fits one tile, and else the ground around the largest region.
        summary: The changed area and the main regions, computed from the mask.
        regions: The largest 100, from the largest down.
        notes: Notices about the images and the model.
    """

    def __init__(
        self,
        viewer: Viewer,
        folder: Path,
        view_side: int,
        settings: dict[str, Any],
        notes: list[str],
    ) -> None:
        weakref.finalize(self, remove_scratch, folder)
        changes = viewer.changes
        self._viewer, self._changes, self._folder = viewer, changes, folder
        self._view_side, self._settings, self._grid = view_side, settings, viewer.scene.grid
        self.notes, self._exchanges = notes, list[Exchange]()
        self.summary = changes.summary() if changes else None
        self.regions: list[Region] = changes.regions if changes else []
        self.window = self._grid.window
        if changes and max(self.window) > settings["tile"]:
            row, column = middle = changes.central_pixel
            pixel = Window(row, column, 1, 1)
            self.window = self._around(1) if self.regions else self._centred(pixel, middle)
        self.caption = viewer.describe(self.window)
        if changes:
            self._caption_regions()
            changes.write_geojson()

    @property
    def answers(self) -> list[str]:
        """One for each question so far, in order."""
        return [exchange.answer for exchange in self._exchanges]

    @cached_property
    def mask(self) -> np.ndarray | None:
        """Boolean (H, W) on the first date's grid. It is False where `valid` is."""
        return None if (found := self._raster(MASK)) is None else found[0].filled(0) > 0

    @cached_property
    def valid(self) -> np.ndarray | None:
        """Boolean (H, W): where both dates have data."""
        return None if (found := self._raster(MASK)) is None else ~np.ma.getmaskarray(found[0])

    @cached_property
    def probability(self) -> np.ndarray | None:
        """Float (H, W), NaN where there is no data. Only with `probabilities=True`."""
        return None if (found := self._raster(PROBABILITY)) is None else found[0].filled(np.nan)

    @cached_property
    def classes(self) -> np.ndarray | None:
        """(1, H, W) for a kind of change, or (2, H, W) for each date's cover. 0 is unchanged."""
        return None if (found := self._raster(CLASSES)) is None else found.filled(0)

    @overload
    def ask(self, question: str, region: int | None = None) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def ask(self, question: Iterable[str], region: int | None = None) -> list[str]: ...
    def ask(self, question: str | Iterable[str], region: int | None = None) -> str | list[str]:
        """Answer one question or several about `window`, or about the ground around a region.

        An area, a share or a number of regions is measured on the mask, of the whole scene unless
        a region is given. A question far from all that the model learned from is declined.
        """
        window = self.window if region is None else self._around(region)
        questions = [question] if isinstance(question, str) else list(question)
        check_questions(self._viewer.network, questions, self._viewer.context)
        settled = [self._settle(text, window, region) for text in questions]
        rest = [text for text, known in zip(questions, settled, strict=True) if not known]
        said = map(Exchange, rest, self._viewer.answer(window, rest), repeat(window))
        self._exchanges += (new := [known or next(said) for known in settled])
        return new[0].answer if isinstance(question, str) else [x.answer for x in new]

    def to_dict(self) -> dict[str, Any]:
        """What `result.json` holds."""
        pair, grid = self._viewer.scene.pair, self._grid
        dates = {"before": pair.before, "after": pair.after}
        metres = resolution(grid)
        return {
            "format_version": FORMAT_VERSION,
            **{k: None if path.parent == self._folder else str(path) for k, path in dates.items()},
            "height": grid.height,
            "width": grid.width,
            "crs": grid.crs.to_string() if grid.crs else None,
            "resolution_m": metres and float(f"{metres:.4g}"),
            **self._settings,
            "context": self._viewer.context,
            "summary": self.summary,
            "caption": self.caption,
            "caption_window": None if self.caption is None else self.window._asdict(),
            "answers": [
                {**vars(said), "window": said.window._asdict()} for said in self._exchanges
            ],
            **(self._changes.to_plain() if self._changes else {}),
            "notes": self.notes,
            "files": drafted_files(self._folder),
        }

    def save(self, folder: str | os.PathLike[str], *, plot: bool = False) -> Path:
        """Write what `changewise predict` writes. Only an earlier result is ever replaced."""
        (picture := draft(self._folder, PLOT)).unlink(missing_ok=True)
        if plot:
            self.plot().savefig(picture, format="png")
        publish(self._folder, path := Path(folder).expanduser(), self.to_dict())
        return path

    def plot(self) -> "Figure":
        """Both dates, the mask, the text and the notes, as a matplotlib figure."""
        from changewise.inference.figure import draw

        spoke = self.caption is not None or self._exchanges
        frame = self.window if spoke and self.window != self._grid.window else None
        centres = self._changes.centres[:NAMED] if self._changes else []
        return draw(*preview(self), report(self), centres, frame)

    def __str__(self) -> str:
        lines = [self.summary] if self.summary else []
        lines += (
            f"Around region {region.id} ({self._about(region.caption_window)}): {region.caption}"
            for region in self.regions
            if region.caption_window and region.caption_window != self.window
        )
        said = [(self.window, f"Caption: {self.caption}")] if self.caption is not None else []
        said += [(x.window, f"Q: {x.question}\nA: {x.answer}") for x in self._exchanges]
        for window, texts in groupby(said, lambda item: item[0]):
            lines += [f"About {self._about(window)}:", *(text for _, text in texts)]
        return printable("\n".join(lines))

    def __repr__(self) -> str:
        return f"<changewise.Result for {self._grid}: {self.summary or self.caption}>"

    def _repr_html_(self) -> str:
        self.plot().savefig(file := io.BytesIO(), format="png")
        picture = data_uri(file.getvalue(), "image/png")
        return f'<img src="{picture}" alt="{escape(str(self))}" style="max-width: 100%">'

    def _settle(self, question: str, window: Window, region: int | None) -> Exchange | None:
        """The answer to a question that is not for the language model."""
        # Asked about a region, "it" is that region's change.
        named = (
            question if region is None else re.sub(r"\b(?:it|this region)\b", "change", question)
        )
        if self._changes and (measure := measure_asked(named, self._viewer.subject)):
            if region and measure.kind == "size" and not measure.place:
                found = size_of(self._changes, self.regions[region - 1])
            else:
                found = measured(self._changes, measure, window if region else self._grid.window)
            return Exchange(question, *found, measured=True)
        refusal = self._viewer.refusal(question)
        return Exchange(question, refusal, window, declined=True) if refusal else None

    def _about(self, window: Window) -> str:
        return in_words(window, self._grid.window)

    def _raster(self, name: str, step: int = 1) -> np.ma.MaskedArray | None:
        return read_draft(path, step) if (path := draft(self._folder, name)).exists() else None

    def _caption_regions(self) -> None:
        """A window's caption goes to the largest region in it, and is not said of the others."""
        for region in self.regions[:NAMED] if self.caption is not None else ():
            window = self._around(region.id)
            if any(window == larger.caption_window for larger in self.regions[: region.id]):
                continue
            caption = self.caption if window == self.window else self._viewer.describe(window)
            self.regions[region.id - 1] = replace(region, caption=caption, caption_window=window)

    def _around(self, number: int) -> Window:
        if not (self._changes and 1 <= number <= len(self.regions)):
            choice = f"Choose from 1 to {len(self.regions)}." if self.regions else "It has none."
            raise ChangewiseError(f"The result has no region {number}. {choice}")
        return self._centred(self.regions[number - 1].window, self._changes.centres[number - 1])

    def _centred(self, box: Window, point: tuple[float, float]) -> Window:
        """The language heads know scenes of the size that they were trained on."""
        return window_around(box, point, self._view_side, self._grid.window)


def preview(result: Result) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, int]:
    """Both dates in RGB and the mask at every few pixels, and how many that is."""
    before, after, step = result._viewer.scene.preview()
    mask = result._raster(MASK, step)
    return before, after, None if mask is None else mask[0].filled(0) > 0, step


def report(result: Result) -> str:
    """The result's text under its notes, for where the log is not seen."""
    notes = (f"Note: {printable(note)}" for note in result.notes)
    return "\n".join([*notes, str(result)])
