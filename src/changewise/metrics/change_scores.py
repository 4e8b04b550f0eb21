"""All of a split's scores as one torchmetrics class, over the per-pair results."""

import json
from collections.abc import Iterable
from statistics import fmean

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from changewise.metrics.results import Result, Results, parse_result
from changewise.metrics.scoring import ScoreOptions, Scores, score
from changewise.metrics.selection import SELECTION
from changewise.records import Legend


class ChangeScores(Metric):
    """Its state is the results' JSON, as bytes: CIDEr-D needs the whole split's texts at once."""

    lines: list[Tensor]

    def __init__(self, legend: Legend | None = None) -> None:
        super().__init__()
        self.legend = legend
        self.add_state("lines", default=[], dist_reduce_fx="cat")
        #: Those of all ranks, as of the last `compute`.
        self.results: list[Result] = []

    def update(self, results: Iterable[Result]) -> None:
        text = "".join(f"{result.to_json()}\n" for result in results)
        self.lines.append(torch.tensor(list(text.encode()), dtype=torch.uint8, device=self.device))

    def compute(self) -> dict[str, float]:
        """The scores that are defined, and under "score" the one that chooses weights."""
        lines = dim_zero_cat(self.lines).cpu().numpy().tobytes().splitlines()
        self.results = [parse_result(json.loads(line), self.legend) for line in lines]
        scores = score(Results(self.results, self.legend), ScoreOptions()).metrics
        defined = {name: value for name, value in scores.items() if value is not None}
        return defined | {"score": selection_score(scores)}


def selected(scores: Scores) -> dict[str, float]:
    """The one score of each task that counts towards choosing weights."""
    defined = (
        [(k, s) for k in keys if (s := scores.get(k)) is not None] for keys in SELECTION.values()
    )
    return dict(found[0] for found in defined if found)


def selection_score(scores: Scores) -> float:
    return fmean(selected(scores).values() or [0.0])
