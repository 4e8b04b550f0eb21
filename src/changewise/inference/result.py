"""What `Model.predict` gives."""

import io
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch

from changewise.console import printable
from changewise.data_modules.files.ground import resolution
from changewise.errors import ChangewiseError
from changewise.inference.loaded import LoadedModel
from changewise.inference.outputs import saving
from changewise.inference.outputs.changes import NAMED, Changes, Region, in_words, to_plain
from changewise.inference.outputs.measuring import measured_answer
from changewise.inference.outputs.places import Places, middle
from changewise.inference.outputs.polygons import write_polygons
from changewise.inference.rasters import (
    CLASSES,
    MASK,
    PROBABILITY,
    on_steps,
    read_draft,
)
from changewise.inference.reading.scene import Scene
from changewise.inference.request import Request
from changewise.language.augmentation.directions import by_compass
from changewise.models.layout import layout_weights
from changewise.models.visual_tokens import Visual
from changewise.records import Window
from changewise.reports.pictures import data_uri
from changewise.scratch import Drafts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

_PREVIEW_SIDE = 1024
_CANNOT_DECLINE = (
    "This model has no reader, and so cannot decline a question. Its answers mean something only "
    "for questions like those that it was trained on."
)


@dataclass(frozen=True)
class _Answer:
    """It is `measured` on the mask, `declined` with the reason, or the model's words."""

    question: str
    answer: str
    window: Window
    about: str
    measured: bool = False
    declined: bool = False


