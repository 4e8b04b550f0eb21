"""What the model sees at one time: a whole pair, a tile of a scene, or a random crop of one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from changewise.data_modules.files.images import Decoder, Pixels
from changewise.data_modules.sampling.windows import cover
from changewise.records import Caption, Origin, Pair, Question, Task, Window


@dataclass(frozen=True, slots=True)
class Tile:
    """`window` is None for the whole of `pair`. The text is true of what is seen.

    With `crop_area`, training draws a window of the same size from anywhere within it. `overlap`
    counts the first rows and columns that are another tile's to score. `stored_text` has the
    origins of the text that came with the pair, whether or not this run has a head for it.
    `tells_change` is whether its captions report any, which a mask of buildings may not show.
    `covers` is each date's main cover, where an image-text model has labelled it.
    """

    id: str
    pair: Pair
    decoder: Decoder
    captions: tuple[Caption, ...] = ()
    questions: tuple[Question, ...] = ()
    window: Window | None = None
    overlap: tuple[int, int] = (0, 0)
    crop_area: Window | None = None
    stored_text: frozenset[Origin] = frozenset()
    tells_change: bool = False
    covers: tuple[str | None, str | None] = (None, None)

    def has_labels(self, task: Task) -> bool:
        labels = {"mask": self.pair.label_files, "caption": self.captions, "qa": self.questions}
        return bool(labels[task])

    def read(self, rng: np.random.Generator | None = None, as_bytes: bool = False) -> Pixels:
        window = self.window
        if rng is not None and window and (area := self.crop_area):
            window = window._replace(
                top=area.top + int(rng.integers(area.height - window.height + 1)),
                left=area.left + int(rng.integers(area.width - window.width + 1)),
            )
        return self.decoder.read(self.pair, window, as_bytes, sure=True)


def cut(pair: Pair, extent: Window, decoder: Decoder, side: int, stride: int) -> Sequence[Tile]:
    """Cut a pair into tiles, unless it has text: a crop would make that false."""
    whole = Tile(pair.id, pair, decoder, pair.captions, pair.questions)
    if pair.captions or pair.questions or max(extent[2:]) <= side:
        return [whole]
    return [
        replace(whole, id=f"{pair.id}@{at.top},{at.left}", window=at, overlap=overlap)
        for at, overlap in cover(extent, side, stride)
    ]
