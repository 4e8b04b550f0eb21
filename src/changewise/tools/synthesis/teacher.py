"""A first model labels the unlabelled training pairs, so that they can be backgrounds."""

import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage, special

from changewise.console import track
from changewise.data_modules.checks.fingerprints import Fingerprint, Hasher
from changewise.data_modules.corpus import Dataset
from changewise.data_modules.files.folders import name_some
from changewise.data_modules.sampling.tiles import Tile
from changewise.data_modules.synthetic import beyond
from changewise.errors import ChangewiseError
from changewise.tools.synthesis.material import UNKNOWN, Material

if TYPE_CHECKING:
    from changewise.models.folder import StoredModel

#: Below the first probability of change, ground is surely unchanged. A region of change is sure if
#: the median of its pixels is above the second.
_SURELY_NOT, _SURELY = 0.1, 0.9
#: The pixels around a doubtful region that are doubted with it.
_MARGIN = 4


@dataclass(frozen=True)
class PseudoLabel:
    """The teacher's labels for a square. They are compressed, since every worker holds all."""

    tile: Tile
    packed: bytes

    def kinds(self, side: int) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self.packed), np.int32).reshape(side, side)


class Teacher:
    def __init__(self, run: str, dataset: Dataset) -> None:
        from changewise.inference.loaded import LoadedModel

        self.model = LoadedModel(run, "auto", "auto", ["mask"])
        _refuse_unfit(run, self.model.stored, dataset)
        _refuse_leaks(run, self.model.stored.seen, dataset)

    def label(self, material: Material, only_sure: bool) -> list[PseudoLabel]:
        found = []
        for tile in track(material.unlabelled, "Labelling with the teacher"):
            pixels, decoding = tile.read(), self.model.stored.decoding
            # One view: four took three times as long, and taught no better.
            (scores,), _ = self.model.encode([(pixels.before, pixels.after)], False, 1)
            chances = special.expit(scores.logits)
            kinds = sure_kinds(chances) if only_sure else (chances > decoding.threshold)
            if material.legend:
                kinds = np.where(kinds == 1, material.kinds_of(scores.classes), kinds)
            kinds = np.where(np.isnan(pixels.before[..., 0]), UNKNOWN, kinds)
            found.append(PseudoLabel(tile, zlib.compress(kinds.astype(np.int32).tobytes())))
        return found


def sure_kinds(chances: np.ndarray) -> np.ndarray:
    """From (S, S) probabilities: 1 for sure change, 0 for surely none, and `UNKNOWN` for the rest.

    A region is kept or doubted whole, since every object's outline is unsure.
    """
    regions, count = ndimage.label(chances > 0.5)
    medians = np.array(
        [0, *ndimage.median(chances, regions, range(1, count + 1))] if count else [0]
    )
    changed = medians[regions] > _SURELY
    outline = ndimage.binary_dilation(changed, iterations=_MARGIN)
    doubted = ndimage.binary_dilation((chances > _SURELY_NOT) & ~outline, iterations=_MARGIN)
    doubted = doubted & ~outline | (regions > 0)
    return np.select([changed, doubted], [1, UNKNOWN], 0)


def _refuse_unfit(run: str, stored: "StoredModel", dataset: Dataset) -> None:
    if dataset.legend not in (None, stored.blueprint.legend):
        raise ChangewiseError(
            f"{run} has not learned the classes of {dataset.name}. Train the teacher on this data."
        )
    trained = stored.trained_on.get("data", {})
    own = dataset.config.model_dump(mode="json", include={"value_range"}) | {"bands": dataset.bands}
    for key in (key for key in own if own[key] != trained.get(key)):
        raise ChangewiseError(
            f"{run} was trained with data.{key}={trained.get(key)}, and this data has {own[key]}. "
            "Use the same, or train the teacher on this data."
        )


def _refuse_leaks(run: str, seen: dict[str, Fingerprint], dataset: Dataset) -> None:
    """A teacher may be chosen on the validation pairs, as the model that it teaches will be."""
    validation, hasher = {pair.id for pair in dataset.pairs("val")}, Hasher(by_date=False)
    held_back = [*dataset.withheld, *dataset.held_out]
    allowed = hasher.fingerprint(dataset.pairs("train"))
    for split, known in seen.items():
        hidden = [pair for pair in held_back if split == "train" or pair.id not in validation]
        if met := [pair.id for pair in hasher.touching(hidden, beyond(known, allowed))]:
            raise ChangewiseError(
                f"{run} has seen the labels of pairs that this data holds back: "
                f"{name_some(met, 3)}. Train the teacher with the same data settings, including "
                "data.real_fraction and data.real_seed. It must not be refitted, or start "
                "from an init_from that has seen them."
            )
