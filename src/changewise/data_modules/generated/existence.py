"""Yes/no questions, drawn so that each wording is answered "yes" about half the time."""

from changewise.data_modules.generated.plan import UNCHANGED_SHARE, Kind
from changewise.data_modules.generated.wording import KINDS, Writer
from changewise.language.phrases import place_phrase

# Few pairs are unchanged, so changed ones are asked about any change that much less often.
_ANY_IF_UNCHANGED = 0.7
_ANY_IF_CHANGED = _ANY_IF_UNCHANGED * UNCHANGED_SHARE / (1 - UNCHANGED_SHARE)
# Unchanged pairs always answer "no", which changed pairs make up for.
_YES_IF_CHANGED = 0.53


def ask_existence(writer: Writer) -> tuple[str, str]:
    rng = writer.rng
    if rng.random() < (_ANY_IF_CHANGED if writer.plan.kind else _ANY_IF_UNCHANGED):
        return _any_change(writer)
    yes = writer.plan.kind is not None and rng.random() < _YES_IF_CHANGED
    # Where every place has changed none could be denied, so a "yes" would tip the balance.
    if rng.random() < 0.4 and 0 in writer.facts.cells.values():
        return _in_place(writer, yes)
    return _of_kind(writer, yes)


def _any_change(writer: Writer) -> tuple[str, str]:
    question = writer.write(
        "Has the land cover changed anywhere {between}?",
        "Is there any real change on the ground {between}?",
        "Does {later} show any change in land cover?",
    )
    if writer.plan.kind:
        return question, writer.write("Yes, {event}, {mainly} in the {place}, while {rest}.")
    return question, _denial(writer)


def _of_kind(writer: Writer, yes: bool) -> tuple[str, str]:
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


def _in_place(writer: Writer, yes: bool) -> tuple[str, str]:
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
