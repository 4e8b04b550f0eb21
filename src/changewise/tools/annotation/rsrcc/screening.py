"""Screening asks an image-text model whether a region shows its object on only one date.

It ranks 22 classes for each date's crop. A region is dropped if its class is in neither top 5, or
if the dates look alike. That is so if their cosine distance, plus the change in their similarity to
the class, is under 0.15. A region is clear if its class is in one date's top 5 and stronger there.
In graded masks, such as damage, a region is never clear, and is not dropped for looking alike.

The paper's SigLIP is tuned for remote sensing, and the default one is not, so it misses small
objects. The test of likeness, four more classes and boxes grown by 15% were chosen for this model
on four LEVIR-CD samples. Run `benchmarks/screening.py` with any other `--screener`.
"""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from changewise.errors import ChangewiseError
from changewise.records import Window
from changewise.tools.annotation.prompts import CLASSES, Prompts
from changewise.tools.annotation.rsrcc.regions import crop
from changewise.tools.annotation.texts import Event

if TYPE_CHECKING:
    from changewise.models.image_text import Encoder

TOP_K = 5
#: The paper grows a box by half, which takes in the neighbours of a house.
_MARGIN = 0.15
#: A general model ranks "building" high for most aerial crops, so the dates must differ too.
#: Both were chosen on LEVIR-CD's training and validation samples, for SigLIP base.
_LEAST_CONTRAST = 0.15
_ALIKE = "dates look alike"


@dataclass(frozen=True)
class Screening:
    """`ranks` places `thing` among the classes on each date, from 1.

    `gain` is how much more the later crop resembles it. `vectors` are the two crops', as (2, D).
    A region with no `fault` that is not clear is ambiguous.
    """

    thing: str
    ranks: tuple[int, int]
    gain: float
    vectors: np.ndarray
    fault: str | None
    is_clear: bool

    @property
    def event(self) -> Event:
        return "appeared" if self.gain > 0 else "disappeared"

    def weighed(self, labelled: Event | None, is_graded: bool) -> Self:
        """Where the labels know better, the judge decides."""
        fault = None if is_graded and self.fault == _ALIKE else self.fault
        is_clear = self.is_clear and labelled in (None, self.event) and not is_graded
        return replace(self, fault=fault, is_clear=is_clear)


class Screener:
    """Its weights load on first use."""

    def __init__(self, name: str, prompts: Prompts) -> None:
        if len(prompts.classes) <= TOP_K:
            raise ChangewiseError(
                f"{CLASSES} has {len(prompts.classes)} classes, so each would be in the top "
                f"{TOP_K}. List the other things that the images show too, one a line."
            )
        self.name, self._prompts, self._classes = name, prompts, prompts.classes
        self._loaded: Encoder | None = None
        self._texts: dict[str, np.ndarray] = {}
        self._lock = threading.RLock()

    def class_in(self, subject: str) -> str | None:
        """The class of which a subject such as "building change" speaks."""
        found = [
            (len(word), name)
            for name, words in self._classes.items()
            for word in words
            if re.search(rf"\b{re.escape(word)}(?:s|ing)?\b", subject.lower())
        ]
        return max(found)[1] if found else None

    def embed(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        return self._encoder().images(crops)

    def screen(
        self, before: np.ndarray, after: np.ndarray, box: Window, thing: str | None
    ) -> Screening:
        """With no `thing`, it is the class that the dates differ in most, of those in the top."""
        vectors = self.embed([crop(date, box, _MARGIN) for date in (before, after)])
        names = list(dict.fromkeys([*self._classes, *([thing] if thing else [])]))
        similarities = [vectors @ self._words(name).T for name in names]
        best = np.array([own.max(axis=1) for own in similarities])
        gains = np.array([(own[1] - own[0]).mean() for own in similarities])
        ranks = 1 + (best[None] > best[:, None]).sum(axis=1)
        hits = ranks <= TOP_K
        at = names.index(thing) if thing else int((np.abs(gains) * hits.any(axis=1)).argmax())
        gain, (early, late) = float(gains[at]), hits[at]
        fault = None
        if not (early or late):
            fault = f"not in the top {TOP_K}"
        elif 1 - vectors[0] @ vectors[1] + abs(gain) < _LEAST_CONTRAST:
            fault = _ALIKE
        is_clear = bool(not fault and early != late and late == (gain > 0))
        own_ranks = int(ranks[at, 0]), int(ranks[at, 1])
        return Screening(names[at], own_ranks, gain, vectors, fault, is_clear)

    def _words(self, name: str) -> np.ndarray:
        with self._lock:
            if name not in self._texts:
                words = self._classes.get(name, [name])
                texts = [self._prompts.render("screening", thing=word).text for word in words]
                self._texts[name] = self._encoder().texts(texts)
            return self._texts[name]

    def _encoder(self) -> "Encoder":
        with self._lock:
            if self._loaded is None:
                from changewise.models.image_text import Encoder

                self._loaded = Encoder(self.name, "--screener")
            return self._loaded
