"""The path from a pair of files to a result."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from changewise.console import counted
from changewise.data_modules.files.registration import Shift
from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.errors import ChangewiseError
from changewise.inference.area import Area, NothingLeft
from changewise.inference.loaded import LoadedModel
from changewise.inference.outputs.changes import Changes, Size
from changewise.inference.outputs.places import Places
from changewise.inference.rasters import MASK, erase, finish_rasters, strip_writer
from changewise.inference.reading.scene import Dates, Scene
from changewise.inference.request import Request
from changewise.inference.result import Result
from changewise.inference.tiling import Scores, predict_strips
from changewise.models.visual_tokens import Visual
from changewise.records import Pair, Window
from changewise.scratch import Drafts

log = logging.getLogger(__name__)

#: By default, a batch has as many tiles as fit in this many pixels. A CPU is slower with more.
_BATCH_PIXELS, _BATCH_PIXELS_ON_CPU = 2**20, 2**16


class Engine(LoadedModel):
    """A model that takes whole scenes. The commands use this, and `Model` is its public face."""

    def predict(self, pair: Pair, request: Request, drafts: Drafts | None = None) -> Result:
        self.check(request)
        scene = Scene.open(pair, self.stored, request.reading)
        # A raster to exclude may have been made from either date.
        shifts = {x: {Shift(), scene.shift} for x in request.exclude if x not in request.layers}
        area = Area(scene.grid, request, pair.before, shifts)
        return self.compare(scene, area, request, drafts or Drafts())

    def compare(self, scene: Scene, area: Area, request: Request, drafts: Drafts) -> Result:
        tile = (request.tile or self.tile) if "mask" in self.network.tasks else MAX_WHOLE_SIDE
        pixels = _BATCH_PIXELS_ON_CPU if self.hardware.device.type == "cpu" else _BATCH_PIXELS
        batch_size = request.batch_size or max(1, pixels // tile**2)
        threshold = request.threshold or self.stored.decoding.threshold
        views = request.views or self.stored.decoding.views
        request = replace(
            request, threshold=threshold, views=views, tile=tile, batch_size=batch_size
        )
        grid, notes, visuals = scene.grid, list(area.notes), dict[Window, Visual | None]()
        places, is_one_tile = Places(grid, area.extent), max(grid.window) <= tile
        if "mask" not in self.network.tasks:
            if is_one_tile:
                return Result(self, request, scene, places, None, visuals, drafts, notes)
            raise ChangewiseError(
                f"{scene.pair.before} is {grid}. A model with no mask head must see a pair whole, "
                f"up to {MAX_WHOLE_SIDE:,} px a side. Cut out the part to describe."
            )
        if request.min_area and not places.is_on_earth:
            raise ChangewiseError(
                f"--min-area is in square metres, and {scene.pair.before} ({grid}) is not on the "
                "Earth. Leave it out, or give georeferenced images."
            )
        # One encoding serves the texts too, unless they are to see the pair masked or turned.
        for_text, legend = is_one_tile and area.is_whole and places.is_upright, self.network.legend

        def predict(batch: Sequence[Dates]) -> list[Scores]:
            scores, visual = self.encode(batch, for_text, views)
            if for_text:
                visuals[grid.window] = visual
            return scores

        for note in notes:
            log.info(note)
        strips = predict_strips(scene, area, predict, tile, batch_size, threshold, legend)
        min_area = request.min_area or 0
        with strip_writer(drafts, grid, legend, request.probabilities) as write:
            changes = Changes(map(write, strips), places, legend, drafts.path(MASK), min_area)
        if not changes.valid.pixels:
            raise NothingLeft(
                f"{scene.pair.before} and {scene.pair.after} have no data in common on the ground "
                "that --aoi and --exclude leave. Check those files, and the nodata."
            )
        if dropped := changes.dropped:
            erase(drafts, area.extent, dropped.seeds)
            notes.append(
                f"Regions under {Size(0, min_area)} count as unchanged. That leaves out "
                f"{counted(dropped.regions, 'region')}, with {dropped.size} in all."
            )
            log.info(notes[-1])
        finish_rasters(drafts, grid)
        return Result(self, request, scene, places, changes, visuals, drafts, notes)
