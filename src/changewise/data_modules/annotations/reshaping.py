"""Turning numbered keys and parallel lists into one object a text."""

from collections import defaultdict
from typing import Any

from changewise.data_modules.annotations.documents import BadRecord
from changewise.data_modules.annotations.fields import TEXT_ROLES, Key, Record, Status, infer_key


def split_numbered(record: Record) -> tuple[Record, list[dict[str, Any]]]:
    """Take caption_1, score_1, q2, a2 and the like out, into an object for each number."""
    rest, rows = dict(record), defaultdict[str, dict[str, Any]](dict)
    if any(key.number and key.role in TEXT_ROLES for key in record):
        for key in record:
            if key.number and (key.role in TEXT_ROLES or _describes_texts(key)):
                rows[key.number][key.base] = rest.pop(key)
    return rest, list(rows.values())


def zip_parallel(record: Record) -> Record:
    """Move lists of answers, types, scores and flags into the list of texts they run beside."""
    lists = {key: value for key, value in record.items() if isinstance(value, list)}
    zipped = dict(record)
    for key in filter(_describes_texts, lists):
        owner = _owner(key, lists)
        cells = lists[key]
        if owner and not cells and key.role == "group" and key.status == Status.KEPT:
            cells = [False] * len(lists[owner])  # `selected: []` keeps none.
        if owner and _runs_beside(key, cells, owner, len(lists[owner])):
            name = "text" if owner.role == "group" else owner.name
            rows = (text if isinstance(text, dict) else {name: text} for text in zipped[owner])
            del zipped[key]
            zipped[owner] = [row | {key.name: cell} for row, cell in zip(rows, cells, strict=True)]
    return zipped


def holds_texts(values: Any) -> bool:
    """Whether a judge's list repeats the texts, and so need not be in their order."""
    first = values[0] if isinstance(values, list) and values else None
    return isinstance(first, dict) and any(
        infer_key(name).role in TEXT_ROLES and isinstance(value, str)
        for name, value in first.items()
    )


def _describes_texts(key: Key) -> bool:
    return key.role in ("answer", "type", "score") or key.is_flag


def _owner(key: Key, lists: Record) -> Key | None:
    """The texts that `key` describes: those of its task and length, and the nearest above it."""
    order = list(lists)
    place = order.index(key)
    nearest_first = [*reversed(order[:place]), *order[place + 1 :]]
    task = "qa" if key.role in ("answer", "type") else key.task
    owners = [
        other
        for other in nearest_first
        if other.role in TEXT_ROLES or (other.role == "group" and other.status == Status.CANDIDATE)
        if task is None or TEXT_ROLES.get(other.role, other.task) in (task, None)
    ]
    return max(owners, key=lambda other: len(lists[other]) == len(lists[key]), default=None)


def _runs_beside(key: Key, values: list[Any], owner: Key, count: int) -> bool:
    """Whether there is one value for each text. `kept` or `judge` may also list the texts."""
    if key.role != "answer" and (not values or holds_texts(values)):
        return False
    if key.role == "group":
        if not all(isinstance(value, int) for value in values):
            return False
        if key.words[-1] in ("index", "indice", "idx", "id") or not set(values) <= {0, 1}:
            raise BadRecord(
                f"{key.name}={values} may be counted from 0 or from 1. Give true or false for "
                "each text, or select by score alone with 'data.fields.keep=[]'"
            )
    if len(values) != count and key.role != "type":
        raise BadRecord(
            f"{count} {owner.name} stand beside {len(values)} {key.name}. Make them equal, or "
            f"set data.fields.{'keep' if key.is_flag else key.role} to the right key or to []"
        )
    return len(values) == count
