"""`loss.balance` chooses how `loss.weights` are scaled during training.

- `fixed` leaves the weights as they are.
- `uncertainty` multiplies each by exp(-s). Each task learns its s, which settles at the logarithm
  of its loss (Kendall, Gal and Cipolla, 2018).
- `dwa` multiplies them by a softmax, at temperature 2, of how slowly each loss fell between the
  last two twentieths of the budget (Liu, Johns and Davison, 2019).

`log.csv` then has `train/weight/TASK`. The mask loss also has cross-entropy over the classes of
changed pixels. A text's loss is the mean over its tokens, and a closed answer's also has the
reader's cross-entropy.
"""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

#: Dynamic weight averaging compares this many equal stretches of the budget, at this temperature.
_STRETCHES, _TEMPERATURE = 20, 2.0


class Fixed(nn.Module):
    def __init__(self, weights: Mapping[str, float]) -> None:
        super().__init__()
        self.weights, self.tasks = weights, list(weights)

    def weight(self, task: str) -> Tensor | float:
        return self.weights[task]

    def penalty(self, tasks: Collection[str]) -> Tensor | float:
        """A term that is added once a step, given the tasks that have labels in it."""
        return 0

    def report(self, tasks: Collection[str]) -> dict[str, float]:
        return {}

    def observe(self, losses: Mapping[str, float], progress: float) -> None:
        """Learn from a whole step's losses."""


class _Adaptive(Fixed):
    @torch.no_grad()
    def report(self, tasks: Collection[str]) -> dict[str, float]:
        return {f"weight/{task}": float(self.weight(task)) for task in tasks}


class Uncertainty(_Adaptive):
    """Kendall, Gal and Cipolla (2018): exp(-s) L + s, with a learned log-variance s a task."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        super().__init__(weights)
        self.log_variance = nn.ParameterDict({task: torch.zeros(()) for task in weights})

    def weight(self, task: str) -> Tensor:
        return self.weights[task] * (-self.log_variance[task]).exp()

    def penalty(self, tasks: Collection[str]) -> Tensor | float:
        return sum(self.weights[task] * self.log_variance[task] for task in tasks)


class DynamicAverage(_Adaptive):
    """Liu, Johns and Davison (2019): a task whose loss falls more slowly weighs more."""

    sums: Tensor
    counts: Tensor
    factors: Tensor

    def __init__(self, weights: Mapping[str, float]) -> None:
        super().__init__(weights)
        self.register_buffer("sums", torch.zeros(_STRETCHES + 1, len(weights)))
        self.register_buffer("counts", torch.zeros_like(self.sums))
        self.register_buffer("factors", torch.ones(len(weights)))

    def weight(self, task: str) -> Tensor:
        return self.weights[task] * self.factors[self.tasks.index(task)]

    def observe(self, losses: Mapping[str, float], progress: float) -> None:
        now = int(progress * _STRETCHES)
        self.sums[now] += self.sums.new_tensor([losses.get(task, 0) for task in self.tasks])
        self.counts[now] += self.sums.new_tensor([task in losses for task in self.tasks])
        if now >= 2:
            earlier, later = self.sums[now - 2 : now] / self.counts[now - 2 : now]
            rates = (later / earlier).nan_to_num(1.0, posinf=1.0)
            self.factors = len(rates) * (rates / _TEMPERATURE).softmax(0)


METHODS = {"fixed": Fixed, "uncertainty": Uncertainty, "dwa": DynamicAverage}
