"""The three stages for one pair. Its pixels depend on the seed and its plan alone."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from changewise.data_modules.config import Method
from changewise.data_modules.sampling.tiles import Tile
from changewise.language.facts import mask_facts
from changewise.tools.synthesis import render
from changewise.tools.synthesis.knowledge import Knowledge, count_kinds, ground_features
from changewise.tools.synthesis.layout import Patch, lay_out
from changewise.tools.synthesis.looks import Look
from changewise.tools.synthesis.material import Material
from changewise.tools.synthesis.plan import Backgrounds, Plan

if TYPE_CHECKING:
    from changewise.tools.synthesis.inpaint import Inpainter

#: Goes up whenever the same settings would give other pixels.
GENERATOR_VERSION = 1
#: The most pixels by which an outline follows the ground, for each unit of suitability.
_REACH = 4
#: The looks that a process keeps hold about this many values a date.
_KEPT_VALUES = 64 * 256 * 256 * 3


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

    def make(self, plan: Plan) -> Made:
        (tile, background), rng = self.background(plan), self.rng(plan, "pair")
        patches = self._lay_out(plan, background, rng)
        kinds = sum((patch.kinds for patch in patches), np.zeros(background.shape[:2], np.int32))
        before, after = self._render(plan, background, patches, kinds > 0, rng)
        provenance = {
            "number": plan.number,
            "planner": plan.planner,
            "background": _where(tile),
            "exemplar": _where(self.knowledge.donors[plan.exemplar].tile),
            "changes": [self._describe(patch) for patch in patches],
            "pixels": list(map(list, count_kinds(kinds).items())),
            "facts": asdict(mask_facts(kinds > 0)),
        }
        return Made(before, after, kinds, provenance)

    def rng(self, plan: Plan, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, plan.number, *purpose.encode()])

    def background(self, plan: Plan) -> tuple[Tile, np.ndarray]:
        like = self.knowledge.donors[plan.exemplar].appearance if self._is_guided else None
        return self._backgrounds.draw(like, self.rng(plan, "background"))

    @property
    def _is_guided(self) -> bool:
        return self.method == "knowledge"

    def __getstate__(self) -> dict[str, Any]:
        """A worker builds caches of its own."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _backgrounds(self) -> Backgrounds:
        return Backgrounds(self.material)

    @cached_property
    def _look(self) -> Callable[[int], Look]:
        material, donors = self.material, self.knowledge.donors
        kept = lru_cache(max(4, _KEPT_VALUES // (material.side**2 * material.decoder.band_count)))
        return kept(lambda donor: Look.of(material.read_donor(donors[donor].tile)))

    def _lay_out(self, plan: Plan, background: np.ndarray, rng: np.random.Generator) -> list[Patch]:
        taken, patches = self._spared(plan, background), []
        suitability = self._suitability(background)
        for change in plan.changes:
            look = self._look(change.donor)
            # An outline follows the ground as far as the ground shows through the real change.
            reach = 0 if look.is_removal else _REACH * min(1, 3 * float(look.through.mean()))
            patches.append(lay_out(change, look.square.kinds, suitability, reach, taken, rng))
            taken = taken | (patches[-1].kinds > 0)
        return patches

    def _spared(self, plan: Plan, background: np.ndarray) -> np.ndarray:
        """Ground on which the change would be none, as long as the rest has room for it."""
        spared = np.zeros(background.shape[:2], bool)
        if self._is_guided and plan.changes and not self.material.legend:
            look = self._look(plan.changes[0].donor)
            spared = spared if look.is_removal else look.is_there_already(background)
        return spared & (spared.mean() + sum(change.share for change in plan.changes) <= 1)

    def _suitability(self, background: np.ndarray) -> Callable[[int], np.ndarray]:
        if self._is_guided:
            return cache(partial(self.knowledge.suitability, ground_features(background)))
        return lambda _: np.zeros(background.shape[:2], np.float32)

    def _render(
        self,
        plan: Plan,
        background: np.ndarray,
        patches: list[Patch],
        changed: np.ndarray,
        rng: np.random.Generator,
    ) -> render.Dates:
        painted = [(patch, self._look(patch.change.donor)) for patch in patches]
        has_classes = self.material.legend is not None
        if self.method == "copy_paste":
            return render.paste(background, painted, has_classes)
        shaped = [number for number, donor in enumerate(self.knowledge.donors) if donor.shares]
        shapes = self._look(plan.exemplar if patches else int(rng.choice(shaped))).square.kinds
        decoy, exemplar = render.draw_decoy(shapes > 0, changed, rng), self._look(plan.exemplar)
        before, after = render.blend(background, exemplar, painted, decoy, has_classes, rng)
        if self.inpainter is None:
            return before, after
        for patch in patches:
            names = (self.material.name_of(kind) for kind in patch.change.kinds[:3])
            subject = patch.change.description or ", ".join(n.split(" to ")[-1] for n in names)
            seed = int(rng.integers(2**31))
            after = self.inpainter.repaint(after, patch.kinds > 0, decoy, subject, seed)
        return before, after

    def _describe(self, patch: Patch) -> dict[str, Any]:
        counts, change = count_kinds(patch.kinds), patch.change
        return {
            "donor": _where(self.knowledge.donors[change.donor].tile),
            "shares": {
                self.material.name_of(kind): count / patch.kinds.size
                for kind, count in counts.items()
                if kind
            },
            **({"place": change.place, "description": change.description} if change.place else {}),
        }


def _where(tile: Tile) -> dict[str, Any]:
    return {"pair": tile.id, "window": list(map(int, tile.window or ()))}
