"""Reading a dataset with the bands and units of another, or of a stored model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median_low
from typing import TYPE_CHECKING, Any

from changewise.data_modules.checks.survey import SAMPLED_PAIRS
from changewise.data_modules.corpus import Dataset
from changewise.data_modules.files.declared import Band, are_comparable, contradict, find_bands
from changewise.data_modules.files.ground import FAR_RESOLUTION, resolution
from changewise.data_modules.files.images import Decoder
from changewise.data_modules.sampling.windows import spread
from changewise.errors import ChangewiseError

if TYPE_CHECKING:  # It imports torch.
    from changewise.models.blueprint import Imagery

log = logging.getLogger(__name__)


def read_as_trained(
    dataset: Dataset, imagery: "Imagery | None", trained: Mapping[str, Any]
) -> Dataset:
    """Give a stored model its bands in its order and its numbers, from whatever data.

    `trained` is the `data` section of its training.
    """
    if not (imagery and imagery.bands and imagery.scales):
        return dataset
    dataset, numbers = _noting_size(dataset, imagery.resolution), trained.get("bands")
    layout = list(map(Band, imagery.bands, imagery.scales, imagery.offsets))
    decoder = with_bands_of(dataset, layout, numbers)
    wanted, own = _chosen(layout, numbers), _chosen(dataset.scan.bands, decoder.bands)
    read, names = ([band.name or "?" for band in bands] for bands in (own, wanted))
    differ = contradict((band.name for band in own), (band.name for band in wanted))
    if differ and dataset.config.check_values and dataset.config.bands in (None, numbers):
        raise ChangewiseError(
            f"The bands of {dataset.name} are {', '.join(read)}, and the model's are "
            f"{', '.join(names)}. Choose others with data.bands or, to score these, set "
            "data.check_values=false."
        )
    ends = dataset.config.value_range
    is_trained_range = ends and list(ends) == list(trained.get("value_range") or ())
    units = tuple(band[1:] for band in wanted)
    if is_trained_range and len(own) == len(units) and units != tuple(x[1:] for x in own):
        if not are_comparable(own, wanted):
            raise ChangewiseError(
                f"Only one of {dataset.name} and the training data declares a scale, so the "
                "model's value range may not suit. Set data.value_range to another, or to null."
            )
        decoder = replace(decoder, units=units)
    return dataset if decoder == dataset.decoder else _read_by(dataset, decoder)


def _chosen(layout: Sequence[Band], numbers: Sequence[int] | None) -> list[Band]:
    return [layout[min(number, len(layout)) - 1] for number in numbers] if numbers else [*layout]


def with_bands_of(
    dataset: Dataset, layout: Sequence[Band], numbers: Sequence[int] | None
) -> Decoder:
    """A decoder that finds another layout's bands by name, unless the dataset chooses its own."""
    decoder, own = dataset.decoder, dataset.scan.bands
    wanted = [band.name for band in _chosen(layout, numbers)]
    read = [band.name for band in _chosen(own, decoder.bands)]
    if dataset.config.bands not in (None, numbers) or not contradict(read, wanted):
        return decoder
    if not (found := find_bands(wanted, [band.name for band in own])):
        return decoder
    log.info("The bands of %s are found by name: %s.", dataset.name, ", ".join(wanted))
    units = decoder.units and tuple(band[1:] for band in _chosen(own, found))
    return replace(decoder, band_count=len(found), bands=found, names=tuple(wanted), units=units)


def _noting_size(dataset: Dataset, trained: float | None) -> Dataset:
    """Labels are scored on their own grid, so nothing is resampled."""
    grids = spread(list(dataset.scan.headers.values()), SAMPLED_PAIRS) if trained else ()
    size = median_low(sizes) if (sizes := list(filter(None, map(resolution, grids)))) else None
    if not (size and trained) or max(size / trained, trained / size) <= FAR_RESOLUTION:
        return dataset
    note = (
        f"The images have {size:.3g} m a pixel, and the model was trained on {trained:.3g} m. They "
        "are scored as they are, although predict would resample them."
    )
    log.warning(note)
    return replace(dataset, notes=(*dataset.notes, note))


def _read_by(dataset: Dataset, decoder: Decoder) -> Dataset:
    splits = {x: [replace(t, decoder=decoder) for t in own] for x, own in dataset.splits.items()}
    return replace(dataset, splits=splits, decoder=decoder)
