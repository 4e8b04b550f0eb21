"""What a job's processes tell each other. With one process, each of these does the obvious.

All ranks must make the same calls in the same order. Numbers and objects travel between CPUs, so
that agreeing on something never waits for a GPU.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist

from changewise.errors import ChangewiseError

T = TypeVar("T")


class SharedError(ChangewiseError):
    """Raised on every rank at once, so that only rank zero needs to report it."""


def rank() -> int:
    return dist.get_rank() if _joined() else 0


def count() -> int:
    return dist.get_world_size() if _joined() else 1


def is_leader() -> bool:
    return rank() == 0


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def gather(value: T) -> list[T]:
    """Every rank's value, in order of rank."""
    values: list[Any] = [value] * count()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def require_same(value: object, what: str, fix: str) -> None:
    values = gather(value)
    if odd := [rank for rank, its in enumerate(values) if its != values[0]]:
        raise SharedError(f"Rank {odd[0]} has {what} than rank 0. {fix}")


def total(values: Iterable[float]) -> list[float]:
    return _reduce(values, "SUM")


def highest(values: Iterable[float]) -> list[float]:
    return _reduce(values, "MAX")


def _reduce(values: Iterable[float], operation: str) -> list[float]:
    if count() == 1:
        return list(values)
    tensor = torch.tensor(list(values), dtype=torch.float64)
    dist.all_reduce(tensor, getattr(dist.ReduceOp, operation))
    return tensor.tolist()


def from_leader(action: Callable[[], T]) -> T:
    """Run `action` on rank zero alone. Every rank gets its result, or its refusal."""
    if count() == 1:
        return action()
    message: list[Any] = [None, None]
    try:
        message[0] = action() if is_leader() else None
    except ChangewiseError as error:
        message[1] = "\n".join([str(error), *getattr(error, "__notes__", [])])
    dist.broadcast_object_list(message)
    if message[1]:
        raise SharedError(message[1])
    return message[0]


def leader_first(action: Callable[[], T]) -> T:
    """Run `action` everywhere, but on rank zero first: it downloads, and meets any bad input."""
    own: list[T] = []
    from_leader(lambda: own.append(action()))
    return own[0] if own else action()


def sum_tensors(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor with its sum over the ranks, in one exchange."""
    if count() > 1 and tensors:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))


def sum_gradients(parameters: Sequence[nn.Parameter]) -> None:
    """A parameter that no rank used keeps no gradient, so the optimiser skips it as one would."""
    if count() == 1:
        return
    used = highest(parameter.grad is not None for parameter in parameters)
    for parameter, somewhere in zip(parameters, used, strict=True):
        if somewhere and parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    sum_tensors([parameter.grad for parameter in parameters if parameter.grad is not None])
