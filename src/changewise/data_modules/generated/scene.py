"""One scene, which depends on its seed, split and index and on nothing else."""

from dataclasses import dataclass
from random import Random
from zlib import crc32

import numpy as np

from changewise.data_modules.generated.captions import write_captions
from changewise.data_modules.generated.imaging import photograph
from changewise.data_modules.generated.plan import Plan, draw_plan
from changewise.data_modules.generated.questions import write_questions
from changewise.data_modules.generated.wording import Writer
from changewise.language.facts import mask_facts


@dataclass(frozen=True, slots=True)
class Scene:
    """A plan with its boolean (H, W) mask and its text. Images cost more, so they wait."""

    plan: Plan
    mask: np.ndarray
    captions: list[str]
    questions: list[dict[str, str]]
    image_seed: int

    def images(self) -> list[np.ndarray]:
        """Before and after, each (H, W, 3) RGB bytes."""
        return photograph(self.plan, len(self.mask), np.random.default_rng(self.image_seed))


def make_scene(seed: int, split: str, index: int, size: int) -> Scene:
    rng = np.random.default_rng([seed, crc32(split.encode()), index])
    plan = draw_plan(rng)
    text_seed, image_seed = rng.integers(2**63, size=2).tolist()
    mask = plan.mask(size)
    writer = Writer(plan, mask_facts(mask), Random(text_seed))
    return Scene(plan, mask, write_captions(writer), write_questions(writer), image_seed)
