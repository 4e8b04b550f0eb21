"""The two controls are the most common training text, and another pair's images.

Their keys end in `_majority` and `_shuffled`. In a tiled scene, the shuffled control shows another
tile. Further probes test whether the text and the mask agree with the images:

- `caption/true_mask/whether`, `where`, `how_much`, `both`: claims that match the true mask.
  `caption/own_mask/...` uses the model's own mask. `qa/true_mask/...` and `qa/own_mask/...` do the
  same for rule-generated questions.
- `mask/identical/marked`, `mask/identical/false_alarms`: with the first date shown twice, in one
  view, the pixels that are marked and the masks with 1% or more marked.
  `caption/identical/false_alarms` counts the captions that then report change.

A place is a cell of a 3 x 3 grid, and matches if it has four fifths as much change as the busiest
cell. Captions get `where`, `how_much` and `both` only if 95% of the changed pairs' references are
right on both. People seldom write in those terms, so a model that writes like them would lose to a
constant "no change".
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from random import Random
from typing import Protocol

from changewise.language.claims import asked_for, check_for
from changewise.metrics.results import Said
from changewise.metrics.text import text_scores
from changewise.records import Caption, Question

#: A tie between captions is settled among this many of them, on this many pairs.
_TIE_CAPTIONS, _TIE_PAIRS = 8, 200
FITTED_HERE = "With no training split, the majority control is fitted on the pairs that are scored."


class Asked(Protocol):
    @property
    def questions(self) -> Sequence[Question]: ...


class Labelled(Asked, Protocol):
    @property
    def captions(self) -> Sequence[Caption]: ...


def derangement(count: int) -> list[int]:
    """A fixed random order in which, given two or more, nothing stays in its place."""
    cycle = Random(0).sample(range(count), count)
    following = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return [following[i] for i in range(count)]


class Majority:
    """The commonest caption, and for each sort of question the commonest claim."""

    def __init__(self, pairs: Sequence[Labelled]) -> None:
        self.caption = _commonest_caption(
            [[c.text for c in p.captions] for p in pairs if p.captions]
        )
        # Counting claims, not sentences, pools the many wordings of one answer.
        claims: dict[object, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for question in (question for pair in pairs for question in pair.questions):
            check = check_for(question)
            claim = check.expected if check else question.answer
            for sort in (_sort_of(question), question.kind):
                claims[sort][claim].append(question.answer)
        self.answers: dict[object, str] = {}
        for sort, found in claims.items():
            claim = _commonest({claim: len(wordings) for claim, wordings in found.items()})[0]
            self.answers[sort] = _commonest(Counter(found[claim]))[0]

    def said(self, pair: Asked) -> Said:
        known = self.answers
        answers = [known.get(_sort_of(q)) or known.get(q.kind, "") for q in pair.questions]
        return Said(self.caption, answers)


def _sort_of(question: Question) -> object:
    """A question's kind, form and named options. Its answer plays no part: the control is blind."""
    # Without its options, "left or right?" would be answered "top" half of the time.
    words = set(question.text.lower().replace("?", " ").replace(",", " ").split())
    options = frozenset(words & {"left", "right", "top", "bottom"} if "or" in words else ())
    return question.kind, tuple(asked_for(question)), options


def _commonest(counts: Mapping[str, int]) -> list[str]:
    most = max(counts.values())
    return sorted(text for text, count in counts.items() if count == most)


def _commonest_caption(references: list[list[str]]) -> str:
    """Of equally common ones, the best on train: LEVIR-CC's five differ by 19 points of BLEU-4."""
    if not references:
        return ""
    tied = _commonest(Counter(text for texts in references for text in texts))
    sample = Random(0).sample(sorted(references), min(len(references), _TIE_PAIRS))
    candidates = Random(0).sample(tied, min(len(tied), _TIE_CAPTIONS))
    return max(candidates, key=lambda text: text_scores([text] * len(sample), sample)["bleu4"] or 0)
