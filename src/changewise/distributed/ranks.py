"""What a job's processes tell each other. With one process, each of these does the obvious.

All ranks must make the same calls in the same order.
"""

from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

from torch import distributed as dist

from changewise.errors import ChangewiseError, SharedError

T = TypeVar("T")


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
    return [sum(each) for each in zip(*gather(list(values)), strict=True)]


def highest(value: float) -> float:
    return max(gather(value))


@lru_cache(maxsize=1)
def _patient(world: object) -> Any:
    """A group that outwaits a download, as the usual 30 minutes may not. It notices a dead rank."""
    return dist.new_group(backend="gloo", timeout=timedelta(days=1))


def from_leader(action: Callable[[], T]) -> T:
    """Run `action` on rank zero alone. Every rank gets its result, or its refusal."""
    if count() == 1:
        return action()
    group = _patient(dist.group.WORLD)
    message: list[Any] = [None, None]
    try:
        message[0] = action() if is_leader() else None
    except ChangewiseError as error:
        message[1] = "\n".join([str(error), *getattr(error, "__notes__", [])])
    dist.broadcast_object_list(message, group=group)
    if message[1]:
        raise SharedError(message[1])
    return message[0]


def leader_first(action: Callable[[], T]) -> T:
    """Run `action` everywhere, but on rank zero first: it downloads, and meets any bad input."""
    own: list[T] = []
    from_leader(lambda: own.append(action()))
    result = own[0] if own else action()
    if count() > 1:  # Another node may have had to download for itself.
        dist.all_gather_object([None] * count(), None, _patient(dist.group.WORLD))
    return result
