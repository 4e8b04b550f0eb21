"""What a model's training images were like, for prediction to compare other images with."""

from statistics import median_low

from changewise.data_modules.files.declared import declared_bands
from changewise.data_modules.files.ground import resolution
from changewise.data_modules.mixture import Mixture
from changewise.data_modules.sampling.windows import spread
from changewise.models.folder import Imagery

_MEASURED_PAIRS = 32


def describe_imagery(data: Mixture) -> Imagery:
    tiles = [(t, dataset.survey) for dataset in data.datasets for t in dataset.splits["train"]]
    side = max(max((tile.window or survey.extent(tile.pair))[2:]) for tile, survey in tiles)
    grids = (survey.headers[tile.pair.id] for tile, survey in spread(tiles, _MEASURED_PAIRS))
    sizes = list(filter(None, map(resolution, grids)))
    # The stored bands and range are the main dataset's. It may have grey images among colour.
    files = (tile.pair.before for tile in spread(data.main.splits["train"], _MEASURED_PAIRS))
    bands = max(map(declared_bands, files), key=len, default=[])
    return Imagery(
        side=side,
        resolution=float(f"{median_low(sizes):.4g}") if sizes else None,
        bands=[band.name for band in bands] or None,
        offsets=[band.offset for band in bands],
    )
