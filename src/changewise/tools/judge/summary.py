"""The judge sees only the caption and the pair's first reference. Its keys start with `judge/`.

- `correctness`, `specificity`, `fluency`, `relevance`: marks from 1 to 10.
- `overall`: the judge's own overall mark, which is not the mean of those four.
- `reversibility`: the share of pairs, from 0 to 1, whose two captions tell of one change in
  opposite directions. The paper's scorer is unpublished, so here the judge says yes or no.
- `reversibility_changed`: the same, over the captions that report a change.
- `no_change_share`: the share of captions that report no change, read by rule.

A single run is greedy. With `--repeats`, the judge is sampled at temperature 1, and each score has
a `_std` over the runs. A pair costs one request in each repeat, and a second for its swapped
caption.

A reply is unreadable if it lacks a whole mark from 1 to 10, or holds two answers that disagree.
Leaving out pairs without marks could bias a score. So no score is given while there are any, unless
you add `--allow-missing`. Running the command again asks only for what failed.
"""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from changewise.files import write_json, write_text
from changewise.language.claims import is_english, read_whether
from changewise.tools.chat import Reply
from changewise.tools.judge.verdicts import Marks, Verdict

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
    in_english = is_english([verdict.caption for verdict in verdicts])
    claiming = [x.reversals for x in swapped if in_english and not _says_no_change(x.caption)]
    metrics: dict[str, float | None] = {}
    for criterion in Marks.model_fields:
        metrics |= _score(criterion, marks, criterion)
    metrics |= _score("reversibility", reversals, "reversed")
    metrics |= _score("reversibility_changed", claiming, "reversed")
    denials = [_says_no_change(verdict.caption) for verdict in verdicts]
    metrics["judge/no_change_share"] = fmean(denials) if denials and in_english else None
    return {
        "pairs": len(verdicts),
        "metrics": metrics,
        "replies": {"marks": _count(marks), "reversibility": _count(reversals)},
        "notes": _notes(verdicts),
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


def gaps(verdicts: Sequence[Verdict]) -> list[str]:
    replies: list[Reply[Any]] = [reply for verdict in verdicts for reply in verdict.marks]
    replies += [reply for verdict in verdicts for reply in verdict.reversals]
    return reply_gaps(replies, "judge")


def reply_gaps(replies: Sequence[Reply[Any]], role: str) -> list[str]:
    """A sentence on the unreadable replies and one on the failed requests, if there are any."""
    kinds = {"unreadable": "replies were unreadable", "failed": "requests failed"}
    return [
        f"{texts.total():,} of {len(replies):,} {what}, so the scores lack some of the {role}'s "
        f"work. The commonest: {texts.most_common(1)[0][0][:200]!r}."
        for status, what in kinds.items()
        if (texts := Counter(reply.text for reply in replies if reply.status == status))
    ]


def _notes(verdicts: Sequence[Verdict]) -> list[str]:
    notes, swapped = [], sum(verdict.swapped is not None for verdict in verdicts)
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
