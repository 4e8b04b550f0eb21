"""Questions that a mask or a land-cover label answers, in many of the ways that people ask them.

They are for training alone. The questions that are scored on a dataset with no text are those of
`rules`, which stay the same from one run to the next.
"""

import re
from random import Random

from changewise.language.facts import NONE, PLACES, MaskFacts
from changewise.language.generation.phrases import COMPASS, place_phrase, sentence
from changewise.language.generation.rules import ABSENT, PRESENT, write_answer
from changewise.records import Question

#: Other names for a subject, and what its ground is then said to be.
_SUBJECTS = {
    "flooding": (
        "flood|floodwater|flood water|inundation|new water",
        "flooded|inundated|submerged|under water|underwater|swamped|covered by water|waterlogged",
    ),
    "building change": ("construction|development", "built on|built up|developed"),
    "new construction": ("construction|development", "built on|built up|developed"),
    "building damage": ("damage|destruction", "damaged|destroyed"),
}
_SCENE = "(image|scene|tile|picture|photo|frame|area|map|view)"
_GROUND = "(land|ground|area|surface|terrain)"
_PATCHES = "(regions|areas|patches|zones|blobs|pieces|spots|pockets|clusters|polygons|bodies)"
_MAIN = "(main|major|big|large)"
#: `(a|b)` is a choice. `{it}` is the subject, and `{hit}` what its ground is.
_WORDINGS = {
    "anywhere": (
        "(is there|was there|do you see|can you see|can you detect|did you find) (any |){it}"
        f"( here| at all| anywhere| in this {_SCENE}|)?",
        f"(is|was) (this|the) ({_SCENE}|place|site|region|zone) {{hit}}( or not|)?",
        f"did (any|some) (of the |){_GROUND} (get|become|end up|go) {{hit}}?",
        f"has (any|some) (of the |){_GROUND} (been|become|gone) {{hit}}?",
        "did {it} (happen|occur|hit this place)( here|)?",
        "has {it} (happened|occurred|taken place)( here|)?",
        "(any|are there|do you see) (signs|evidence|traces|indications) of {it}( here|)?",
        "(can you|could you|please) (confirm|check|verify|tell me) (if|whether|that) there "
        "(is|was|has been) {it}.",
        f"(does|did) the (second|later|after|post-event) (image|picture|acquisition) "
        f"(show|contain|reveal|have) (any |)({{it}}|{_GROUND} that is (newly |now |){{hit}})?",
        "(any |){it}( detected| present| visible| here|)(, yes or no|)?",
        f"(would you say|do you think|does it look like) this {_SCENE} (is|was|got) {{hit}}?",
        "(do|did) (these|the) (two |)(images|pictures) (actually |really |)show {it}?",
    ),
    "existence": (
        "(is there|was there|do you see|can you see|can you spot|any) {it} {at}?",
        "(is|was) (any (land|ground)|anything) {hit} {at}?",
        "(is|was|did) the {place} (get |look |){hit}?",
        "(did|does) the {it} (reach|affect|extend to|spread to|touch|hit) the {place}?",
        "has the {it} (reached|spread to|affected) the {place}?",
        "(what|how) about the {place}, (any|is there) {it}( there|)?",
        "(check|confirm|tell me) (if|whether) the {place} (shows|has|contains) (any |){it}.",
        "{at}, (is there|do you see) (any |){it}?",
        "(look at|please check|I am interested in) the {place}. (Is|Was) it {hit}?",
        "{it} {at}?",
    ),
    "location": (
        "(where is|where's|whereabouts is|where exactly is) (most of |the bulk of |)the {it}"
        "( located| concentrated| worst| mainly|)?",
        f"(which|what) (part|bit|section|sector|zone|corner|cell) of the {_SCENE} "
        "(is (most|worst) {hit}|got {hit} the most|has the most {it}|holds the most {it})?",
        f"where did (most of |)the {_GROUND} (get|become|go) {{hit}}?",
        "(show me|point me to|point out|find|locate|identify) the (main|largest|worst) "
        "({hit} (area|zone|region)|{it}).",
        f"(give|describe|what is|) the (position|location|place) of (the majority of |)the {{it}}"
        f"( within the {_SCENE}|).",
        "where (should I look|do I look) (for|to see|to find) (most of |)the {it}?",
        "the {it} is (mostly|mainly) (where|in which part|in what place)?",
    ),
    "magnitude": (
        f"(roughly |about |approximately |)(how much|what (share|percentage|percent|fraction|"
        f"proportion|portion)) of the ({_SCENE}|land|pixels) (is|was|got|went) {{hit}}?",
        "how (big|large|extensive|widespread) (is|was) the ({it}|{hit} area)?",
        f"how much {_GROUND} (does|did) the {{it}} (cover|take up|occupy)?",
        "(give me|estimate|quantify|what is|measure) the (total |overall |)"
        "(extent|size|amount|coverage|scale) of the {it}.",
        f"is (just |only |)(a little|a small part) of the {_SCENE} {{hit}}, or (most|a lot) of it?",
    ),
    "count": (
        f"how many (separate |distinct |different |individual |){_MAIN} {_PATCHES} "
        "(of {it} are there|are {hit}|of {it} can you see)?",
        f"(count|give the number of|tally) the {_MAIN} (connected |disconnected |){{hit}} "
        f"{_PATCHES}.",
        f"is the {{it}} one (continuous|single) area, or (split|broken) into several {_MAIN} ones?",
    ),
    "comparison": (
        "(which|what) (half|side) (has|got|shows|contains|took) more {it}, (the |){one} or "
        "(the |){other}?",
        "is (there more {it}|the {it} (heavier|worse|greater|larger)) (on|in) the {one} or "
        "(on the |in the |the |){other}?",
        "{one} (or|vs|versus) {other}(,|:) which (half |side |)is (more|worse) {hit}?",
        "(compare|between) the {one} and {other} (halves|sides)(,|:) which (one |)has "
        "(more {it}|the larger {hit} area)?",
        f"does the {{one}} or the {{other}} (half|side) have more {_GROUND} {{hit}}?",
        f"if (I|you) (split|cut|divide) the {_SCENE} (in two|in half|down the middle), "
        "is more of the {it} in the {one} or the {other} half?",
        "more {it} {one} or {other}?",
    ),
}
_COVER_WORDINGS = (
    "what (is|was) the (main|dominant|commonest) (land cover|ground cover|cover type) {when}?",
    f"what (covers|covered|fills|takes up) most of the {_GROUND} {{when}}?",
    f"{{when}}, what (is|was) the {_GROUND} (mostly|mainly|largely) (covered by|made of)?",
    "(name|give) the (main|prevailing) (kind|type) of (land|surface|terrain) {when}.",
)
_DATES = (
    "(in the (earlier|first|older|before) (image|picture|photo)|at first|at the first date)",
    "(in the (later|second|newer|after) (image|picture|photo)|afterwards|at the second date)",
)
_SIDES = {
    "left": "(left|left|west|western|left-hand)",
    "right": "(right|right|east|eastern|right-hand)",
    "top": "(top|upper|north|northern)",
    "bottom": "(bottom|lower|south|southern)",
}
_CHOICE = re.compile(r"\(([^()]*)\)")
#: Whether a named place has changed has the most to learn: nine places, and two answers.
_WEIGHTS = {
    "anywhere": 2,
    "existence": 10,
    "location": 2,
    "magnitude": 1,
    "count": 1,
    "comparison": 3,
}


