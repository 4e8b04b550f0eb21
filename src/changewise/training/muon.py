"""Muon (Jordan et al., 2024): each weight matrix moves along its orthogonalised momentum.

torch's and timm's optimisers orthogonalise in bf16 only, which crawls on a CPU without it.
"""

from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz

_ITERATIONS, _COEFFICIENTS = 5, [(3.4445, -4.7750, 2.0315)]
#: The usual root mean square of Adam's update. Matching it lets both share a learning rate.
_ADAM_RMS = 0.2


class AdamWithMuon(torch.optim.Adam):
    """Adam, but for the groups marked `muon`. A step uses up those groups' gradients."""

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in (group for group in self.param_groups if group["muon"]):
                for weight in (weight for weight in group["params"] if weight.grad is not None):
                    self._move(weight, group)
                    weight.grad = None  # so that Adam passes it over
        super().step()
        return loss

    def _move(self, weight: Any, group: dict[str, Any]) -> None:
        state, momentum = self.state[weight], group["betas"][0]
        if not state:  # Adam loads no state that lacks a step
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
        state["exp_avg"].lerp_(weight.grad, 1 - momentum)
        ahead = weight.grad.lerp(state["exp_avg"], momentum).flatten(1)
        with torch.autocast(weight.device.type, enabled=False):
            update = zeropower_via_newtonschulz(
                ahead, _ITERATIONS, _COEFFICIENTS, dtype=ahead.dtype
            )
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        scale = _ADAM_RMS * max(ahead.shape) ** 0.5
        weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * scale)
