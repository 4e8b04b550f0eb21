"""The sentences that `rules` fills in, and the wordings of places and amounts that go into them.

`claims` can read every caption and answer back.
"""

from random import Random

from changewise.language.facts import NONE

CAPTIONS = (
    "{subject} covers {amount} of the scene, and is heaviest in the {place}.",
    "{amount} of the area shows {subject}, especially in the {place}.",
    "the later image shows {subject} over {amount} of the ground, mainly in the {place}.",
    "{subject} is concentrated in the {place} and affects {amount} of the scene.",
    "between the two dates, {subject} has reached {amount} of the area, chiefly in the {place}.",
    "there is {subject} in the {place}, and overall it takes up {amount} of the image.",
)
UNCHANGED_CAPTIONS = (
    "there is no {subject} in the scene.",
    "no {subject} can be seen between the two dates.",
    "nothing has changed between the two images.",
    "the scene looks the same on both dates.",
)
#: With only a few wordings, a model learns those and not what they ask.
QUESTIONS = {
    "anywhere": (
        "is there any {subject} in the scene?",
        "does the later image show any {subject}?",
        "can any {subject} be seen between the two dates?",
        "has anything changed?",
        "did {subject} occur here?",
        "do you see {subject} anywhere?",
        "was this area affected by {subject}?",
        "are the two images different on the ground?",
    ),
    "existence": (
        "is there any {subject} in the {place}?",
        "does the {place} of the scene show {subject}?",
        "has {subject} reached the {place}?",
        "can {subject} be seen in the {place} of the image?",
        "has the {place} changed?",
        "did {subject} occur in the {place}?",
        "is the {place} affected?",
        "do you see any change in the {place} of the picture?",
    ),
    "location": (
        "where is the {subject} concentrated?",
        "where is the {subject} heaviest?",
        "which part of the scene has the most {subject}?",
        "where is the change?",
        "where did most of the {subject} happen?",
        "what part of the image changed the most?",
        "in which area is the {subject} strongest?",
        "tell me where the {subject} is.",
        "locate the main {subject}.",
        "what is the location of the change?",
        "which region was hit hardest?",
        "where in the picture can I find the {subject}?",
        "give the position of the largest change.",
        "the {subject} lies mainly where?",
    ),
    "magnitude": (
        "how much of the scene shows {subject}?",
        "how extensive is the {subject}?",
        "what share of the area is affected by {subject}?",
        "how much has changed?",
        "how large is the changed area?",
        "what is the extent of the {subject}?",
        "what fraction of the image has changed?",
        "tell me how much {subject} there is.",
        "estimate the amount of {subject}.",
        "how big is the area with {subject}?",
        "describe the size of the change.",
        "to what degree was the scene affected?",
        "how much ground does the {subject} take up?",
        "the {subject} covers what portion of the picture?",
    ),
    "count": (
        "how many main regions of {subject} are there?",
        "how many separate major patches does the {subject} form?",
        "into how many main areas does the {subject} fall?",
        "count the main changed regions.",
        "what is the number of major patches of {subject}?",
        "how many big changed areas can you see?",
        "tell me how many main zones of {subject} there are.",
    ),
    "comparison": (
        "which side has more {subject}, the {one} or the {other}?",
        "which half shows more {subject}, the {one} half or the {other} half?",
        "which half has changed more, the {one} or the {other}?",
        "which side is more affected, the {one} or the {other}?",
        "compare the {one} half and the {other} half. Which half has more {subject}?",
        "on which side is the change greater, the {one} or the {other}?",
    ),
}
ANSWERS = {
    "yes": ("yes.", "yes, there is {subject}.", "yes, {subject} is visible."),
    "no": ("no.", "no, there is none.", "no, no {subject} is visible."),
    NONE: ("there is no {subject}.", "nothing has changed."),
    "location": ("in the {place}.", "mainly in the {place}.", "it is heaviest in the {place}."),
    "magnitude": ("{amount} of the scene.", "it covers {amount} of the area."),
    "count": ("{count}.", "{count} main {regions}.", "it forms {count} main {regions}."),
    "comparison": ("the {side} half.", "the {side} half has more."),
}
COMPASS = {"top": "north", "bottom": "south", "left": "west", "right": "east"}
_ADJECTIVE = {"top": "upper", "bottom": "lower", "left": "left", "right": "right"}
_AMOUNTS = {
    "tiny": ("a tiny part", "a tiny fraction", "only a tiny share"),
    "small": ("a small part", "a small portion", "only a small share"),
    "moderate": ("a moderate part", "a moderate portion", "a moderate share"),
    "large": ("a large part", "a large portion", "a large share"),
    "most": ("most", "the majority", "the greater part"),
}


def place_phrase(place: str, rng: Random) -> str:
    """Words that follow "in the": "upper left", "north-west", "top centre"."""
    if place == "centre":
        return rng.choice(("centre", "middle", "central area"))
    if " " not in place:
        in_column = place in ("top", "bottom")
        cell = f"{place} centre" if in_column else f"middle {place}"
        return rng.choice((cell, cell, f"{_ADJECTIVE[place]} central area"))
    row, column = place.split()
    corner = f"{_ADJECTIVE[row]} {column}"
    compass = f"{COMPASS[row]}-{COMPASS[column]}"
    return rng.choice((place, f"{place} corner", corner, f"{corner} corner", compass))


def amount_phrase(amount: str, rng: Random) -> str:
    """Words that precede "of the scene": "a small part", "most"."""
    return rng.choice(_AMOUNTS[amount])


def sentence(text: str) -> str:
    """Capitalise the first letter and leave the rest."""
    return text[:1].upper() + text[1:]
