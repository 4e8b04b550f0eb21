"""The three stages for one pair. Its pixels depend on the seed and its plan alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from changewise.data_modules.config import Method
from changewise.data_modules.sampling.tiles import Tile
from changewise.language.facts import mask_facts
from changewise.tools.synthesis.knowledge import Knowledge, count_kinds
from changewise.tools.synthesis.material import UNKNOWN, Material, Square
from changewise.tools.synthesis.objects import Box, Cutout, cut_out, find_spot, ground_features
from changewise.tools.synthesis.plan import Change, Plan, draw_plans
from changewise.tools.synthesis.render import blended, relit, seen_again
from changewise.tools.synthesis.teacher import PseudoLabel

if TYPE_CHECKING:
    from changewise.tools.synthesis.inpaint import Inpainter

#: Goes up whenever the same settings would give other pixels.
GENERATOR_VERSION = 2
#: The donors whose objects a process keeps hold about this many values a date.
_KEPT_VALUES = 64 * 256 * 256 * 3
#: So many objects are tried for one change, until one finds free ground that suits it.
_TRIES, _MAX_OVERLAP, _MAX_COST = 6, 0.02, 1
_BOTH_DATES_SHARE = 0.3


@dataclass(frozen=True)
class Made:
    """Float32 (S, S, C) dates, their (S, S) kinds of change, and how they came about."""

    before: np.ndarray
    after: np.ndarray
    kinds: np.ndarray
    provenance: dict[str, Any]


@dataclass
class Generator:
    material: Material
    knowledge: Knowledge
    method: Method
    seed: int
    inpainter: "Inpainter | None" = None
    pseudo_labels: Sequence[PseudoLabel] = ()

    def plans(self) -> Iterator[Plan]:
        planner = "statistics" if self.method == "knowledge" else "random"
        plans = draw_plans(len(self._backgrounds), self.seed, planner)
        return (replace(x, changes=()) for x in plans) if self.method == "self_training" else plans

    def make(self, plan: Plan) -> Made:
        (tile, square), rng = self.background(plan), self._rng(plan, "pair")
        dates, kinds = np.stack([square.before, square.after]), square.kinds.copy()
        grounds = [ground_features(d) if self.method == "knowledge" else None for d in dates]
        taken, decoys = kinds > 0, np.zeros(kinds.shape, bool)
        added: list[tuple[Change, int, Cutout, Box]] = []
        for change in plan.changes:
            if change.is_decoy and self.method == "copy_paste":
                continue
            # With nothing pasted, the pair would only repeat a real one.
            is_needed = bool(change.place) or not (added or decoys.any())
            if (found := self._find(change, is_needed, taken, grounds, rng)) is None:
                continue
            donor, cutout, box = found
            self._paste(dates[:, *box], cutout, change, taken[box], rng)
            covered = cutout.kinds > 0 if self.method == "copy_paste" else cutout.alpha > 0.5
            kinds[box][covered] = 0 if change.is_decoy else cutout.kinds[covered]
            taken[box] |= covered
            if change.is_decoy:
                decoys[box] |= covered
            else:
                added.append((change, donor, cutout, box))
        for change, _, cutout, box in added if self.inpainter else ():
            if cutout.date == 1 or self.material.legend:  # What was removed needs no painting.
                dates[1] = self._repaint(dates[1], change, cutout, box, decoys, rng)
        provenance = {
            "number": plan.number,
            "planner": plan.planner,
            "background": _where(tile),
            "changes": [self._describe(*each[:3]) for each in added],
            "pixels": list(map(list, count_kinds(kinds).items())),
            "facts": asdict(mask_facts(kinds > 0)),
        }
        return Made(dates[0], dates[1], kinds, provenance)

    def background(self, plan: Plan) -> tuple[Tile, Square]:
        rng = self._rng(plan, "background")
        if self.method == "copy_paste":
            tile, image = self.material.draw_first_date(rng)
            return tile, Square(image, image, np.zeros(image.shape[:2], np.int32))
        if isinstance(found := self._backgrounds[plan.background], PseudoLabel):
            tile = found.tile
            square = self.material.read_unlabelled(tile, found.kinds(self.material.side))
        else:
            tile, square = found, self.material.read_donor(found)
        if not (unknown := square.kinds == UNKNOWN).any():
            return tile, square
        stand_in = relit(seen_again(square.before, rng), square.after, square.kinds == 0)
        after = np.where(unknown[..., None], stand_in, square.after)
        return tile, Square(square.before, after, np.maximum(square.kinds, 0))

    def __getstate__(self) -> dict[str, Any]:
        """A worker builds caches of its own."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _rng(self, plan: Plan, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, plan.number, *purpose.encode()])

    @cached_property
    def _backgrounds(self) -> list[Tile | PseudoLabel]:
        labelled = () if self.method == "self_training" else self.knowledge.backgrounds
        return [*labelled, *self.pseudo_labels]

    @cached_property
    def _cutouts(self) -> Callable[[int], list[Cutout]]:
        material, donors = self.material, self.knowledge.donors
        kept = lru_cache(max(4, _KEPT_VALUES // (material.side**2 * material.decoder.band_count)))
        return kept(lambda donor: cut_out(material.read_donor(donors[donor].tile)))

    def _find(
        self,
        change: Change,
        is_needed: bool,
        taken: np.ndarray,
        grounds: list[np.ndarray | None],
        rng: np.random.Generator,
    ) -> tuple[int, Cutout, Box] | None:
        """A donor, its object and a spot. One that `is_needed` is placed even without room."""
        tried, kind = [], change.kind
        for donor in rng.choice(self.knowledge.showing(kind), _TRIES).tolist():
            cutouts = self._cutouts(donor)
            # By the root of the area, so that neither specks nor one large cluster fill the set.
            sizes = np.sqrt([np.sum(x.kinds == kind if kind else x.kinds > 0) for x in cutouts])
            cutout = cutouts[rng.choice(len(sizes), p=sizes / sizes.sum())].posed(len(taken), rng)
            cost, box = find_spot(cutout, taken, grounds[1 - cutout.date], change.place, rng)
            is_free = taken[box][cutout.alpha > 0].mean() <= _MAX_OVERLAP
            if is_free and cost <= _MAX_COST and not change.place:
                return donor, cutout, box
            tried.append((cost, (donor, cutout, box)))
        return min(tried, key=lambda each: each[0])[1] if is_needed else None

    def _paste(
        self,
        dates: np.ndarray,
        cutout: Cutout,
        change: Change,
        taken: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """Paint into (2, h, w, C) `dates`.

        Classes, what may be a removal, and change over other change need both dates to be true.
        """
        changed, paints = cutout.kinds > 0, {cutout.date: cutout.dates[cutout.date]}
        is_plain = self.method == "copy_paste"
        if change.is_decoy:
            pair = paints[cutout.date], seen_again(paints[cutout.date], rng)
            paints = dict(zip(rng.permutation(2).tolist(), pair, strict=True))
        elif (
            self.material.legend
            or cutout.date == 0
            or (taken & (cutout.alpha > 0)).any()
            or (not is_plain and rng.random() < _BOTH_DATES_SHARE)
        ):
            paints = dict(enumerate(cutout.dates))
        for date, paint in paints.items():
            if is_plain:
                dates[date][changed] = paint[changed]
            else:
                lit = relit(paint, dates[date], (cutout.kinds == 0) & ~taken)
                dates[date] = blended(dates[date], lit, cutout.alpha)

    def _repaint(
        self,
        after: np.ndarray,
        change: Change,
        cutout: Cutout,
        box: Box,
        decoys: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        assert self.inpainter is not None
        region = np.zeros_like(decoys)
        region[box] = cutout.kinds > 0
        names = [self.material.name_of(kind) for kind in count_kinds(cutout.kinds) if kind]
        subject = change.description or ", ".join(name.split(" to ")[-1] for name in names[:3])
        return self.inpainter.repaint(after, region, decoys, subject, int(rng.integers(2**31)))

    def _describe(self, change: Change, donor: int, cutout: Cutout) -> dict[str, Any]:
        counts, area = count_kinds(cutout.kinds).items(), self.material.side**2
        return {
            "donor": _where(self.knowledge.donors[donor].tile),
            "shares": {self.material.name_of(kind): n / area for kind, n in counts if kind},
            **({"place": change.place, "description": change.description} if change.place else {}),
        }


def _where(tile: Tile) -> dict[str, Any]:
    return {"pair": tile.id, "window": list(map(int, tile.window or ()))}
