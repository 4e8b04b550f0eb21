"""From verdicts to scores, with the counts and caveats that belong beside them."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from changewise.evaluation.judge.verdicts import Marks, Verdict
from changewise.files import write_json, write_text
from changewise.language.chat import Reply
from changewise.language.claims import read_whether

FORMAT_VERSION = 1
SUMMARY, VERDICTS, CAPTIONS = "judge.json", "verdicts.jsonl", "captions.jsonl"

_REVERSIBILITY = (
    "C3-Bench's reversibility scorer is unpublished, so this rate is changewise's own. Read it "
    'beside correctness: a model that always says "no change" is perfectly reversible.'
)


def summarise(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Marks run from 1 to 10 and rates from 0 to 1, as in the paper."""
    marks = [verdict.marks for verdict in verdicts]
    swapped = [verdict for verdict in verdicts if verdict.reversals]
    reversals = [verdict.reversals for verdict in swapped]
    claiming = [verdict.reversals for verdict in swapped if not _says_no_change(verdict.caption)]
    metrics: dict[str, float | None] = {}
    for criterion in Marks.model_fields:
        metrics |= _score(criterion, marks, criterion)
    metrics |= _score("reversibility", reversals, "reversed")
    metrics |= _score("reversibility_changed", claiming, "reversed")
    replies: list[Reply[Any]] = [reply for pair in marks for reply in pair]
    replies += [reply for pair in reversals for reply in pair]
    denials = [_says_no_change(verdict.caption) for verdict in verdicts]
    metrics["judge/no_change_share"] = fmean(denials) if denials else None
    return {
        "pairs": len(verdicts),
        "metrics": metrics,
        "replies": {"marks": _count(marks), "reversibility": _count(reversals)},
        "notes": _notes(replies, verdicts),
    }


def _says_no_change(caption: str) -> bool:
    return read_whether(caption) is False


def _score(name: str, pairs: Sequence[Sequence[Reply[Any]]], key: str) -> dict[str, float | None]:
    """The mean and deviation across repeats, of each repeat's mean over its readable replies."""
    runs = ([getattr(r.value, key) for r in run if r.value] for run in zip(*pairs, strict=True))
    means = [fmean(values) for values in runs if values]
    return {
        f"judge/{name}": fmean(means) if means else None,
        f"judge/{name}_std": stdev(means) if len(means) > 1 else None,
    }


def _count(pairs: Sequence[Sequence[Reply[Any]]]) -> dict[str, int]:
    counts = Counter(reply.status for pair in pairs for reply in pair)
    return {status: counts[status] for status in ("ok", "unreadable", "failed")}


def _notes(replies: Sequence[Reply[Any]], verdicts: Sequence[Verdict]) -> list[str]:
    notes, total = [], len(replies)
    if unreadable := sum(reply.status == "unreadable" for reply in replies):
        notes.append(f"{unreadable:,} of {total:,} replies were unreadable, and are in no score.")
    if failed := [reply.text for reply in replies if reply.status == "failed"]:
        notes.append(
            f"{len(failed):,} of {total:,} requests failed, and are in no score. Run again to ask "
            f"only those. The commonest cause: {Counter(failed).most_common(1)[0][0]}"
        )
    swapped = sum(verdict.swapped is not None for verdict in verdicts)
    if swapped < len(verdicts):
        notes.append(
            f"Reversibility needs a caption with the dates swapped, which {swapped:,} of "
            f"{len(verdicts):,} pairs have."
        )
    return [*notes, _REVERSIBILITY] if swapped else notes


def save(folder: Path, summary: dict[str, Any], verdicts: Sequence[Verdict]) -> None:
    """`verdicts.jsonl` has a first line that names the judge, then one line a pair."""
    lines = [{key: summary[key] for key in ("format_version", "judge")}, *map(_line, verdicts)]
    write_text(folder / VERDICTS, "".join(f"{json.dumps(line)}\n" for line in lines))
    write_json(folder / SUMMARY, summary)


def _line(verdict: Verdict) -> dict[str, Any]:
    replies = {"marks": map(_plain, verdict.marks), "reversals": map(_plain, verdict.reversals)}
    return vars(verdict) | {key: list(plain) for key, plain in replies.items()}


def _plain(reply: Reply[Any]) -> dict[str, Any]:
    return {"status": reply.status} | (dict(reply.value) if reply.value else {"text": reply.text})
