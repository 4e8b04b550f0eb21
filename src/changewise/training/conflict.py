"""Whether the tasks pull the shared weights the same way."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from changewise.distributed import ranks
from changewise.records import Task


class TaskGradients:
    """Each task's own gradient on `shared`, before weighting, over one step."""

    def __init__(self, shared: Sequence[nn.Parameter], tasks: Sequence[Task]) -> None:
        self.shared, size = shared, sum(parameter.numel() for parameter in shared)
        self.sums = {task: shared[0].new_zeros(size) for task in tasks}

    def add(self, losses: Mapping[Task, Tensor]) -> None:
        for task, loss in losses.items():
            parts = torch.autograd.grad(
                loss, self.shared, retain_graph=True, materialize_grads=True
            )
            self.sums[task] += torch.cat([part.flatten() for part in parts])

    def report(self) -> dict[str, float]:
        ranks.sum_tensors(list(self.sums.values()))
        found = {f"grad_norm/{task}": gradient.norm() for task, gradient in self.sums.items()}
        for (one, a), (other, b) in combinations(self.sums.items(), 2):
            found[f"grad_cosine/{one}_{other}"] = torch.cosine_similarity(a, b, dim=0)
        return {name: float(value) for name, value in found.items()}
