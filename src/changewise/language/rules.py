"""Captions and questions written by rule from masks, for datasets that have no text.

`subject` names the change as a mass noun: "flooding", "new construction", "change".
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random
from statistics import median_low

from changewise.language.facts import NONE, MaskFacts
from changewise.language.phrases import amount_phrase, place_phrase, sentence
from changewise.records import Caption, Question

CAPTIONS_PER_PAIR = 4
#: A place is asked about only if its changed share is clearly above or below these.
_PRESENT, _ABSENT = 0.05, 0.002

_CAPTIONS = (
    "{subject} covers {amount} of the scene, and is heaviest in the {place}.",
    "{amount} of the area shows {subject}, especially in the {place}.",
    "the later image shows {subject} over {amount} of the ground, mainly in the {place}.",
    "{subject} is concentrated in the {place} and affects {amount} of the scene.",
    "between the two dates, {subject} has reached {amount} of the area, chiefly in the {place}.",
    "there is {subject} in the {place}, and overall it takes up {amount} of the image.",
)
_UNCHANGED_CAPTIONS = (
    "there is no {subject} in the scene.",
    "no {subject} can be seen between the two dates.",
    "nothing has changed between the two images.",
    "the scene looks the same on both dates.",
)
_QUESTIONS = {
    "anywhere": (
        "is there any {subject} in the scene?",
        "does the later image show any {subject}?",
        "can any {subject} be seen between the two dates?",
    ),
    "existence": (
        "is there any {subject} in the {place}?",
        "does the {place} of the scene show {subject}?",
        "has {subject} reached the {place}?",
        "can {subject} be seen in the {place} of the image?",
    ),
    "location": (
        "where is the {subject} concentrated?",
        "where is the {subject} heaviest?",
        "which part of the scene has the most {subject}?",
        "where is the change?",
    ),
    "magnitude": (
        "how much of the scene shows {subject}?",
        "how extensive is the {subject}?",
        "what share of the area is affected by {subject}?",
        "how much has changed?",
    ),
    "count": (
        "how many main regions of {subject} are there?",
        "how many separate major patches does the {subject} form?",
        "into how many main areas does the {subject} fall?",
    ),
    "comparison": (
        "which side has more {subject}, the {one} or the {other}?",
        "which half shows more {subject}, the {one} half or the {other} half?",
        "which half has changed more, the {one} or the {other}?",
    ),
}
_ANSWERS = {
    "yes": ("yes.", "yes, there is {subject}.", "yes, {subject} is visible."),
    "no": ("no.", "no, there is none.", "no, no {subject} is visible."),
    NONE: ("there is no {subject}.", "nothing has changed."),
    "location": ("in the {place}.", "mainly in the {place}.", "it is heaviest in the {place}."),
    "magnitude": ("{amount} of the scene.", "it covers {amount} of the area."),
    "count": ("{count}.", "{count} main {regions}.", "it forms {count} main {regions}."),
    "comparison": ("the {side} half.", "the {side} half has more."),
}


@dataclass(frozen=True)
class _Candidate:
    """A question, with what it is `about` and the `value` of its answer, for balancing."""

    question: Question
    about: str
    value: str


def write_captions(pair_id: str, facts: MaskFacts, subject: str) -> tuple[Caption, ...]:
    rng = Random(f"captions {pair_id}")
    templates = rng.sample(_CAPTIONS if facts.changed else _UNCHANGED_CAPTIONS, CAPTIONS_PER_PAIR)
    return tuple(
        Caption(sentence(template.format(subject=subject, **_wordings(facts, rng))), "rule")
        for template in templates
    )


def write_questions(
    facts: Mapping[str, MaskFacts], subject: str
) -> dict[str, tuple[Question, ...]]:
    """Questions for each pair of one split, thinned so that no answer is a good guess.

    Within a topic, no answer stays more common than the median answer. A topic with a single
    answer, such as whether anything changed in a set where something always did, is dropped.
    """
    candidates = {key: list(_candidates(key, found, subject)) for key, found in facts.items()}
    topics: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for candidate in (candidate for found in candidates.values() for candidate in found):
        topics[candidate.about][candidate.value].append(candidate.question.id)
    kept: set[str] = set()
    for about, answers in topics.items():
        quota = median_low(map(len, answers.values())) if len(answers) > 1 else 0
        for value, ids in answers.items():
            kept.update(Random(f"{about} {value}").sample(sorted(ids), min(quota, len(ids))))
    return {
        key: tuple(candidate.question for candidate in found if candidate.question.id in kept)
        for key, found in candidates.items()
    }


def write_answer(form: str, value: str, facts: MaskFacts, subject: str) -> str:
    """The plainest wording of an answer, which fits any question of its form."""
    template = (_ANSWERS.get(value) or _ANSWERS[form])[0]
    return sentence(template.format(subject=subject, side=value, **_wordings(facts, Random(0))))


def _wordings(facts: MaskFacts, rng: Random) -> dict[str, str]:
    if not facts.changed:
        return {}
    return {
        "place": place_phrase(facts.place, rng),
        "amount": amount_phrase(facts.amount, rng),
        "count": facts.count,
        "regions": "region" if facts.count == "one" else "regions",
    }


def _candidates(pair_id: str, facts: MaskFacts, subject: str) -> Iterator[_Candidate]:
    rng = Random(f"questions {pair_id}")

    def ask(form: str, value: str, topic: str = "", **words: str) -> _Candidate:
        words = {"subject": subject, **_wordings(facts, rng), **words}
        question = sentence(rng.choice(_QUESTIONS[form]).format(**words))
        answer = sentence(rng.choice(_ANSWERS.get(value) or _ANSWERS[form]).format(**words))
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
    present = [place for place, share in facts.cells.items() if share >= _PRESENT]
    absent = [place for place, share in facts.cells.items() if share <= _ABSENT]
    for value, places in (("yes", present), ("no", absent)):
        if places:
            place = rng.choice(places)
            yield ask("existence", value, place, place=place_phrase(place, rng))
    for sides in (("left", "right"), ("top", "bottom")):
        if side := facts.heavier(*sides):
            one, other = rng.sample(sides, 2)
            yield ask("comparison", side, " ".join(sides), one=one, other=other, side=side)
