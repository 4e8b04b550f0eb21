"""The real data that synthesis may see, as squares of one size. Nothing else is handed on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Self

import numpy as np

from changewise.console import counted
from changewise.data_modules.checks.fingerprints import Hasher
from changewise.data_modules.corpus import Dataset
from changewise.data_modules.files.images import Decoder
from changewise.data_modules.files.mask_codes import read_codes
from changewise.data_modules.sampling.tiles import Tile
from changewise.data_modules.sampling.windows import cover, spread
from changewise.data_modules.synthetic import Origin
from changewise.errors import ChangewiseError
from changewise.records import IGNORE, Legend, Pair, Window

log = logging.getLogger(__name__)

#: The kind of a pixel with no label. Unchanged ground is 0, and each kind of change is above.
UNKNOWN = -1
#: Statistics settle long before this many labelled squares.
_MAX_DONORS = 1024
_MAX_UNLABELLED = 4096
_MIN_SIDE = 32
#: A first date with more than this share of nodata is passed over.
_MAX_GAPS = 0.02
_MAX_DRAWS = 200


@dataclass(frozen=True)
class Square:
    """A labelled pair in memory: float32 (S, S, C) dates without gaps, and int32 (S, S) `kinds`."""

    before: np.ndarray
    after: np.ndarray
    kinds: np.ndarray


@dataclass(frozen=True)
class Material:
    """`donors` are the squares with labels, and `unlabelled` are those without.

    `scenes` are all the training pairs, whole and with their labels taken off.
    """

    side: int
    decoder: Decoder
    legend: Legend | None
    subject: str
    is_8_bit: bool
    donors: Sequence[Tile]
    unlabelled: Sequence[Tile]
    scenes: Sequence[Tile]
    origin: Origin

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        config, extent, decoder = dataset.config, dataset.scan.extent, dataset.decoder
        pairs = _apart_from_held_out(dataset)
        if not (labelled := [pair for pair in pairs if pair.label_files]):
            raise ChangewiseError(
                f"No training pair in {config.root} has a mask, and synthesis learns the shapes "
                "and looks of change from masks. Label a few pairs."
            )
        if (side := min(config.crop, median_low(min(extent(p)[2:]) for p in pairs))) < _MIN_SIDE:
            raise ChangewiseError(
                f"The images in {config.root} are {side} px, and synthesis needs {_MIN_SIDE}."
            )
        donors = [
            Tile(pair.id, pair, decoder, window=window, overlap=overlap)
            for pair in labelled
            for window, overlap in cover(extent(pair), side, side)
        ]
        scenes = [
            Tile(p.id, replace(p, mask=None, cover=None), decoder, window=extent(p))
            for p in pairs
            if min(extent(p)[2:]) >= side
        ]
        known = {pair.id for pair in labelled}
        unlabelled = [
            replace(scene, window=window)
            for scene in scenes
            if scene.id not in known
            for window, _ in cover(extent(scene.pair), side, side)
        ]
        origin = Origin(
            **config.model_dump(include={"name", "real_fraction", "real_seed"}),
            bands=dataset.bands,
            classes=list(dataset.legend.names) if dataset.legend else None,
            labels=Hasher(by_date=False).fingerprint(labelled),
            images=Hasher(by_date=True).fingerprint(pairs),
        )
        about = dataset.legend, config.subject or "change", config.value_range is None
        squares = spread(donors, _MAX_DONORS), spread(unlabelled, _MAX_UNLABELLED)
        return cls(side, decoder, *about, *squares, scenes, origin)

    def read_donor(self, tile: Tile) -> Square:
        """A strip that is too narrow is mirrored to fill the square."""
        pixels = tile.read()
        assert pixels.mask is not None
        kinds = np.where(pixels.mask == IGNORE, UNKNOWN, pixels.mask.astype(np.int32))
        if pixels.classes is not None:
            packed = self.kinds_of(np.moveaxis(pixels.classes, -1, 0))
            is_named = (packed > 0) & (pixels.classes != IGNORE).all(axis=-1)
            kinds = np.where(kinds == 1, np.where(is_named, packed, UNKNOWN), kinds)
        margins = [(0, self.side - length) for length in kinds.shape]
        dates = (_without_gaps(date) for date in (pixels.before, pixels.after))
        before, after = (np.pad(date, [*margins, (0, 0)], "symmetric") for date in dates)
        return Square(before, after, np.pad(kinds, margins, "symmetric").astype(np.int32))

    def read_unlabelled(self, tile: Tile, kinds: np.ndarray) -> Square:
        pixels = tile.read()
        return Square(_without_gaps(pixels.before), _without_gaps(pixels.after), kinds)

    def draw_first_date(self, rng: np.random.Generator) -> tuple[Tile, np.ndarray]:
        """Any square of any scene, and its first date."""
        for _ in range(_MAX_DRAWS):
            scene = self.scenes[int(rng.integers(len(self.scenes)))]
            assert scene.window is not None
            room = np.subtract(scene.window[2:], self.side - 1)
            top, left = (scene.window[:2] + rng.integers(room)).tolist()
            tile = replace(scene, window=Window(top, left, self.side, self.side))
            image = self.decoder.read_image(tile.pair.before, tile.window, None)
            if np.isnan(image[..., 0]).mean() <= _MAX_GAPS:
                return tile, _without_gaps(image)
        raise ChangewiseError(
            f"None of {_MAX_DRAWS} squares of {self.side} px in the first dates was free of "
            "nodata. Lower data.crop, or check data.nodata."
        )

    def read_synthetic(self, pair: Pair) -> Square:
        """A pair that synthesis wrote, which has only the chosen bands. All its change is 1."""
        assert pair.mask is not None
        plain = replace(self.decoder, bands=None, nodata=None, names=None, units=None)
        before, after = (plain.read_image(path, None, None) for path in (pair.before, pair.after))
        return Square(before, after, np.sign(read_codes(pair.mask, None, None, frozenset())))

    def kinds_of(self, classes: np.ndarray) -> np.ndarray:
        """One number for each pixel's classes in the legend's (maps, H, W)."""
        return np.ravel_multi_index(tuple(classes), self._kind_shape)

    def classes_of(self, kinds: np.ndarray | int) -> tuple[np.ndarray, ...]:
        """The class numbers in each of the legend's maps."""
        return np.unravel_index(kinds, self._kind_shape)

    def name_of(self, kind: int) -> str:
        """As in "flooding", "destroyed" or "low vegetation to building"."""
        if self.legend is None:
            return self.subject
        return " to ".join(self.legend.names[n].replace("_", " ") for n in self.classes_of(kind))

    @property
    def _kind_shape(self) -> tuple[int, ...]:
        return (256,) * (self.legend.maps if self.legend else 1)


def _apart_from_held_out(dataset: Dataset) -> list[Pair]:
    """A published split may repeat an image. Training goes on with a warning; this does not."""
    pairs = [*dataset.pairs("train"), *dataset.withheld, *dataset.unlabelled]
    hasher = Hasher(by_date=True)
    shared = {pair.id for pair in hasher.touching(pairs, hasher.fingerprint(dataset.held_out))}
    if shared:
        log.info(
            "Leaving out %s with an image of validation or test.", counted(len(shared), "pair")
        )
    return [pair for pair in pairs if pair.id not in shared]


def _without_gaps(image: np.ndarray) -> np.ndarray:
    if (gaps := np.isnan(image[..., 0])).any():
        image[gaps] = 0 if gaps.all() else image[~gaps].mean(axis=0)
    return image
