"""The blind controls: the commonest training text, and another pair's images."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random
from typing import Protocol

from changewise.language.claims import check_for
from changewise.metrics.results import Said
from changewise.records import Caption, Question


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
        captions = Counter(caption.text for pair in pairs for caption in pair.captions)
        self.caption = captions.most_common(1)[0][0] if captions else ""
        # Counting claims, not sentences, pools the many wordings of one answer.
        claims: dict[object, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for question in (question for pair in pairs for question in pair.questions):
            sort, claim = _sort_and_claim(question)
            claims[sort][claim].append(question.answer)
        self.answers: dict[object, str] = {}
        for sort, found in claims.items():
            wordings = max(found.values(), key=len)
            self.answers[sort] = Counter(wordings).most_common(1)[0][0]

    def said(self, pair: Asked) -> Said:
        answers = [self.answers.get(_sort_and_claim(q)[0], "") for q in pair.questions]
        return Said(self.caption, answers)


def _sort_and_claim(question: Question) -> tuple[object, str]:
    """A question's kind, form of answer and named options; and what its answer claims."""
    check = check_for(question)
    if check is None:
        return (question.kind, None), question.answer
    # Without its options, "left or right?" would be answered "top" half of the time.
    words = set(question.text.lower().replace("?", " ").replace(",", " ").split())
    options = frozenset(words & {"left", "right", "top", "bottom"} if "or" in words else ())
    return (question.kind, check.read, options), check.expected
