"""The path from a pair of files to a result."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from changewise.console import counted
from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.errors import ChangewiseError
from changewise.inference.area import Area, NothingLeft
from changewise.inference.loaded import LoadedModel
from changewise.inference.outputs.changes import Changes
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
        return self.compare(scene, Area(scene.grid, request), request, drafts or Drafts())

    def compare(self, scene: Scene, area: Area, request: Request, drafts: Drafts) -> Result:
        grid, legend, notes = scene.grid, self.network.legend, list(area.notes)
        places, threshold = (
            Places(grid, area.extent),
            request.threshold or self.stored.decoding.threshold,
        )
        tile = (request.tile or self.tile) if "mask" in self.network.tasks else MAX_WHOLE_SIDE
        pixels = _BATCH_PIXELS_ON_CPU if self.hardware.device.type == "cpu" else _BATCH_PIXELS
        batch_size = request.batch_size or max(1, pixels // tile**2)
        is_one_tile, visuals, changes = (
            max(grid.window) <= tile,
            dict[Window, Visual | None](),
            None,
        )
        # One encoding serves the texts too, unless they are to see the pair masked or turned.
        for_text = is_one_tile and area.is_whole and places.is_upright
        if request.min_area and not places.is_on_earth:
            raise ChangewiseError(
                f"--min-area is in square metres, and {scene.pair.before} ({grid}) is not on the "
                "Earth. Leave it out, or give georeferenced images."
            )

        def predict(batch: Sequence[Dates]) -> list[Scores]:
            scores, visual = self.encode(batch, for_text)
            if for_text:
                visuals[grid.window] = visual
            return scores

        for note in notes:
            log.info(note)
        if "mask" in self.network.tasks:
            strips = predict_strips(scene, area, predict, tile, batch_size, threshold, legend)
            with strip_writer(drafts, grid, legend, request.probabilities) as write:
                written, mask = map(write, strips), drafts.path(MASK)
                changes = Changes(written, places, legend, mask, request.min_area or 0)
            if not changes.valid.pixels:
                raise NothingLeft(
                    f"{scene.pair.before} and {scene.pair.after} have no data in common on the "
                    "ground that --aoi and --exclude leave. Check those files, and the nodata."
                )
            if dropped := changes.dropped:
                erase(drafts, area.extent, dropped.seeds)
                notes.append(
                    f"Regions under {request.min_area:,g} m² count as unchanged. That leaves out "
                    f"{counted(dropped.regions, 'region')}, with {dropped.size} in all."
                )
                log.info(notes[-1])
            finish_rasters(drafts, grid)
        elif not is_one_tile:
            raise ChangewiseError(
                f"{scene.pair.before} is {grid}. A model with no mask head must see a pair whole, "
                f"up to {MAX_WHOLE_SIDE:,} px a side. Cut out the part to describe."
            )
        request = replace(request, threshold=threshold, tile=tile, batch_size=batch_size)
        return Result(self, request, scene, places, changes, visuals, drafts, notes)
