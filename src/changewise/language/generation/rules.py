"""For a dataset with no text, rules write captions and questions from the masks.

`subject` names the change as an uncountable noun: "flooding", "new construction", "change".

Each pair gets four captions, and questions on whether, where, how much, how many regions and which
side. Some questions are dropped, until no answer on a topic is more common than the median answer.
If every pair has change, training still asks whether anything changed, because augmentation
supplies unchanged pairs. Tiles that are more than a tenth unlabelled get no text.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from random import Random
from statistics import median_low
from typing import NamedTuple

from changewise.language.facts import NONE, MaskFacts
from changewise.language.generation import phrases
from changewise.language.generation.phrases import (
    ANSWERS,
    CAPTIONS,
    QUESTIONS,
    UNCHANGED_CAPTIONS,
    sentence,
)
from changewise.records import Caption, Question

CAPTIONS_PER_PAIR = 4
#: A place is asked about only if its changed share is clearly above or below these.
PRESENT, ABSENT = 0.05, 0.002


class _Candidate(NamedTuple):
    """A question, with what it is `about` and the `value` of its answer, for balancing."""

    question: Question
    about: str
    value: str


def write_captions(pair_id: str, facts: MaskFacts, subject: str) -> tuple[Caption, ...]:
    rng = Random(f"captions {pair_id}")
    templates = rng.sample(CAPTIONS if facts.changed else UNCHANGED_CAPTIONS, CAPTIONS_PER_PAIR)
    return tuple(
        Caption(sentence(template.format(subject=subject, **_wordings(facts, rng))), "rule")
        for template in templates
    )


def write_questions(
    facts: Mapping[str, MaskFacts], subject: str, with_negatives: bool = False
) -> dict[str, tuple[Question, ...]]:
    """Questions for each pair of one split, thinned so that no answer is a good guess.

    Within a topic, no answer stays more common than the median answer. A topic with a single
    answer, such as whether anything changed in a set where something always did, is dropped.
    `with_negatives` keeps some of that one, since augmentation supplies its other answer.
    """
    candidates = {key: list(_candidates(key, found, subject)) for key, found in facts.items()}
    topics: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for candidate in chain.from_iterable(candidates.values()):
        topics[candidate.about][candidate.value].append(candidate.question.id)
    kept: set[str] = set()
    for about, answers in topics.items():
        quota = median_low(map(len, answers.values())) if len(answers) > 1 else 0
        if with_negatives and about == "anywhere" and not quota:
            quota = len(facts) // 3
        for value, ids in answers.items():
            kept.update(Random(f"{about} {value}").sample(sorted(ids), min(quota, len(ids))))
    return {
        key: tuple(candidate.question for candidate in found if candidate.question.id in kept)
        for key, found in candidates.items()
    }


def write_answer(
    form: str, value: str, facts: MaskFacts, subject: str, rng: Random | None = None
) -> str:
    """Any wording of an answer or, with no `rng`, the plainest, which fits any question."""
    templates = ANSWERS.get(value) or ANSWERS[form]
    template = rng.choice(templates) if rng else templates[0]
    words = _wordings(facts, rng or Random(0))
    return sentence(template.format(subject=subject, side=value, **words))


def deny_change(
    captions: Sequence[Caption], questions: Sequence[Question], rng: Random
) -> tuple[tuple[Caption, ...], tuple[Question, ...]]:
    """Rewrite text that rules wrote for a pair with no change. The questions stay as they are."""

    def denial(templates: Sequence[str]) -> str:
        return sentence(rng.choice([text for text in templates if "{" not in text]))

    return (
        tuple(replace(caption, text=denial(UNCHANGED_CAPTIONS)) for caption in captions),
        tuple(
            replace(q, answer=denial(ANSWERS["no" if q.kind == "existence" else NONE]))
            for q in questions
        ),
    )


def _wordings(facts: MaskFacts, rng: Random) -> dict[str, str]:
    if not facts.changed:
        return {}
    return {
        "place": phrases.place_phrase(facts.place, rng),
        "amount": phrases.amount_phrase(facts.amount, rng),
        "count": facts.count,
        "regions": "region" if facts.count == "one" else "regions",
    }


def _candidates(pair_id: str, facts: MaskFacts, subject: str) -> Iterator[_Candidate]:
    rng = Random(f"questions {pair_id}")

    def ask(form: str, value: str, topic: str = "", **words: str) -> _Candidate:
        words = {"subject": subject, **_wordings(facts, rng), **words}
        question = sentence(rng.choice(QUESTIONS[form]).format(**words))
        answer = sentence(rng.choice(ANSWERS.get(value) or ANSWERS[form]).format(**words))
        kind = "existence" if form == "anywhere" else form
        about = f"{form} {topic}".strip().replace(" ", "-")
        return _Candidate(
            Question(f"{pair_id}/{about}", question, answer, kind, "rule"), about, value
        )

    yield ask("anywhere", "yes" if facts.changed else "no")
    yield ask("magnitude", facts.amount)
    yield ask("count", facts.count)
    if len(facts.main_places()) == 1:
        yield ask("location", facts.place)
    present = [place for place, share in facts.cells.items() if share >= PRESENT]
    absent = [place for place, share in facts.cells.items() if share <= ABSENT]
    for value, places in (("yes", present), ("no", absent)):
        if places:
            place = rng.choice(places)
            yield ask("existence", value, place, place=phrases.place_phrase(place, rng))
    for sides in (("left", "right"), ("top", "bottom")):
        if side := facts.heavier(*sides):
            one, other = rng.sample(sides, 2)
            yield ask("comparison", side, " ".join(sides), one=one, other=other, side=side)
