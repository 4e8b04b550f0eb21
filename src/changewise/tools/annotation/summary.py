"""A job's summary has these keys.

- `captions`, `questions`, `regions`: `made`, `kept`, `stages` and `reasons`. Texts also have
  `scores`, which are mean marks rounded down, and `words`.
- `answer_words`, `question_types`, `answer_letters`, `text_origins`: of the kept texts.
- `review`: `decisions`, `agreement`, `kappa` and the four counts of the agreement table.
- `pairs`, `splits`, `skipped`, `unfinished`: counts of pairs.
- `train_command`: the command that trains on the result.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from changewise.data_modules.checks.statistics import describe_words
from changewise.records import Question
from changewise.tools.annotation.texts import Finding, Text, Vetted

_STAGES = ("filters", "reply", "rules", "screening", "judge", "balance")


def summarise(texts: Sequence[Text], regions: Sequence[Finding]) -> dict[str, Any]:
    captions = [text for text in texts if text.answer is None]
    questions = [text for text in texts if text.answer is not None]
    kept = [text.record() for text in texts if text.verdict == "kept"]
    asked = [record for record in kept if isinstance(record, Question)]
    changed = [region for region in regions if region.area]
    return {
        "captions": _texts(captions),
        "questions": _texts(questions),
        "regions": {**_funnel(changed), "kept": sum(region.passed for region in changed)},
        "answer_words": describe_words([question.answer for question in asked]),
        "question_types": _tally(question.kind for question in asked),
        "answer_letters": _tally(q.answer for q in asked if q.kind == "choice"),
        "text_origins": _tally(record.origin for record in kept),
        "review": agreement([text for text in texts if text.review]),
    }


def agreement(reviewed: Sequence[Text]) -> dict[str, Any]:
    """The judge against the person. A text that needed an edit did not pass as it was written."""
    actions = [(text, text.review.action) for text in reviewed if text.review]
    table = Counter((t.stages["judge"], action == "accept") for t, action in actions if t.scores)
    total, same = table.total(), table[True, True] + table[False, False]
    by_judge, by_person = (sum(n for key, n in table.items() if key[i]) for i in (0, 1))
    by_chance = by_judge * by_person + (total - by_judge) * (total - by_person)
    return {
        "decisions": _tally(action for _, action in actions),
        "judged": total,
        "both_passed": table[True, True],
        "only_judge_passed": table[True, False],
        "only_person_passed": table[False, True],
        "neither_passed": table[False, False],
        "agreement": same / total if total else None,
        "kappa": (same * total - by_chance) / (total**2 - by_chance)
        if by_chance < total**2
        else None,
    }


def _texts(texts: Sequence[Text]) -> dict[str, Any]:
    kept = [text.record().text for text in texts if text.verdict == "kept"]
    scores = Counter(int(text.score) for text in texts if text.score)
    return {
        **_funnel(texts),
        "kept": len(kept),
        "scores": {str(mark): scores[mark] for mark in range(1, 11)} if scores else {},
        "words": describe_words(kept),
    }


def _funnel(items: Sequence[Vetted]) -> dict[str, Any]:
    verdicts = {s: [item.stages[s] for item in items if s in item.stages] for s in _STAGES}
    return {
        "made": len(items),
        "stages": {s: {"entered": len(v), "passed": sum(v)} for s, v in verdicts.items() if v},
        "reasons": _tally(item.reason for item in items if item.reason),
    }


def _tally(values: Iterable[str]) -> dict[str, int]:
    return dict(Counter(values).most_common())
