"""Questions of JL1's eight types, in about its proportions, with answers true of the pixels."""

from collections.abc import Callable

from changewise.data_modules.generated.plan import UNCHANGED_SHARE, Cover, Kind
from changewise.data_modules.generated.wording import COVERS, KINDS, NO_CHANGE_LABEL, Writer
from changewise.language.generation.phrases import place_phrase

#: A question and its answer, or None where the scene allows no clear answer.
Exchange = tuple[str, str] | None

_LABEL_SHARE = 2 / 3
# Few pairs are unchanged, so changed ones are asked about any change that much less often.
_ANY_IF_UNCHANGED = 0.7
_ANY_IF_CHANGED = _ANY_IF_UNCHANGED * UNCHANGED_SHARE / (1 - UNCHANGED_SHARE)
# Unchanged pairs always answer "no", which changed pairs make up for.
_YES_IF_CHANGED = 0.53


def write_questions(writer: Writer) -> list[dict[str, str]]:
    """Four or five questions, each of a different type."""
    rng = writer.rng
    wanted = rng.choice((4, 5))
    # Sorting by exponential waiting times is a weighted draw without replacement.
    waits = [(rng.expovariate(weight), name, ask) for name, (ask, weight) in _TYPES.items()]
    questions: list[dict[str, str]] = []
    for _, name, ask in sorted(waits):
        if len(questions) < wanted and (exchange := ask(writer)):
            questions.append({"question": exchange[0], "answer": exchange[1], "type": name})
    return questions


def _existence(writer: Writer) -> Exchange:
    """Drawn so that each wording is answered "yes" about half the time."""
    rng = writer.rng
    if rng.random() < (_ANY_IF_CHANGED if writer.plan.kind else _ANY_IF_UNCHANGED):
        return _any_change(writer)
    yes = writer.plan.kind is not None and rng.random() < _YES_IF_CHANGED
    # Where every place has changed none could be denied, so a "yes" would tip the balance.
    if rng.random() < 0.4 and 0 in writer.facts.cells.values():
        return _in_place(writer, yes)
    return _of_kind(writer, yes)


def _any_change(writer: Writer) -> Exchange:
    question = writer.write(
        "Has the land cover changed anywhere {between}?",
        "Is there any real change on the ground {between}?",
        "Does {later} show any change in land cover?",
    )
    if writer.plan.kind:
        return question, writer.write("Yes, {event}, {mainly} in the {place}, while {rest}.")
    return question, _denial(writer)


def _of_kind(writer: Writer, yes: bool) -> Exchange:
    actual = writer.plan.kind
    others = [kind for kind in Kind if kind is not actual]
    asked = writer.rng.choice(KINDS[actual if yes and actual else writer.rng.choice(others)].asked)
    question = writer.write("{asked} {between}?", "{asked} anywhere in this {scene}?", asked=asked)
    if not actual:
        return question, _denial(writer)
    if yes:
        return question, writer.write(
            "Yes, {event}, {mainly} in the {place}, where {earlier} shows {old}.",
            "Yes, {event} {between}, and this can be seen {mainly} in the {place}.",
        )
    return question, writer.write(
        "No, instead {event} {between}, and that is the only change in land cover.",
        "No, the only change is {noun}, which can be seen {mainly} in the {place}.",
    )


def _in_place(writer: Writer, yes: bool) -> Exchange:
    facts, rng = writer.facts, writer.rng
    untouched = [place for place, share in facts.cells.items() if share == 0]
    asked = place_phrase(facts.place if yes else rng.choice(untouched), rng)
    question = writer.write(
        "Has the land cover changed in the {asked} {between}?",
        "Is there any real change in the {asked}?",
        "Does {later} show any change in the {asked}?",
        asked=asked,
    )
    if not facts.changed:
        return question, _denial(writer)
    if yes:
        return question, writer.write(
            "Yes, {event} there, so that {later} shows {new} in place of {old}.",
            "Yes, {event} in the {asked}, where {earlier} still shows {old}.",
            asked=asked,
        )
    return question, writer.write(
        "No, the land cover there stays as it was, but {event} elsewhere in the {scene}.",
        "No, the change lies {mainly} in the {place} instead, where {event} {between}.",
    )


def _denial(writer: Writer) -> str:
    return writer.write(
        "No, nothing has changed on the ground, and the two images differ only in {conditions}.",
        "No, the land cover is the same on both dates, although {conditions} alter its look.",
    )


def _location(writer: Writer) -> Exchange:
    question = writer.write(
        "Where in the {scene} is the main change {between}?",
        "Where has the land cover changed the most {between}?",
        "In which part of the {scene} is the change concentrated?",
    )
    if not writer.plan.kind:
        answer = writer.write(
            "Nowhere, as the land cover is the same on both dates and only {conditions} differ."
        )
        # Asked every time, "nowhere" would be a commoner answer than any one place.
        return (question, answer) if writer.rng.random() < 0.5 else None
    if len(writer.facts.main_places()) > 1:
        return None
    return question, writer.write(
        "In the {place}, where {event} and {later} now shows {new}.",
        "Mainly in the {place}, where {event} {between}, while {rest}.",
        "The {place} holds the main change, with {old} giving way to {new} {between}.",
    )


