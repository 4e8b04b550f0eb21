"""Reading what a judge said of a text: a flag to keep it, or a score."""

import math
import re
from typing import Any

from changewise.data_modules.annotations.fields import Key, Standing, by_word, infer_key

_FLAGS = by_word(
    keep="true yes y 1 1.0 keep kept pass passed accept accepted approve approved selected "
    "retain retained valid",
    reject="false no n 0 0.0 reject rejected fail failed drop dropped discard discarded removed "
    "excluded invalid filtered_out",
    # These describe the job that wrote the text, and say nothing of its quality.
    silent="ok success succeeded done complete completed none null nan",
)
_SCORE = re.compile(r"\s*([+-]?\d*[.,]?\d+(?:[eE][+-]?\d\d?)?)\s*(?:/\s*\d+\s*)?")
_OVERALL = ("overall", "final", "average", "avg", "mean")
_PLAIN_SCORE = {"score", "rating", "judge", "quality", "caption", "qa"}
_NOT_CRITERIA = {"id", "index", "idx", "rank", "threshold", "total", "count", "time", "confidence"}


def is_flag(key: Key) -> bool:
    """Whether a scalar under this key, such as status, passed or is_rejected, is a verdict."""
    if key.role == "group":
        return key.standing in (Standing.KEPT, Standing.REJECTED) or key.words[-1] == "valid"
    return key.role == "keep"


def is_known_flag(value: Any) -> bool:
    return str(value).strip().lower() in _FLAGS or value == ""


def read_flag(key: Key, value: Any) -> bool | None:
    """Whether to keep the text, or None where the value does not say."""
    meaning = _FLAGS.get(str(value).strip().lower(), "silent")
    if meaning == "silent":
        return None
    return (meaning == "keep") != (key.standing == Standing.REJECTED)


def read_score(value: Any) -> float | None:
    """A number, or of several the overall one, or else their mean."""
    if isinstance(value, bool):
        return None
    if isinstance(value, int | float):
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        match = _SCORE.fullmatch(value)
        return float(match[1].replace(",", ".")) if match else None
    if isinstance(value, list):
        return _mean([score for item in value if (score := read_score(item)) is not None])
    return _score_of_criteria(value) if isinstance(value, dict) else None


def _score_of_criteria(judgement: dict[str, Any]) -> float | None:
    plain, criteria = [], []
    for name, value in judgement.items():
        key = infer_key(name)
        if is_flag(key) or not _NOT_CRITERIA.isdisjoint(key.words) or key.role == "aside":
            continue
        if (score := read_score(value)) is None:
            continue
        if any(word in _OVERALL for word in key.words):
            return score
        if _PLAIN_SCORE.issuperset(key.words):
            plain.append((isinstance(value, dict | list), score))
        criteria.append(score)
    if plain:
        return min(plain)[1]
    return _mean(criteria) if criteria else read_score(judgement.get("total_score"))


def _mean(scores: list[float]) -> float | None:
    return sum(scores) / len(scores) if scores else None
