"""`loss.log_gradients=true` shows whether the tasks pull the shared weights the same way.

It logs each task's unweighted gradient norm as `train/grad_norm/TASK`, and cosines such as
`train/grad_cosine/mask_qa`. That costs one backward pass for each task at each logged step.
"""

import logging
from collections.abc import Mapping, Sequence
from itertools import combinations

import torch
from torch import Tensor
from torch import distributed as dist

from changewise.config.schema import RunConfig
from changewise.distributed import ranks
from changewise.models.base import ChangeModel

log = logging.getLogger(__name__)


class GradientConflict:
    """Each task's own gradient on the shared weights, before weighting, over a logged step."""

    def __init__(self, model: ChangeModel, config: RunConfig) -> None:
        self.shared = model.shared_parameters() if config.loss.log_gradients else []
        if config.loss.log_gradients and not self.shared:
            log.warning(
                "loss.log_gradients=true does nothing: this model's tasks share no weights."
            )
        self.every, self.least_tasks = config.trainer.log_every_n_steps, min(2, len(model.tasks))
        self.sums: dict[str, Tensor] = {}
        self._is_owed = False

    def begin_step(self, number: int, tasks: Sequence[str]) -> None:
        # A crop step has the mask loss alone, so a report waits for the next joint one.
        self._is_owed |= number % self.every == 0
        self.sums = {}
        if self.shared and self._is_owed and len(tasks) >= self.least_tasks:
            size = sum(parameter.numel() for parameter in self.shared)
            self.sums = {task: self.shared[0].new_zeros(size) for task in tasks}
            self._is_owed = False

    def add(self, losses: Mapping[str, Tensor]) -> None:
        for task in losses.keys() & self.sums.keys():
            parts = torch.autograd.grad(
                losses[task], self.shared, retain_graph=True, materialize_grads=True
            )
            self.sums[task] += torch.cat([part.flatten() for part in parts])

    def report(self) -> dict[str, float]:
        for gradient in self.sums.values() if ranks.count() > 1 else ():
            dist.all_reduce(gradient)
        found = {f"grad_norm/{task}": gradient.norm() for task, gradient in self.sums.items()}
        for (one, a), (other, b) in combinations(self.sums.items(), 2):
            found[f"grad_cosine/{one}_{other}"] = torch.cosine_similarity(a, b, dim=0)
        return {name: float(value) for name, value in found.items()}