def _description(writer: Writer) -> Exchange:
    kind = writer.plan.kind
    if writer.rng.random() < _LABEL_SHARE:
        question = writer.write(
            "In a few words, what has changed {between}?",
            "What kind of change does this pair show? Answer briefly.",
            "What type of change took place here, in two words?",
        )
        return question, KINDS[kind].label if kind else NO_CHANGE_LABEL
    question = writer.write(
        "What has happened to the land in this {scene} {between}?",
        "Describe how the land cover has changed {between}.",
    )
    if not kind:
        return question, _unchanged(writer, "Nothing has changed")
    return question, writer.write(
        "{event}, {mainly} in the {place}, so that {old} has become {new} over {amount} of the "
        "{scene}.",
        "{event} over {amount} of the {scene}, {mainly} in the {place}, while {rest}.",
    )


def _magnitude(writer: Writer) -> Exchange:
    question = writer.write(
        "How much of the {scene} has changed {between}?",
        "How extensive is the change in land cover {between}?",
        "What share of the {scene} is affected by the change?",
    )
    if not writer.plan.kind:
        return question, _unchanged(writer, "None of it has changed")
    return question, writer.write(
        "{amount} of the {scene} has changed, as {event}, {mainly} in the {place}.",
        "{amount} of the {scene} is affected by {noun}, while {rest}.",
        "{amount} of the {scene} has turned from {old} into {new} {between}.",
    )


def _comparison(writer: Writer) -> Exchange:
    rng = writer.rng
    one, other = rng.sample(rng.choice((("left", "right"), ("top", "bottom"))), 2)
    question = writer.write(
        "Which half has changed more, the {one} half or the {other} half?",
        "Which side shows more change, the {one} half or the {other} half?",
        one=one,
        other=other,
    )
    if not writer.plan.kind:
        return question, _unchanged(writer, "Neither half has changed")
    if not (heavy := writer.facts.heavier(one, other)):
        return None
    return question, writer.write(
        "The {heavy} half has changed more than the {light} half, because {event} there.",
        "The {heavy} half shows more change, since more {old} has become {new} there {between}.",
        heavy=heavy,
        light=other if heavy == one else one,
    )


def _temporal(writer: Writer) -> Exchange:
    kind, rng = writer.plan.kind, writer.rng
    subject = kind.subject if kind else rng.choice((Cover.TREES, Cover.BUILDINGS, Cover.WATER))
    cover = rng.choice(COVERS[subject])
    question = writer.write(
        "Which of the two images shows more {cover}, and why?",
        "On which of the two dates is there more {cover}?",
        cover=cover,
    )
    if not kind:
        return question, _unchanged(writer, "Neither image shows more")
    return question, writer.write(
        "The {date} image shows more {cover}, because {event} {between}.",
        "The {date} date has more {cover}, since {event}, {mainly} in the {place}.",
        date="later" if kind.grows else "earlier",
        cover=cover,
    )


def _causation(writer: Writer) -> Exchange:
    question = writer.write(
        "What is the most likely cause of the differences {between}?",
        "Why does {later} look different from {earlier}?",
    )
    if not writer.plan.kind:
        return question, writer.write(
            "{conditions} explain the differences, because the land cover itself is the same on "
            "both of the dates."
        )
    return question, writer.write(
        "{cause} is the likely cause, since {event} {between}, {mainly} in the {place}.",
        "Probably {cause}, because {event} and {later} shows {new} in place of {old}.",
    )


def _detail(writer: Writer) -> Exchange:
    if not writer.plan.kind:
        return _season(writer)
    if writer.rng.random() < 0.5:
        return writer.write("What does the changed ground look like in {later}?"), writer.write(
            "It is {look}, because {event} where {earlier} shows {old}.",
            "It now looks {look}, as {old} has given way to {new} {between}.",
        )
    return writer.write("What shape does the changed ground have in this {scene}?"), writer.write(
        "It has {form}, and marks where {event} {between}.",
        "It has {form}, inside which {old} has been replaced by {new}.",
    )


def _season(writer: Writer) -> Exchange:
    before, after = writer.plan.greenness
    if abs(after - before) < 0.4:
        return None
    return writer.write("How does the colour of the fields differ {between}?"), writer.write(
        "They are {tone} in {later}, which reflects the season and not a change in land cover.",
        tone="greener" if after > before else "browner",
    )


def _unchanged(writer: Writer, opening: str) -> str:
    return writer.write(
        "{opening}, because the land cover is the same on both dates and only {conditions} differ.",
        "{opening}, as the two images show the same ground despite different {conditions}.",
        opening=opening,
    )


# A pair gets a type once at most, so common types need more than their share of the weight.
_TYPES: dict[str, tuple[Callable[[Writer], Exchange], float]] = {
    "existence": (_existence, 14),
    "location": (_location, 14),
    "description": (_description, 4.6),
    "magnitude": (_magnitude, 3.1),
    "comparison": (_comparison, 2.0),
    "temporal": (_temporal, 1.1),
    "causation": (_causation, 1.1),
    "detail": (_detail, 1.2),
}
