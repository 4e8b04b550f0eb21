"""Varied wordings for places and amounts, all of which `claims` can read back."""

from random import Random

_COMPASS = {"top": "north", "bottom": "south", "left": "west", "right": "east"}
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
    compass = f"{_COMPASS[row]}-{_COMPASS[column]}"
    return rng.choice((place, f"{place} corner", corner, f"{corner} corner", compass))


def amount_phrase(amount: str, rng: Random) -> str:
    """Words that precede "of the scene": "a small part", "most"."""
    return rng.choice(_AMOUNTS[amount])


def sentence(text: str) -> str:
    """Capitalise the first letter and leave the rest."""
    return text[:1].upper() + text[1:]
