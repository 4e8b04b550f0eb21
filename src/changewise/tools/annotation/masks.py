"""Plain copies of masks whose values `data=folder` would not understand by itself."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from changewise.data_modules.files.images import Decoder
from changewise.data_modules.files.rasters import read_header
from changewise.files import atomic_path
from changewise.records import IGNORE, Pair, Window
from changewise.tools.annotation.texts import digest
from changewise.tools.annotation.views import stamp

_ROWS = 1024


def with_plain_mask(pair: Pair, decoder: Decoder, folder: Path) -> Pair:
    """The mask becomes 0, 1 and nodata, on the first date's grid. Tiles of a scene share it."""
    if not pair.label_files:
        return pair
    scene = replace(pair, window=None)
    name = digest([scene.before, scene.label_files, stamp(scene)])
    if not (path := folder / f"{name}.tif").exists():
        from changewise.inference.rasters import create, write_rows  # brings torch with it

        grid, has_gaps = read_header(pair.before), False
        with atomic_path(path) as scratch, create(scratch, grid) as file:
            for top in range(0, grid.height, _ROWS):
                strip = Window(top, 0, min(_ROWS, grid.height - top), grid.width)
                mask = np.asarray(decoder.read_labels(scene, strip)[0])
                has_gaps |= bool((mask == IGNORE).any())
                write_rows(file, top, mask)
            if has_gaps:
                file.nodata = IGNORE
    return replace(pair, mask=path)
