"""The path from a pair of files to a result."""

from dataclasses import replace

from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.errors import ChangewiseError
from changewise.inference.loaded import LoadedModel
from changewise.inference.outputs.changes import Changes
from changewise.inference.rasters import MASK, strip_writer
from changewise.inference.reading.scene import Dates, Scene
from changewise.inference.request import Request
from changewise.inference.result import Result
from changewise.inference.tiling import predict_strips
from changewise.models.base import Outputs
from changewise.records import Pair
from changewise.scratch import Drafts


class Engine(LoadedModel):
    """A model that takes whole scenes. The commands use this, and `Model` is its public face."""

    def predict(self, pair: Pair, request: Request, drafts: Drafts | None = None) -> Result:
        self.check(request)
        scene = Scene.open(pair, self.stored, request.reading)
        grid, legend, drafts = scene.grid, self.network.legend, drafts or Drafts()
        threshold = request.threshold or self.stored.decoding.threshold
        tile = (request.tile or self.tile) if "mask" in self.network.tasks else MAX_WHOLE_SIDE
        is_one_tile, visuals, changes = max(grid.window) <= tile, {}, None

        def predict_tile(dates: Dates) -> Outputs:
            outputs, visual = self.encode(dates, is_one_tile)
            if is_one_tile:  # The same encoding serves the texts.
                visuals[grid.window] = visual
            return outputs

        if "mask" in self.network.tasks:
            strips = predict_strips(scene, predict_tile, tile, threshold, legend)
            with strip_writer(drafts, grid, legend, request.probabilities) as write:
                changes = Changes(map(write, strips), grid, legend, drafts.path(MASK))
        elif not is_one_tile:
            raise ChangewiseError(
                f"{pair.before} is {grid}. A model with no mask head must see a pair whole, up to "
                f"{MAX_WHOLE_SIDE:,} px a side. Cut out the part to describe."
            )
        request = replace(request, threshold=threshold, tile=tile)
        return Result(self, request, scene, changes, visuals, drafts)
