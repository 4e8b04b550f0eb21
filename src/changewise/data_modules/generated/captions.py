"""Captions that say what changed, where and how much."""

from changewise.data_modules.generated.wording import Writer

_CHANGED = (
    "{event}, {mainly} in the {place}, covering {amount} of the {scene}, while {rest}.",
    "{event} {between}, {mainly} in the {place}, and the change takes up {amount} of the {scene}.",
    "{event} across {amount} of the {scene}, {mainly} in the {place}, where {old} has "
    "given way to {new}.",
    "{later} shows {noun}, {mainly} in the {place}, which has affected {amount} of the {scene}.",
    "{noun} has altered {amount} of the {scene}, {mainly} in the {place}, while {rest}.",
    "{old} has turned into {new}, {mainly} in the {place}, over {amount} of the {scene}, "
    "and {rest}.",
    "{event}, {mainly} in the {place}. The change covers {amount} of the {scene} and has {form}.",
    "Compared with {earlier}, {event} over {amount} of the {scene}, {mainly} in the {place}.",
)
# Each opens with its denial, which is the claim that a reader finds first.
_UNCHANGED = (
    "There is no change in land cover {between}, and the visible differences come only from "
    "{conditions} at the time of capture.",
    "Nothing has changed on the ground {between}: the fields, trees and buildings stay in place, "
    "although {conditions} differ.",
    "No real change can be seen in the {scene}, since {later} shows the same land cover as "
    "{earlier} despite different {conditions}.",
    "The scene is unchanged {between}, with every field and building in its earlier position "
    "and only {conditions} setting the images apart.",
    "No difference in land cover appears {between}; nothing was built, cleared or flooded, "
    "and only {conditions} vary across the {scene}.",
)


def write_captions(writer: Writer) -> list[str]:
    """Three or four captions, each from a different template."""
    templates = _CHANGED if writer.plan.kind else _UNCHANGED
    count = writer.rng.choices((3, 4), weights=(3, 2))[0]
    return [writer.write(template) for template in writer.rng.sample(templates, count)]
