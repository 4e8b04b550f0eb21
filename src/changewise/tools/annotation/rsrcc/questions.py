"""The closed questions about a region.

They are composed from the finding, so their answers are right whenever it is. Changed and
unchanged regions get the same wordings, so only the images tell them apart.
"""

from random import Random

from changewise.language.phrases import place_phrase, sentence
from changewise.tools.annotation.rsrcc.regions import Event
from changewise.tools.annotation.texts import Finding, Text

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
    """Whether `asked` happened, and a choice whose options `balance` puts in order."""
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
    return [blank.model_copy(update=own) for own in (yes_no, choice)]
