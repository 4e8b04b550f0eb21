"""Which tiles to annotate, in what order, and each one's pixels as a model is shown them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from changewise.data_modules.corpus import Dataset
from changewise.data_modules.files.images import Decoder, for_display, label_roles
from changewise.data_modules.files.mask_codes import label_grid
from changewise.data_modules.files.rasters import read_header
from changewise.data_modules.files.vectors import vector_files
from changewise.data_modules.sampling.tiles import Tile
from changewise.errors import ChangewiseError
from changewise.files import atomic_path
from changewise.language.facts import MaskFacts, mask_facts
from changewise.records import IGNORE, Pair, Window
from changewise.tools.annotation.texts import digest

#: Nothing is said of a tile with more than this share unlabelled: it might be false.
_MAX_UNLABELLED = 0.1
_STRIP_ROWS = 1024
WHY_SKIPPED = (
    "Each has no mask, or is over a tenth unlabelled or nodata, so text could be false of it. "
    "A smaller data.crop finds the parts that are labelled."
)


@dataclass(frozen=True)
class View:
    """Dates are 8-bit (H, W, 3), and `mask` is (H, W): 0, 1 or `IGNORE`.

    `maps` indexes `names`: (H, W, 1) for the kind of change, or (H, W, 2) for each date's cover.
    `predictor` is the run that gave the mask, if labels did not.
    """

    id: str
    before: np.ndarray
    after: np.ndarray
    mask: np.ndarray
    maps: np.ndarray | None = None
    names: tuple[str, ...] = ()
    predictor: str | None = None

    @cached_property
    def facts(self) -> MaskFacts:
        return mask_facts(self.mask == 1)


#: Gives None for a pair of which nothing can be said.
Viewer = Callable[[Pair], View | None]


def tiles_as_pairs(splits: Mapping[str, Sequence[Tile]]) -> dict[str, list[Pair]]:
    """Each tile as a pair of its own, since text is true only of what was seen."""
    return {
        name: [replace(t.pair, id=t.id, window=t.window or t.pair.window) for t in tiles]
        for name, tiles in splits.items()
    }


def in_order(splits: Mapping[str, Sequence[Pair]]) -> list[tuple[str, Pair]]:
    """Each pair once, with its split. Any first part of the list is a sample of every split."""
    ranked: dict[str, tuple[float, str, Pair]] = {}
    for split, pairs in splits.items():
        for index, pair in enumerate(sorted(pairs, key=lambda pair: digest(pair.id))):
            ranked.setdefault(pair.id, (index / len(pairs), split, pair))
    return [(split, pair) for _, split, pair in sorted(ranked.values(), key=lambda row: row[0])]


def labelled_view(decoder: Decoder, pair: Pair) -> View | None:
    pixels = decoder.read(pair)
    if pixels.mask is None or (pixels.mask == IGNORE).mean() > _MAX_UNLABELLED:
        return None
    encoding, maps = decoder.encoding, pixels.classes
    files, change = label_roles(pair, len(encoding.names) > 2)
    if len(files) == 2 and not change:
        # The decoder blanks what is unchanged, which is what tells a shift from a change.
        grid = label_grid(pair, decoder.align)
        maps = np.stack([encoding.read(path, pair.window, grid) for path in files], axis=-1)
        maps[pixels.mask == IGNORE] = IGNORE
    dates = for_display(pixels.before), for_display(pixels.after)
    return View(pair.id, *dates, pixels.mask, maps, encoding.names)


def predicted_views(data: Dataset, run: str) -> Viewer:
    """A trained model's masks in place of labels."""
    from changewise.inference.engine import Engine, Request
    from changewise.inference.reading import Reading

    decoder, config = data.decoder, data.config
    request = Request(reading=Reading(config.bands, config.value_range, config.nodata))
    engine = Engine(run, "auto", "auto")
    if "mask" not in engine.network.tasks:
        raise ChangewiseError(f"{run} has no mask head. Give --regions a model that has one.")
    names = engine.network.legend.names if engine.network.legend else ()

    def view(pair: Pair) -> View | None:
        pixels = decoder.read(replace(pair, mask=None, cover=None))
        if (missing := np.isnan(pixels.before[..., 0])).mean() > _MAX_UNLABELLED:
            return None
        result = engine.predict(pair, request)
        assert result.mask is not None
        mask = np.where(missing, IGNORE, result.mask).astype(np.uint8)
        maps = None if result.classes is None else result.classes.transpose(1, 2, 0)
        dates = for_display(pixels.before), for_display(pixels.after)
        return View(pair.id, *dates, mask, maps, names, run)

    return view


def stamp(pair: Pair) -> str:
    """Changes when any of the pair's files is replaced."""
    paths: list[Path] = []
    for path in (pair.before, pair.after, *pair.label_files):
        paths += sorted(path.iterdir()) if path.is_dir() else vector_files(path)
    return digest([pair.window, *((s.st_size, s.st_mtime_ns) for s in map(Path.stat, paths))])


def with_plain_mask(pair: Pair, decoder: Decoder, folder: Path) -> Pair:
    """With a copy of its mask that needs no `data.labels`: 0, 1 and nodata. Tiles share it."""
    if not pair.label_files:
        return pair
    scene = replace(pair, window=None)
    name = digest([scene.before, scene.label_files, stamp(scene)])
    if not (path := folder / f"{name}.tif").exists():
        from changewise.inference.rasters import create, write_rows  # brings torch with it

        grid, has_gaps = read_header(pair.before), False
        with atomic_path(path) as scratch, create(scratch, grid) as file:
            for top in range(0, grid.height, _STRIP_ROWS):
                strip = Window(top, 0, min(_STRIP_ROWS, grid.height - top), grid.width)
                mask = np.asarray(decoder.read_labels(scene, strip)[0])
                has_gaps |= bool((mask == IGNORE).any())
                write_rows(file, top, mask)
            if has_gaps:
                file.nodata = IGNORE
    return replace(pair, mask=path)
