"""What a job would cost, from the real prompts of a sample of its pairs."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from changewise.console import track
from changewise.data_modules.sampling.windows import spread
from changewise.records import Pair
from changewise.tools.annotation.views import Viewer
from changewise.tools.annotation.workers import Pipeline
from changewise.tools.chat import Request

_SAMPLE = 50
#: Rules of thumb. Providers differ, most of all in what an image costs.
_CHARACTERS_A_TOKEN, _PIXELS_A_TOKEN = 4, 28 * 28
_COUNTS = ("calls", "images", "input_tokens", "output_tokens")


def estimate(pipeline: Pipeline, view: Viewer, waiting: Sequence[Pair]) -> dict[str, Any]:
    sample = spread(waiting, _SAMPLE)
    roles: dict[str, Counter[str]] = {"writer": Counter(), "judge": Counter()}
    for pair in track(sample, "Estimating"):
        for role, request, reply_tokens in pipeline.plan(seen) if (seen := view(pair)) else ():
            counts = 1, len(request.images), _input_tokens(request), reply_tokens
            roles[role].update(dict(zip(_COUNTS, counts, strict=True)))
    scale = len(waiting) / max(1, len(sample))
    scaled = {role: {k: round(scale * own[k]) for k in _COUNTS} for role, own in roles.items()}
    totals = {key: sum(own[key] for own in scaled.values()) for key in _COUNTS}
    return {"waiting": len(waiting), "sampled": len(sample), **totals, **scaled}


def _input_tokens(request: Request[Any]) -> int:
    texts = [json.dumps(request.schema), *(p for p in request.parts if isinstance(p, str))]
    pixels = sum(math.prod(image.open().size) for image in request.images)
    return math.ceil(sum(map(len, texts)) / _CHARACTERS_A_TOKEN + pixels / _PIXELS_A_TOKEN)