class Result:
    """A mask, its regions, a caption and answers. Those of a missing head are None or empty.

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
        model: LoadedModel,
        request: Request,
        scene: Scene,
        places: Places,
        changes: Changes | None,
        visuals: dict[Window, Visual | None],
        drafts: Drafts,
        notes: Iterable[str],
    ) -> None:
        """`visuals` are the windows that have been encoded. Each is encoded only once."""
        self._model, self._request, self._scene, self._grid = model, request, scene, scene.grid
        self._places, self._changes, self._visuals, self._drafts = places, changes, visuals, drafts
        self._tile, self._answers = request.tile or model.tile, list[_Answer]()
        self.notes = [*scene.notes, *notes]
        self.summary = changes.summary() if changes else None
        self.regions: list[Region] = changes.regions if changes else []
        self.window = self._grid.window
        if changes and max(self.window) > self._tile:
            self.window = self._around(1) if self.regions else self._at(*changes.central_pixel())
        self.caption = None
        if model.network.caption_head:
            self.caption = self._describe(self.window)
            self._caption_regions()
        if changes and places.is_on_earth:
            write_polygons(changes, drafts.path(saving.GEOJSON), drafts.path(saving.GEOPACKAGE))
        self.ask(request.questions)

    @property
    def answers(self) -> list[str]:
        """One for each question so far, in order."""
        return [said.answer for said in self._answers]

    @cached_property
    def mask(self) -> np.ndarray | None:
        """Boolean (H, W): what changed, on the grid of the dates. It is False outside `valid`."""
        return None if (found := self._raster(MASK)) is None else found[0].filled(0) > 0

    @cached_property
    def valid(self) -> np.ndarray | None:
        """Boolean (H, W): where both dates have data, in the area of interest and not excluded."""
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

        Whether there is change, how much and in how many regions is measured on the mask, of the
        whole scene unless a region is given. For georeferenced images, the place of the change is
        measured too. A question unlike any in training is declined.
        """
        window = self.window if region is None else self._around(region)
        questions = [question] if isinstance(question, str) else list(question)
        self._model.check(Request.parse(questions=questions))
        found = {x: self._measure(x, window, region) or self._decline(x, window) for x in questions}
        if rest := [text for text, said in found.items() if said is None]:
            written = self._model.answer(self._visual(window), rest, self._request.context)
            about = in_words(window, self._places)
            for text, answer in zip(rest, written, strict=True):
                # "Left or right?" is answered in its own words.
                said = self._worded(answer) if by_compass(text) == text else answer
                found[text] = _Answer(text, said, window, about)
        self._answers += (new := [entry for text in questions if (entry := found[text])])
        return new[0].answer if isinstance(question, str) else [entry.answer for entry in new]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `result.json`."""
        pair, grid, request = self._scene.pair, self._grid, self._request
        metres = resolution(grid)

        def named(path: Path) -> str | None:
            return None if path in request.reading.arrays else str(path)

        return {
            "format_version": saving.FORMAT_VERSION,
            "before": named(pair.before),
            "after": named(pair.after),
            "height": grid.height,
            "width": grid.width,
            "crs": grid.crs.to_string() if grid.crs else None,
            "resolution_m": metres and float(f"{metres:.4g}"),
            "model": str(self._model.source),
            "tasks": list(self._model.network.tasks),
            "threshold": request.threshold,
            "views": request.views,
            "tile": request.tile,
            "batch_size": request.batch_size,
            "context": request.context,
            "aoi": list(map(named, request.aoi)),
            "exclude": list(map(named, request.exclude)),
            "exclude_values": list(request.exclude_values),
            "min_area_m2": request.min_area,
            "summary": self.summary,
            "caption": self.caption,
            "caption_window": None if self.caption is None else self.window._asdict(),
            "caption_about": None if self.caption is None else in_words(self.window, self._places),
            "answers": list(map(to_plain, self._answers)),
            **(self._changes.to_plain() if self._changes else {}),
            "notes": self.notes,
            "files": saving.drafted_files(self._drafts),
        }

    def save(self, folder: str | os.PathLike[str], *, plot: bool = False) -> Path:
        """Write what `changewise predict` writes. Only an earlier result is ever replaced."""
        saving.earlier_files(path := Path(folder).expanduser(), plot, inputs=self._request.marks)
        (picture := self._drafts.path(saving.PLOT)).unlink(missing_ok=True)
        if plot:
            self.plot().savefig(picture, format="png")
        saving.publish(self._drafts, path, self.to_dict())
        return path

    def plot(self) -> "Figure":
        """Both dates, the mask, the text and the notes, as a matplotlib figure."""
        from changewise.inference.outputs.figure import draw

        has_text = self.caption is not None or self._answers
        frame = self.window if has_text and self.window != self._grid.window else None
        centres = self._changes.table.centre[:NAMED].tolist() if self._changes else []
        notes = (f"Note: {printable(note)}" for note in self.notes)
        words, places = "\n".join([*notes, str(self)]), self._places
        north = None if places.is_upright else -places.turn[0]
        return draw(*preview(self), self._shown()[0], words, centres, frame, north)

    def __str__(self) -> str:
        lines = [self.summary] if self.summary else []
        lines += (
            f"Around region {region.id} ({in_words(window, self._places)}): {region.caption}"
            for region in self.regions
            if (window := region.caption_window) and window != self.window
        )
        about = in_words(self.window, self._places)
        said = [(about, f"Caption: {self.caption}")] if self.caption is not None else []
        said += [(x.about, f"Q: {x.question}\nA: {x.answer}") for x in self._answers]
        for about, texts in groupby(said, lambda item: item[0]):
            lines += [f"About {about}:", *(text for _, text in texts)]
        return printable("\n".join(lines))

    def __repr__(self) -> str:
        return f"<changewise.Result for {self._grid}: {self.summary or self.caption}>"

    def _repr_html_(self) -> str:
        self.plot().savefig(file := io.BytesIO(), format="png")
        picture = data_uri(file.getvalue(), "image/png")
        return f'<img src="{picture}" alt="{escape(str(self))}" style="max-width: 100%">'

    def _measure(self, question: str, window: Window, number: int | None) -> _Answer | None:
        if self._changes is None:
            return None
        window, region = (
            (window, self.regions[number - 1]) if number else (self._places.extent, None)
        )
        found = measured_answer(question, self._model.subject, self._changes, window, region)
        if found is None:
            return None
        text, window, about = found
        text += " This is of the whole mask, whatever the context." if self._request.context else ""
        return _Answer(question, text, window, about, measured=True)

    def _decline(self, question: str, window: Window) -> _Answer | None:
        if not self._request.decline:
            return None
        if gate := self._model.gate:
            refusal, about = gate.refusal(question), in_words(window, self._places)
            return _Answer(question, refusal, window, about, declined=True) if refusal else None
        if _CANNOT_DECLINE not in self.notes:
            self.notes.append(_CANNOT_DECLINE)
            log.warning(_CANNOT_DECLINE)
        return None

    def _describe(self, window: Window) -> str:
        return self._worded(self._model.describe(self._visual(window)))

    def _worded(self, text: str) -> str:
        return by_compass(text) if self._places.is_on_earth else text

    def _visual(self, window: Window) -> Visual | None:
        """The text heads get the saved mask, since a window by itself can give another.

        They see no excluded ground, and have north at the top, as their direction words assume.
        """
        saved, upright = self._changes.read(window) if self._changes else None, self._places.upright
        if window not in self._visuals:
            before, after = self._scene.read(window)
            if saved:
                before[~saved.valid] = after[~saved.valid] = np.nan
            self._visuals[window] = self._model.encode([(upright(before), upright(after))], True)[1]
        if (visual := self._visuals[window]) is None or saved is None:
            return visual
        changed = torch.from_numpy(upright(saved.changed))
        return replace(visual, layout=layout_weights(changed[None]).to(self._model.hardware.device))

    def _raster(self, name: str) -> np.ma.MaskedArray | None:
        path = self._drafts.path(name)
        return read_draft(path, self._grid.window) if path.exists() else None

    def _shown(self) -> tuple[Window, int]:
        """What a picture shows: the area of interest, and some ground around a small one."""
        windows = np.array([self._places.extent, self._at(*middle(self._places.extent))])
        start, end = windows[:, :2].min(axis=0), (windows[:, :2] + windows[:, 2:]).max(axis=0)
        step = -(-int(max(end - start)) // _PREVIEW_SIDE)
        return on_steps(Window(*start.tolist(), *(end - start).tolist()), step), step

    def _caption_regions(self) -> None:
        """A window's caption goes to the largest region in it, and is not said of the others."""
        for index, region in enumerate(self.regions[:NAMED]):
            window = self._around(region.id)
            if all(window != larger.caption_window for larger in self.regions[:index]):
                is_main = window == self.window
                caption = self.caption if is_main else self._describe(window)
                self.regions[index] = replace(region, caption=caption, caption_window=window)

    def _around(self, number: int) -> Window:
        """The window on a region's bounding box or, where that does not fit, on its midst."""
        if not (self._changes and 1 <= number <= len(self.regions)):
            choice = f"Choose from 1 to {len(self.regions)}." if self.regions else "It has none."
            raise ChangewiseError(f"The result has no region {number}. {choice}")
        table, index = self._changes.table, number - 1
        start, end = table.start[index], table.end[index]
        fits = end - start <= min(self._model.trained_side, self._tile)
        return self._at(*np.where(fits, (start + end) / 2, table.centre[index]))

    def _at(self, row: float, column: float) -> Window:
        """A window of the size that the text heads were trained on, as near a point as fits."""
        whole, side = self._grid, min(self._model.trained_side, self._tile)
        height, width = min(side, whole.height), min(side, whole.width)
        top = min(max(0, round(row - height / 2)), whole.height - height)
        left = min(max(0, round(column - width / 2)), whole.width - width)
        return Window(top, left, height, width)


def preview(result: Result) -> tuple[np.ndarray, np.ndarray, np.ma.MaskedArray | None, int]:
    """Both dates in 8-bit RGB and the mask at every few pixels, and how many that is."""
    shown, step = result._shown()
    before, after = result._scene.preview(shown, step)
    if result._changes is None:
        return before, after, None, step
    values = read_draft(result._changes.mask, shown, step)[0]
    return before, after, np.ma.masked_array(values.filled(0) > 0, values.mask), step


def changes_of(result: Result) -> Changes | None:
    return result._changes
