"""Muon (Jordan et al., 2024): each weight matrix moves along its orthogonalised momentum.

torch's and timm's optimisers orthogonalise in bf16 only, which crawls where it is not native.
"""

from collections import defaultdict
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz

_ITERATIONS, _COEFFICIENTS = 5, [(3.4445, -4.7750, 2.0315)]
#: The usual root mean square of Adam's update. Matching it lets both share a learning rate.
_ADAM_RMS = 0.2


class AdamWithMuon(torch.optim.Adam):
    """Adam, but for the groups marked `muon`. A step uses up those groups' gradients."""

    #: The format in which updates are orthogonalised.
    dtype = torch.float32

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in (group for group in self.param_groups if group["muon"]):
                alike = defaultdict(list)
                for weight in (weight for weight in group["params"] if weight.grad is not None):
                    alike[weight.shape].append(weight)
                for weights in alike.values():
                    self._move(weights, group)
        super().step()
        return loss

    def _move(self, weights: list[Any], group: dict[str, Any]) -> None:
        """Matrices of one shape go as one batch, or they would take more calls than the model."""
        momentum, gradients = group["betas"][0], [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None  # so that Adam passes it over
            if not self.state[weight]:  # Adam loads no state that lacks a step
                self.state[weight].update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
        averages = [self.state[weight]["exp_avg"] for weight in weights]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        ahead = torch.stack(gradients).lerp_(torch.stack(averages), momentum).flatten(2)
        update = zeropower_via_newtonschulz(ahead, _ITERATIONS, _COEFFICIENTS, dtype=self.dtype)
        updates = update.reshape(-1, *weights[0].shape).to(ahead.dtype).contiguous().unbind()
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        scale = _ADAM_RMS * max(ahead.shape[1:]) ** 0.5
        torch._foreach_add_(weights, updates, alpha=-group["lr"] * scale)
