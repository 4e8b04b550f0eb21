"""The words for each kind of change, and the filling of sentence templates with true ones.

Nothing here names a direction or a size: those come from the mask, through `language.phrases`.
"""

from dataclasses import dataclass
from random import Random
from string import Formatter

from changewise.data_modules.generated.plan import Cover, Kind, Plan
from changewise.language.facts import MaskFacts
from changewise.language.generation.phrases import amount_phrase, place_phrase, sentence

NO_CHANGE_LABEL = "No change."


@dataclass(frozen=True, slots=True)
class Words:
    """`event` is a clause, `noun` a singular noun phrase, `asked` a yes/no question."""

    label: str
    event: tuple[str, ...]
    noun: tuple[str, ...]
    asked: tuple[str, ...]
    cause: tuple[str, ...]


KINDS = {
    Kind.BUILT: Words(
        "New buildings.",
        ("new buildings have been constructed", "new houses have been built",
         "buildings have gone up on farmland", "new housing has replaced open fields"),
        ("the construction of new buildings", "new housing on former farmland"),
        ("have any new buildings been constructed", "have any new houses been built"),
        ("urban growth", "demand for housing", "residential development"),
    ),
    Kind.DEMOLISHED: Words(
        "Demolished buildings.",
        ("buildings have been demolished", "houses have been torn down",
         "buildings have been razed to bare ground", "old housing has been demolished"),
        ("the demolition of buildings", "the removal of old housing"),
        ("have any buildings been demolished", "have any houses been torn down"),
        ("urban renewal", "planned redevelopment", "the relocation of residents"),
    ),
    Kind.PAVED: Words(
        "New paving.",
        ("new paving has been laid", "farmland has been paved over",
         "concrete has been laid over fields", "a paved surface has replaced cropland"),
        ("the paving of farmland", "new concrete paving on former fields"),
        ("has any new road or paved lot appeared", "has a road or paved lot been added"),
        ("transport development", "growing traffic", "infrastructure work"),
    ),
    Kind.CLEARED: Words(
        "Cleared trees.",
        ("trees have been cleared", "woodland has been cut down",
         "forest has been felled to bare ground", "tree cover has been removed"),
        ("the clearing of trees", "the loss of woodland"),
        ("have any trees been cleared", "has any woodland been cut down"),
        ("logging", "timber harvesting", "land clearance"),
    ),
    Kind.PLANTED: Words(
        "New trees.",
        ("new trees have grown", "woodland has grown over open fields",
         "dense tree cover has appeared", "new forest has replaced farmland"),
        ("the growth of new trees", "new woodland on former farmland"),
        ("have any new trees grown", "has any new woodland appeared"),
        ("tree planting", "an afforestation scheme", "natural regrowth"),
    ),
    Kind.FLOODED: Words(
        "Expanded water.",
        ("water has spread over farmland", "fields have been flooded",
         "open water has expanded", "water has covered former cropland"),
        ("the spread of water over fields", "the flooding of farmland"),
        ("has water spread over any land", "have any fields been flooded"),
        ("heavy rainfall", "a rising water level", "water storage for irrigation"),
    ),
    Kind.DRAINED: Words(
        "Receded water.",
        ("water has receded", "open water has dried up",
         "water has drained away to bare ground", "receding water has exposed its bed"),
        ("the retreat of open water", "the drying up of surface water"),
        ("has any water receded or dried up", "has any open water disappeared"),
        ("drought", "a falling water level", "drainage work"),
    ),
}  # fmt: skip

COVERS = {
    Cover.FIELDS: ("farmland", "open cropland", "cultivated land"),
    Cover.BARE: ("bare soil", "exposed earth", "bare ground"),
    Cover.TREES: ("woodland", "tree cover", "forest"),
    Cover.WATER: ("open water", "surface water"),
    Cover.BUILDINGS: ("housing", "built land"),
    Cover.PAVING: ("paving", "paved ground"),
}
_LOOKS = {
    Cover.BARE: ("pale brown and mottled", "tan and unevenly textured"),
    Cover.TREES: ("dark green and coarsely textured", "dense, dark and rough with crowns"),
    Cover.WATER: ("dark blue and smooth", "smooth, dark and bluish"),
    Cover.PAVING: ("light grey and smooth", "flat, even and grey"),
}
_FORMS = {
    "strip": ("a narrow, elongated form", "a thin, drawn out shape"),
    "blob": ("an irregular, curved outline", "a rounded, uneven boundary"),
    "block": ("straight, angular edges", "a regular outline with straight edges"),
}
_ROADS = ("a new road has been built", "a stretch of road has been laid")
_COMMON = {
    "scene": ("scene", "image", "imaged area"),
    "between": ("between the two dates", "between the two images", "since the earlier image"),
    "earlier": ("the earlier image", "the first image", "the before image"),
    "later": ("the later image", "the second image", "the after image"),
    "conditions": ("lighting and season", "illumination and seasonal colour", "light and haze"),
    "rest": (
        "the surrounding land cover stays as it was",
        "the remaining land keeps its earlier cover",
        "other differences come from light and season",
        "everything else stays in place",
    ),
}


class Writer:
    """Fills templates such as "{event} in the {place}" with fresh wordings of a scene's facts."""

    def __init__(self, plan: Plan, facts: MaskFacts, rng: Random) -> None:
        self.plan, self.facts, self.rng = plan, facts, rng
        self._choices = _COMMON | (_change_words(plan.kind, plan, facts) if plan.kind else {})

    def write(self, *templates: str, **given: str) -> str:
        """One of the templates, with the `given` words and the scene's own in its slots."""
        template = self.rng.choice(templates)
        slots = [slot for _, slot, _, _ in Formatter().parse(template) if slot]
        return sentence(template.format_map({s: given.get(s) or self._word(s) for s in slots}))

    def _word(self, slot: str) -> str:
        if slot == "place":
            return place_phrase(self.facts.place, self.rng)
        if slot == "amount":
            return amount_phrase(self.facts.amount, self.rng)
        return self.rng.choice(self._choices[slot])


def _change_words(kind: Kind, plan: Plan, facts: MaskFacts) -> dict[str, tuple[str, ...]]:
    words = KINDS[kind]
    before, after = kind.value
    is_road = kind is Kind.PAVED and plan.shape == "strip"
    stands_out = len(facts.main_places()) == 1
    return {
        "event": _ROADS if is_road else words.event,
        "noun": words.noun,
        "cause": words.cause,
        "old": COVERS[before],
        "new": COVERS[after],
        "look": _LOOKS.get(after, (f"dotted with {plan.roof} roofs",)),
        "form": _FORMS[plan.shape],
        "mainly": ("mainly", "chiefly", "especially") if stands_out else ("notably",),
    }
