"""`trainer.compile` applies `torch.compile` to each heavy part, for the training passes.

Blocks of the same shape share one graph, so the start-up does not grow with the depth. Validation
and generation stay eager: their shapes keep changing, and their scores must be those of `evaluate`.

It needs a C++ compiler, and Triton on a GPU. The first step compiles, and so does the first batch
of a second size. torch keeps the kernels in `TORCHINDUCTOR_CACHE_DIR`. Checkpoints are the same
either way, but dropout draws other numbers.

It works with DDP, FSDP and gradient checkpointing, but not with `loss.log_gradients` or with
checkpointed batch norm. It gives no gain on a CPU. On a GPU, compare `--trial-run` with and without
it.
"""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch._dynamo.exc import TorchDynamoException
from torch.nn.modules.batchnorm import _BatchNorm

from changewise.errors import ChangewiseError, SharedError
from changewise.models.architectures import joint
from changewise.models.base import ChangeModel

log = logging.getLogger(__name__)

#: Blocks differ in adapters, gradients and sizes. Past torch's limit of 8, they would run eager.
_GRAPHS_A_FUNCTION = 64


class CannotCompile(ChangewiseError):
    """Of its own class, since it comes within a step, where a run must not save."""


def compile_parts(model: ChangeModel, is_recomputed: bool = False) -> None:
    """Replaces each part's `forward`, not the part, so that tensors keep their names."""
    parts: list[Any] = model.blocks()
    if is_recomputed and any(isinstance(x, _BatchNorm) for part in parts for x in part.modules()):
        raise SharedError(
            "With trainer.compile=true, trainer.gradient_checkpointing=true could update this "
            "model's batch statistics twice. Turn one of them off."
        )
    if isinstance(model, joint.Model):
        parts += [x for x in (model.neck, model.detail, model.mask_head) if x is not None]
    if not parts:
        raise SharedError(
            "trainer.compile=true compiles what a model's blocks() lists, and this one lists "
            "nothing. Add that method, or set trainer.compile=false."
        )
    settings = torch._dynamo.config
    settings.recompile_limit = max(settings.recompile_limit, _GRAPHS_A_FUNCTION)
    settings.optimize_ddp = False  # It cuts a whole model's graph up, and these are small already.
    # An attention layer of transformers may set a variable and reset it, which need not be redone.
    if hasattr(settings, "skip_fwd_side_effects_in_bwd_under_checkpoint"):
        settings.skip_fwd_side_effects_in_bwd_under_checkpoint = True
    for part in parts:
        _drop_recorders(part)
        part.forward = _InTraining(model, part.forward)
    log.info("Compiling %d parts, which can take minutes at each new size of batch.", len(parts))


def _drop_recorders(block: nn.Module) -> None:
    """transformers hooks each attention layer to record its weights, which breaks the graph."""
    for layer in (layer for child in block.children() for layer in child.modules()):
        for key, hook in list(layer._forward_hooks.items()):
            if getattr(hook, "__name__", None) == "output_capturing_hook":
                del layer._forward_hooks[key]


class _InTraining:
    """A `forward` that is compiled while the whole model trains, even in a frozen part."""

    def __init__(self, model: ChangeModel, forward: Callable[..., Any]) -> None:
        self.model, self.eager, self.compiled = model, forward, torch.compile(forward)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return (self.compiled if self.model.training else self.eager)(*args, **kwargs)
        except TorchDynamoException as error:
            cause = " ".join(str(error).partition("\n\n")[0].split())[:500]
            raise CannotCompile(
                f"torch cannot compile this model here: {cause}\nSet trainer.compile=false, or "
                "see that there is a C++ compiler, and Triton for a GPU."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        """Or a deep copy of the model would go on calling the original's weights."""
        return type(self), (self.model, self.eager)
