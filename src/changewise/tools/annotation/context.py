"""What a prompt is told and shown of a pair's labels."""

import re
from typing import Any

import cv2
import numpy as np

from changewise.reports.pictures import paint_truth
from changewise.tools.annotation.views import View

#: For the kinds of change, in order. The first three are RSCC's for rising damage.
_COLOURS = {
    "blue": (0, 90, 255), "orange": (255, 150, 0), "red": (255, 0, 0), "green": (0, 190, 0),
    "yellow": (255, 255, 0), "purple": (150, 0, 200), "cyan": (0, 255, 255),
}  # fmt: skip
#: RSCC's six kinds of disaster, by the words that xBD's and EBD's file names have.
_DISASTERS = {
    "volcanic eruption": "volcano|eruption",
    "wildfire": "fire",
    "tsunami": "tsunami",
    "earthquake": "earthquake",
    "flood": "flood",
    "storm": "hurricane|tornado|typhoon|cyclone|storm",
}


def describe(view: View, subject: str) -> dict[str, Any]:
    """The variables that every template of the JL1 pipeline has."""
    facts = view.facts
    busiest = sorted(facts.cells, key=lambda place: -facts.cells[place])
    name = view.id.lower()
    return {
        "id": view.id,
        "subject": subject,
        "changed": facts.changed,
        "percent": float(f"{100 * facts.share:.2g}"),
        "amount": facts.amount,
        "regions": facts.count,
        "places": [p for p in busiest if facts.cells[p] > facts.cells[busiest[0]] / 4],
        "classes": _classes(view),
        "transitions": _transitions(view),
        "disaster": next((d for d, words in _DISASTERS.items() if re.search(words, name)), None),
    }


def mask_picture(view: View) -> np.ndarray:
    """Change in white on black, or each kind of change in its colour."""
    picture = paint_truth((view.mask == 1).astype(np.uint8))
    for (_, area), colour in zip(_kinds(view), _COLOURS.values(), strict=False):
        picture[area] = colour
    return picture


def _kinds(view: View) -> list[tuple[str, np.ndarray]]:
    if view.maps is None or view.maps.shape[-1] != 1:
        return []
    names = enumerate(view.names[1:], start=1)
    return [(name.replace("_", " "), view.maps[..., 0] == number) for number, name in names]


def _classes(view: View) -> list[dict[str, Any]]:
    colours = iter(_COLOURS)
    return [
        {
            "name": name,
            "colour": next(colours, "white"),
            "count": cv2.connectedComponents(area.astype(np.uint8), connectivity=4)[0] - 1,
        }
        for name, area in _kinds(view)
    ]


def _transitions(view: View) -> list[str]:
    """The three commonest changes of land cover."""
    if view.maps is None or view.maps.shape[-1] != 2 or len(view.names) <= 2:
        return []
    found, counts = np.unique(view.maps[view.mask == 1], axis=0, return_counts=True)
    return [
        f"{view.names[old]} to {view.names[new]}".replace("_", " ")
        for old, new in found[np.argsort(-counts, kind="stable")[:3]]
        if old and new
    ]
