"""The closed questions about a region, and their balance over a split.

They are composed from the finding, so their answers are right whenever it is. Changed and
unchanged regions get the same wordings, so only the images tell them apart.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

from changewise.language.generation.phrases import place_phrase, sentence
from changewise.tools.annotation.texts import LETTERS, Event, Finding, Outcome, Text, digest

#: How far yes may run ahead of no, or no of yes, among a split's questions on one matter.
_LEAD = 2
_WHETHER: dict[Event, tuple[str, ...]] = {
    "appeared": (
        "has any new {thing} appeared in the {place}?",
        "does the later image show any new {thing} in the {place}?",
        "has the {place} of the scene gained any {thing}?",
    ),
    "disappeared": (
        "has any {thing} disappeared from the {place}?",
        "is any {thing} in the {place} gone by the later date?",
        "has the {place} of the scene lost any {thing}?",
    ),
    "altered": (
        "has any {thing} in the {place} been altered?",
        "is any {thing} in the {place} still there, but changed?",
    ),
}
_WHICH = (
    "what happened in the {place}?",
    "which is true of the {place} of the scene?",
    "how does the {place} differ between the two dates?",
)
_STATEMENTS: dict[Event, str] = {
    "appeared": "{thing} appeared",
    "disappeared": "{thing} disappeared",
    "altered": "{thing} was altered",
    "unchanged": "no {thing} changed",
}


def statement(thing: str, event: Event) -> str:
    return sentence(_STATEMENTS[event].format(thing=thing)) + "."


def closed_questions(finding: Finding, asked: Event, blank: Text) -> list[Text]:
    """Whether `asked` happened, and a choice whose options `balanced` puts in order."""
    assert finding.thing
    assert finding.event
    rng = Random(finding.id)
    whether, which = (
        sentence(
            rng.choice(own).format(thing=finding.thing, place=place_phrase(finding.place, rng))
        )
        for own in (_WHETHER[asked], _WHICH)
    )
    yes_no = {
        "id": f"{finding.id}/yes_no",
        "kind": "existence",
        "text": whether,
        "answer": "Yes." if asked == finding.event else "No.",
        "topic": f"{finding.thing} {asked}",
    }
    choice = {
        "id": f"{finding.id}/choice",
        "kind": "choice",
        "text": which,
        "answer": statement(finding.thing, finding.event),
        "options": [statement(finding.thing, event) for event in _STATEMENTS],
    }
    source = {"model": finding.judge or finding.screener}
    return [blank.model_copy(update=own | source) for own in (yes_no, choice)]


def balanced(outcomes: Sequence[tuple[str, Outcome]]) -> Iterator[Text]:
    """Letter the options and thin the yes/no questions. Other texts pass through.

    Pairs are taken in the job's order, so a text stays as it is when a finished job is extended.
    """
    counts: Counter[tuple[str | None, ...]] = Counter()
    for split, outcome in outcomes:
        for text in outcome.texts:
            if text.options:
                right = text.answer
                letter = min(
                    (counts[split, x], counts[split, right, x], digest([text.id, x]), x)
                    for x in LETTERS
                )[-1]
                counts.update([(split, letter), (split, right, letter)])
                text = _lettered(text, letter)
            elif text.topic:
                step = 1 if text.answer == "Yes." else -1
                is_within = abs(counts[split, text.topic] + step) <= _LEAD
                counts[split, text.topic] += step * is_within
                text = text.after("balance", None if is_within else "answer too common")
            yield text


def _lettered(text: Text, letter: str) -> Text:
    options = sorted(set(text.options) - {text.answer}, key=lambda o: digest([text.id, o]))
    options.insert(LETTERS.index(letter), text.answer or "")
    listed = (f"{x}) {option}" for x, option in zip(LETTERS, options, strict=True))
    wording = " ".join([text.text, *listed])
    return text.model_copy(update={"text": wording, "answer": letter, "options": options})