def subject_words(subject: str) -> set[str]:
    """Every word by which these questions name the change."""
    return set(re.findall(r"[a-z]+", " ".join(_names(subject).values()).lower()))


def ask_mask(facts: MaskFacts, subject: str, rng: Random) -> Question | None:
    """One question, or None where the one that was drawn has no clear answer."""
    (form,) = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
    words: dict[str, str] = {}
    value = {"location": facts.place, "magnitude": facts.amount, "count": facts.count}.get(form)
    if form == "anywhere":
        value = "yes" if facts.changed else "no"
    elif form == "existence":
        value, places = rng.choice(list(_clear_places(facts).items()))
        if not places:
            return None
        words["place"] = _place(rng.choice(places), rng)
        words["at"] = f"(in|in|at|on) the {words['place']}"
    elif form == "comparison":
        one, other = rng.sample(rng.choice((("left", "right"), ("top", "bottom"))), 2)
        value = facts.heavier(one, other) if facts.changed else NONE
        words = {"one": _SIDES[one], "other": _SIDES[other]}
    if value is None or (form == "location" and len(facts.main_places()) > 1):
        return None
    text = _expand(rng.choice(_WORDINGS[form]).format(**_names(subject), **words), rng)
    kind = "existence" if form == "anywhere" else form
    answer = write_answer(form, value, facts, subject, rng)
    return Question("", sentence(text), answer, kind, "rule")


def ask_cover(covers: tuple[str | None, str | None], rng: Random) -> Question | None:
    """What mainly covers the ground at one date, if that date has a label."""
    date = rng.randrange(2)
    if (cover := covers[date]) is None:
        return None
    text = _expand(rng.choice(_COVER_WORDINGS).format(when=_DATES[date]), rng)
    return Question("", sentence(text), cover, "ground", "model")


def _names(subject: str) -> dict[str, str]:
    own = re.sub(r"[()|]", " ", subject)
    nouns, states = _SUBJECTS.get(subject, ("difference", "altered|different"))
    return {"it": f"({own}|{own}|change|{nouns})", "hit": f"(changed|affected|{states})"}


def _clear_places(facts: MaskFacts) -> dict[str, list[str]]:
    """People mean a cell or a whole half by "the left", so its answer must hold for both."""
    most = max(facts.cells.values())  # Where all change is small, a small one counts.
    present, absent = min(PRESENT, most / 2), min(ABSENT, most / 20)
    return {
        "yes": [place for place in PLACES if most and facts.cells[place] >= present],
        "no": [x for x in PLACES if max(facts.halves.get(x, 0), facts.cells[x]) <= absent],
    }


def _place(place: str, rng: Random) -> str:
    if place == "centre":
        name = "(centre|center|middle|central part)"
    elif rng.random() < 0.3:
        name = place_phrase(place, rng)
    elif place in _SIDES:
        name = f"{_SIDES[place]}( side| part| edge|)"
    else:
        row, column = (COMPASS[side] for side in place.split())
        sides = "(-| )".join(_SIDES[side] for side in place.split())
        compass = f"{row}(-||){column}(ern||)|{row[0].upper()}{column[0].upper()}"
        name = f"({sides}|{sides}|{compass})( corner| part| sector||)"
    return f"{name}( of the {_SCENE}||)"


def _expand(text: str, rng: Random) -> str:
    while "(" in text:
        text = _CHOICE.sub(lambda found: rng.choice(found[1].split("|")), text)
    return " ".join(text.split())
